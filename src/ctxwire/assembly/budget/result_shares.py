"""Shares one budget among tool results, by need and by weight."""

from collections.abc import Sequence

from ctxwire.assembly.budget.fitter import Fitter
from ctxwire.assembly.timeline.units import Item

# Fewer tokens than this would hold the note on an omission and little else.
_WORTH_COMPRESSING = 64
# An allowance is rounded down to this many binary digits, so a prompt that grew a little finds its forms cached.
_STEP_BITS = 5


def floor_of(result: Item, fitter: Fitter) -> int:
    """What a result gets whatever its weight."""
    if result.tokens <= _WORTH_COMPRESSING:
        return result.tokens
    return max(fitter.least(result), _WORTH_COMPRESSING)


def share(results: Sequence[Item], weights: Sequence[float], spare: int, fitter: Fitter) -> list[Item]:
    """Each gets its floor, and of `spare` a part by its weight. What one does not need, the others get."""
    floors = [floor_of(result, fitter) for result in results]
    if spare < 0:
        spare += sum(floors)
        floors = list(map(fitter.least, results))
        spare -= sum(floors)

    fitted, weight_left = list(results), sum(weights)
    for index in sorted(
        range(len(results)), key=lambda index: (results[index].tokens - floors[index]) / weights[index]
    ):
        part = spare if weight_left <= weights[index] else int(spare * weights[index] / weight_left)
        if results[index].tokens > floors[index] + part:
            fitted[index] = fitter.fit(results[index], floors[index] + _rounded_down(part))
        spare -= fitted[index].tokens - floors[index]
        weight_left -= weights[index]
    return fitted


def _rounded_down(tokens: int) -> int:
    dropped = max(tokens.bit_length() - _STEP_BITS, 0)
    return tokens >> dropped << dropped

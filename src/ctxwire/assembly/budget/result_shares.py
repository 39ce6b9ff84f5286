"""Shares one budget among tool results, by need and by weight."""

from collections.abc import Sequence

from ctxwire.assembly.budget.allocation import RESULTS
from ctxwire.assembly.fitting.fitter import Fitter
from ctxwire.assembly.timeline.units import Item, Unit

# An allowance is rounded down to this many binary digits, so a prompt that grew a little finds its forms cached.
_STEP_BITS = 5


def result_floor(result: Item, fitter: Fitter) -> int:
    """Returns what a result gets whatever its weight. Less would hold the note on an omission and little else."""
    if result.tokens <= RESULTS.minimum:
        return result.tokens
    return max(fitter.least(result), RESULTS.minimum)


def unit_floor(unit: Unit, fitter: Fitter) -> int:
    """Returns what a unit costs with each of its results at its floor."""
    return unit.items[0].tokens + sum(result_floor(result, fitter) for result in unit.results)


def share_among(results: Sequence[Item], weights: Sequence[float], spare: int, fitter: Fitter) -> list[Item]:
    """Cuts each result to its floor and a part of `spare` by its weight. What one does not need, the others get."""
    floors = [result_floor(result, fitter) for result in results]
    if spare < 0:
        # Not even the floors fit, so each starts from the least that it can be cut to.
        total = spare + sum(floors)
        floors = [fitter.least(result) for result in results]
        spare = total - sum(floors)

    def need_for_weight(index: int) -> float:
        return (results[index].tokens - floors[index]) / weights[index]

    fitted = list(results)
    weight_left = sum(weights)
    # The most modest go first, so that what they leave is there for the others.
    for index in sorted(range(len(results)), key=need_for_weight):
        part = spare if weight_left <= weights[index] else int(spare * weights[index] / weight_left)
        if results[index].tokens > floors[index] + part:
            fitted[index] = fitter.fit(results[index], floors[index] + _rounded_down(part))
        spare -= fitted[index].tokens - floors[index]
        weight_left -= weights[index]
    return fitted


def _rounded_down(tokens: int) -> int:
    dropped_bits = max(tokens.bit_length() - _STEP_BITS, 0)
    return tokens >> dropped_bits << dropped_bits

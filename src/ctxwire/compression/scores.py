"""Arithmetic on the scores of numbered texts, and the orders in which to visit them."""

from collections import defaultdict
from collections.abc import Iterable


def sum_scores(scores: Iterable[dict[int, float]]) -> dict[int, float]:
    """Returns each text's total over several sets of scores."""
    total: dict[int, float] = defaultdict(float)
    for score in scores:
        for at, value in score.items():
            total[at] += value
    return dict(total)


def scale_scores(scores: dict[int, float], at_least: float = 0) -> dict[int, float]:
    """Divides the scores by the best of them, or by `at_least` if that is greater."""
    best = max(scores.values(), default=0)
    divisor = max(best, at_least) or 1
    return {at: score / divisor for at, score in scores.items()}


def best_first(scores: dict[int, float]) -> list[int]:
    """Returns the texts' numbers by falling score. Of equals, the earlier comes first."""
    return sorted(sorted(scores), key=scores.__getitem__, reverse=True)


def spread(count: int) -> Iterable[int]:
    """Yields every index below `count`: both ends, then ever finer steps, so that any prefix is an even sample."""
    if count > 0:
        yield 0
    if count > 1:
        yield count - 1
    step = 1 << count.bit_length()
    while step > 1:
        yield from range(step // 2, count - 1, step)
        step //= 2

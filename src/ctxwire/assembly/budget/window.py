"""The messages before the newest turn that are sent as they are. Nothing here depends on the query."""

from bisect import bisect_left
from collections.abc import Sequence

from ctxwire.assembly.budget.result_shares import floor_of
from ctxwire.assembly.budget.result_weights import weight_of_kind
from ctxwire.assembly.job import Job, question_at, turn_start
from ctxwire.assembly.timeline.units import Item, Unit

RECENT_UNITS = 5
# The shares of the limit that one earlier message and one earlier result may take.
_MESSAGE_SHARE, _RESULT_SHARE = 1 / 3, 1 / 12


class Earlier:
    """The units before `end`. Those at the `pinned` places are paid for elsewhere."""

    def __init__(self, job: Job, end: int, pinned: Sequence[int]) -> None:
        self._job, self._end, self._pinned = job, end, pinned
        self._units, self._starts = job.history.units, job.history.starts
        self._always_whole = int(job.limit * _RESULT_SHARE / 2)
        # What the last few units cost together: of none, of one, and so on.
        self._costs = [0]

    def cost(self, start: int) -> int:
        """At most, of the units from `start` on."""
        while len(self._costs) <= self._end - start:
            self._costs.append(self._costs[-1] + self._cost_of(self._end - len(self._costs)))
        return self._costs[self._end - start]

    def reach(self, tokens: float) -> int:
        """The earliest start that costs no more."""
        start = self._end
        while start and self.cost(start - 1) <= tokens:
            start -= 1
        return start

    def step_back(self, start: int, step: int) -> int:
        """To the first turn after a multiple of `step`, counted from the conversation's beginning.

        So it stays in one place for several turns, and costs at most `step` more.
        """
        edge = bisect_left(self._starts, self._starts[start] // step * step, hi=start)
        return next((place for place in range(edge, start + 1) if self._begins_turn(place)), start)

    def step_forward(self, start: int, step: int) -> int:
        """The same, to a later place."""
        edge = min(bisect_left(self._starts, -(-self._starts[start] // step) * step, lo=start), self._end)
        edge = min(edge, max(self._end - RECENT_UNITS, start))
        return next((place for place in range(edge, min(edge + 2, self._end)) if self._begins_turn(place)), edge)

    def recent(self) -> int:
        """Where the last turns begin."""
        start = max(self._end - RECENT_UNITS, 0)
        return start - 1 if start and self._begins_turn(start - 1) else start

    def fitted(self, place: int) -> Unit:
        """Compressed, if it must be, for the question of its own turn."""
        unit, job = self._units[place], self._job
        if unit.tokens <= self._always_whole:
            return unit
        fitter = job.fitter.about(question_at(job.history, turn_start(job.history, place + 1)))
        return Unit([fitter.fit(item, self._allowance(item)) for item in unit.items])

    def _cost_of(self, place: int) -> int:
        if place in self._pinned:
            return 0
        if (tokens := self._starts[place + 1] - self._starts[place]) <= self._always_whole:
            return tokens
        return sum(map(self._allowance, self._units[place].items))

    def _allowance(self, item: Item) -> int:
        job = self._job
        is_result = item.body["role"] in ("tool", "function")
        share = _RESULT_SHARE * min(weight_of_kind(item, job.tool_weights), 2) if is_result else _MESSAGE_SHARE
        if item.tokens <= (allowance := max(int(job.limit * share), self._always_whole)):
            return item.tokens
        return max(allowance, floor_of(item, job.fitter))

    def _begins_turn(self, place: int) -> bool:
        return place == 0 or place >= len(self._units) or self._units[place].role == "user"

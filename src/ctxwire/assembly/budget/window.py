"""The messages before the newest turn that are sent in their order. Nothing here depends on the query."""

import math
from bisect import bisect_left, bisect_right

from ctxwire.assembly.budget.allocation import RECENT_UNITS, WindowGrant
from ctxwire.assembly.budget.result_shares import result_floor
from ctxwire.assembly.budget.result_weights import weight_of_kind
from ctxwire.assembly.index.rows import USER
from ctxwire.assembly.job import Job, question_at, turn_start
from ctxwire.assembly.policies.simple import Window
from ctxwire.assembly.timeline.units import Item, Unit

# The share of the limit that one earlier message may take, so that it cannot be the whole window.
_MESSAGE_SHARE = 1 / 3
# The same for an earlier result. It gets less, since the answer after it has said what mattered.
_RESULT_SHARE = 1 / 12
# A tool's weight multiplies its result's share by at most this.
_MOST_WEIGHT = 2


def choose_window(job: Job, grant: WindowGrant, step: int) -> tuple[int, dict[int, Unit]]:
    """Returns the place where the window starts, and its units as they will be sent."""
    earlier = _EarlierUnits(job)
    start = _choose_start(job, earlier, grant, step)
    places = range(start, job.turn_start)
    job.history.units.require(places)
    return start, {place: earlier.fitted(place) for place in places if place not in job.kept_systems}


def _choose_start(job: Job, earlier: "_EarlierUnits", grant: WindowGrant, step: int) -> int:
    if earlier.start_within(grant.for_whole_history) == 0:
        return 0
    if isinstance(job.plan.policy, Window):
        return earlier.step_forward(earlier.start_within(grant.most), step)
    start = max(earlier.start_of_recent(), earlier.start_within(grant.for_recent))
    if grant.target is not None:
        start = min(start, earlier.start_within(grant.target))
    start = earlier.step_back(start, step)
    if earlier.cost_from(start) > grant.most:
        return earlier.start_within(grant.most)
    return start


class _EarlierUnits:
    """The units before the newest turn, with what they would cost in the window."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._end = job.turn_start
        self._units = job.history.units
        self._starts = job.history.starts
        # These are paid for already.
        self._systems = job.kept_systems
        # Nothing of this many tokens or fewer is cut, whatever its tool's weight.
        self._always_whole = int(job.limit * _RESULT_SHARE / 2)
        # What the last few units cost together: none, one, and so on.
        self._costs = [0]

    def cost_from(self, start: int) -> int:
        """Returns the most that the units from `start` on can cost."""
        self._count_back(start, math.inf)
        return self._costs[self._end - start]

    def start_within(self, tokens: float) -> int:
        """Returns the earliest start that costs no more than `tokens`."""
        self._count_back(0, tokens)
        return self._end - max(bisect_right(self._costs, tokens) - 1, 0)

    def start_of_recent(self) -> int:
        start = max(self._end - RECENT_UNITS, 0)
        return start - 1 if start and self._begins_turn(start - 1) else start

    def step_back(self, start: int, step: int) -> int:
        """Moves a start back to the first turn after a multiple of `step` tokens from the conversation's beginning.

        So it stays in one place for several turns, and costs at most `step` more.
        """
        multiple = self._starts[start] // step * step
        edge = bisect_left(self._starts, multiple, hi=start)
        return next((place for place in range(edge, start + 1) if self._begins_turn(place)), start)

    def step_forward(self, start: int, step: int) -> int:
        """Moves a start on to the next multiple of `step` tokens, but not into the recent units."""
        multiple = math.ceil(self._starts[start] / step) * step
        latest = max(self._end - RECENT_UNITS, start)
        edge = min(bisect_left(self._starts, multiple, lo=start), latest)
        # An answer makes little sense without its question, so the next unit is better if it begins a turn.
        if not self._begins_turn(edge) and edge + 1 < self._end and self._begins_turn(edge + 1):
            return edge + 1
        return edge

    def fitted(self, place: int) -> Unit:
        """Returns the unit, compressed if it must be for the question of its own turn."""
        unit = self._units[place]
        if unit.tokens <= self._always_whole:
            return unit
        history = self._job.history
        fitter = self._job.fitter.about(question_at(history, turn_start(history, place + 1)))
        return Unit([fitter.fit(item, self._allowance(item)) for item in unit.items])

    def _count_back(self, start: int, tokens: float) -> None:
        """Goes on counting until it has reached the place `start`, or more than `tokens`."""
        starts = self._starts
        cost = self._costs[-1]
        for place in range(self._end - len(self._costs), start - 1, -1):
            if cost > tokens:
                return
            if place not in self._systems:
                whole = starts[place + 1] - starts[place]
                cost += whole if whole <= self._always_whole else sum(map(self._allowance, self._units[place].items))
            self._costs.append(cost)

    def _allowance(self, item: Item) -> int:
        job = self._job
        share = _MESSAGE_SHARE
        if item.message.role == "tool":
            share = _RESULT_SHARE * min(weight_of_kind(item, job.tool_weights), _MOST_WEIGHT)
        allowance = max(int(job.limit * share), self._always_whole)
        if item.tokens <= allowance:
            return item.tokens
        return max(allowance, result_floor(item, job.fitter))

    def _begins_turn(self, place: int) -> bool:
        return place == 0 or place >= len(self._units) or self._job.history.roles[place] == USER

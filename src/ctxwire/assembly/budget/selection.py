"""Chooses what a trimmed prompt holds: each part fills what the allocation grants it, in the order of priority."""

from ctxwire.assembly.budget.allocation import SUMMARY, Allocation
from ctxwire.assembly.budget.newest_turn import fit_turn
from ctxwire.assembly.budget.result_shares import share_among, unit_floor
from ctxwire.assembly.budget.result_weights import Importance
from ctxwire.assembly.budget.retrieval import WORTH_CUTTING, Retrieval, essentials_need
from ctxwire.assembly.budget.summary import fit_summary
from ctxwire.assembly.budget.window import choose_window
from ctxwire.assembly.job import Job, turn_start
from ctxwire.assembly.layout.frames import Written, summary_block
from ctxwire.assembly.layout.trimmed import Selection
from ctxwire.assembly.timeline.units import Unit
from ctxwire.counting import MESSAGE_OVERHEAD


def select(job: Job, allocation: Allocation) -> Selection:
    return _Selector(job, allocation).select()


class _Selector:
    def __init__(self, job: Job, allocation: Allocation) -> None:
        self._job = job
        self._allocation = allocation
        self._importance = Importance(job.history, job.query, job.tool_weights)
        self._previous_turn = range(turn_start(job.history, job.turn_start), job.turn_start)
        self._chosen = Selection(
            system_items=job.system_items,
            systems=job.kept_systems,
            turn_start=job.turn_start,
            document_ids=[document.id for document in job.documents],
            memory=job.memory,
            today=job.moment.now.toordinal(),
        )
        # The units of the turn and the window whose results are paid for at their floor only, and are sized last.
        self._unsized: dict[int, Unit] = {}

    def select(self) -> Selection:
        self._choose_newest_turn()
        self._choose_window()
        self._choose_summary()
        if not any(unit.results for unit in self._chosen.turn.values()):
            self._reopen_previous_results()
        retrieval = self._retrieve()

        self._size_results()
        self._grow_previous_turn()
        retrieval.grow_documents(self._allocation.left_for_other_cuts())
        return self._chosen

    def _choose_newest_turn(self) -> None:
        allocation = self._allocation
        essentials = essentials_need(self._job)
        turn = fit_turn(self._job, allocation.for_newest_turn(), allocation.essentials_share(essentials))
        self._chosen.turn = turn
        self._unsized = dict(turn)
        allocation.spend(sum(map(self._floor, turn.values())))
        allocation.reserve_for_essentials(essentials)
        allocation.reserve_for_results(self._results_need())

    def _choose_window(self) -> None:
        start, window = choose_window(self._job, self._allocation.for_window(), self._allocation.step)
        self._chosen.window_start = start
        self._chosen.window = window
        self._allocation.spend(sum(unit.tokens for unit in window.values()))

    def _choose_summary(self) -> None:
        fitted = fit_summary(self._job, self._chosen.window_start, self._allocation.for_summary())
        if fitted is None:
            return
        message = Written([summary_block(fitted.text)])
        cost = self._job.counter.message(message.message)
        if MESSAGE_OVERHEAD + cost < self._allocation.available_to(SUMMARY):
            self._chosen.summary = fitted.summary
            self._chosen.summary_message = message
            self._allocation.spend(cost)

    def _reopen_previous_results(self) -> None:
        """Lets the cut results of the turn before grow. The last prompt had them at another size: no cache is lost."""
        for place in self._previous_turn:
            cut = self._chosen.window.get(place)
            if cut and any(result.compressed for result in cut.results):
                reopened = Unit([cut.items[0], *self._job.history.units[place].results])
                self._unsized[place] = reopened
                self._allocation.refund(cut.tokens - self._floor(reopened))
        self._allocation.reserve_for_results(self._results_need())

    def _retrieve(self) -> Retrieval:
        chosen = self._chosen
        # A message that the window had to cut may be recalled too, and is then cut for the query.
        uncut = [place for place, unit in chosen.window.items() if unit.simple or not _is_cut(unit)]
        rest = self._allocation.grant_rest(is_mid_turn=len(chosen.turn) > 1)
        retrieval = Retrieval(self._job, self._importance, chosen, rest)
        retrieval.fill(skip={*uncut, *self._unsized, *chosen.systems})
        self._allocation.spend(retrieval.spent)
        return retrieval

    def _size_results(self) -> None:
        """Shares what is left among the results of the turn, those that were reopened and those that were recalled."""
        chosen = self._chosen
        calls = {place: unit for place, unit in (chosen.recalled | self._unsized).items() if unit.results}
        results = [result for unit in calls.values() for result in unit.results]
        weights = [weight for place in calls for weight in self._importance.weights(place)]
        sized = iter(share_among(results, weights, self._allocation.left_for_results(), self._job.fitter))
        for place, unit in calls.items():
            final = Unit([unit.items[0], *(next(sized) for _ in unit.results)])
            self._allocation.spend(final.tokens - self._floor(unit))
            if place in chosen.turn:
                chosen.turn[place] = final
            elif place in self._unsized:
                chosen.window[place] = final
            else:
                chosen.recalled[place] = final

    def _grow_previous_turn(self) -> None:
        """Lets its cut messages grow. The last prompt had them at another size, or not at all: no cache is lost."""
        for place in self._previous_turn:
            unit = self._chosen.window.get(place)
            if unit is None or unit.results or place in self._chosen.recalled:
                continue
            spare = self._allocation.left_for_other_cuts()
            if unit.items[0].compressed and spare >= WORTH_CUTTING:
                grown = self._job.fitter.fit(self._job.history.units[place].items[0], unit.tokens + spare)
                self._chosen.window[place] = Unit([grown])
                self._allocation.spend(grown.tokens - unit.tokens)

    def _results_need(self) -> int:
        return sum(unit.tokens - self._floor(unit) for unit in self._unsized.values())

    def _floor(self, unit: Unit) -> int:
        return unit_floor(unit, self._job.fitter)


def _is_cut(unit: Unit) -> bool:
    return any(item.compressed for item in unit.items)

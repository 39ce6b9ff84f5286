"""The prompt of a conversation that is past the red line: a summary, a window, what is recalled, the newest turn."""

from ctxwire.assembly.budget.newest_turn import fit_turn, least_of
from ctxwire.assembly.budget.result_shares import floor_of, share
from ctxwire.assembly.budget.result_weights import Importance
from ctxwire.assembly.budget.retrieval import Retrieval, set_aside
from ctxwire.assembly.budget.summary import extract
from ctxwire.assembly.budget.window import Earlier
from ctxwire.assembly.job import Job, turn_start
from ctxwire.assembly.layout import frames
from ctxwire.assembly.layout.frames import Written
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.policies.recall import Recall
from ctxwire.assembly.policies.simple import KeepRatio, Window
from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.timeline.units import Unit
from ctxwire.counting import MESSAGE_OVERHEAD
from ctxwire.model.summary import Summary

# Shares of the room. A window moves in steps, and the more room there is, the less of it recall needs.
_RESULTS, _DOCUMENTS, _RECENT, _SUMMARY, _STEP = 0.6, 0.3, 0.45, 0.05, 0.08
_RECALL_MOST, _RECALL_BASE, _RECALL_GROWTH, _RECALL_OF_HISTORY = 0.85, 3000, 0.1, 0.15
_LEAST_SUMMARY, _WORTH_GROWING, _MARGIN = 40, 80, 20


class Trimming:
    def __init__(self, job: Job) -> None:
        self._job, history = job, job.history
        self._pinned = sorted({*job.opening_systems, *history.systems[-1:]})
        self._start = job.turn_start
        longest_note = Written(frames.omission_block(len(history.versions) or 1, len(job.documents)))
        fixed = job.fixed_tokens + sum(history.units[place].tokens for place in self._pinned)
        # The first is the same from one prompt to the next. The second is exact.
        self._usual_room = job.limit - fixed
        self._room = self._usual_room - job.counter.message(longest_note.body)
        self.needed = job.budget - self._room + least_of(job)

    def run(self) -> Layout:
        job, history = self._job, self._job.history
        importance = Importance(history, job.query, job.tool_weights)
        aside = set_aside(job, self._room)
        self._turn = fit_turn(job, self._room, self._pinned, aside)
        left = self._room - sum(map(self._floor, self._turn.values()))
        aside = min(aside, max(left, 0))
        need = sum(unit.tokens - self._floor(unit) for unit in self._turn.values())
        claim = min(need, int(max(left, 0) * _RESULTS), max(left - aside, 0))

        earlier = Earlier(job, self._start, self._pinned)
        first = self.window_start = self._choose_window(earlier, left - claim, aside, self._room - left + claim)
        self._window = {
            place: earlier.fitted(place) for place in range(first, self._start) if place not in self._pinned
        }
        left -= sum(unit.tokens for unit in self._window.values())
        self._summary, self._summary_slots = self._fit_summary(first, left - claim - aside)
        left -= sum(job.counter.message(slot.body) for slot in self._summary_slots)

        # The last turn's results were in the last prompt at another size, so no cache is lost by refitting them.
        growing = dict(self._turn)
        if not any(unit.results for unit in growing.values()):
            for place in range(max(turn_start(history, self._start), first), self._start):
                if place in self._window and any(item.compressed for item in self._window[place].results):
                    fitted = self._window[place]
                    growing[place] = unit = Unit([fitted.items[0], *history.units[place].results])
                    left += fitted.tokens - self._floor(unit)
                    need += unit.tokens - self._floor(unit)
            claim = min(need, int(max(left, 0) * _RESULTS), max(left - aside, 0))

        whole = {place: unit for place, unit in self._window.items() if not any(item.compressed for item in unit.items)}
        # Rounded up, so that the steps of one turn recall the same while they can.
        held = -(claim - left) % self._step() if len(self._turn) > 1 and left - claim - aside > 2 * self._step() else 0
        self._retrieval = retrieval = Retrieval(job, importance, left - claim - held)
        retrieval.fill(self._start, first, {**whole, **growing, **dict.fromkeys(self._pinned)})
        spare = retrieval.left + claim + held
        spare -= self._grow_results({**retrieval.units, **growing}, growing, spare, importance)
        # Recall has counted roughly, and the held part is for the turn's next step.
        spare -= held + _MARGIN
        retrieval.grow_documents(spare - self._grow_last_turn(spare))

        # Tokens can merge or split where texts meet, so only a count of the whole is proof.
        while (excess := sum((layout := self._lay_out()).tokens(job.counter).values()) - job.limit) > 0:
            if not sum(retrieval.give_up() for _ in range(1 + excess // 50)):
                break
        return layout

    def _step(self) -> int:
        return max(int(self._usual_room * _STEP), 1)

    def _choose_window(self, earlier: Earlier, available: int, aside: int, turn_tokens: int) -> int:
        job, room, step = self._job, self._usual_room, self._step()
        for_documents = min(sum(job.document_tokens.values()), int(room * _DOCUMENTS))
        # Often it is only a large result or document that is past the line.
        below_line = job.trim_line - (job.limit - room) - min(turn_tokens, room // 2) - for_documents
        if isinstance(job.plan.policy, Window):
            start = earlier.reach(available - max(for_documents, aside))
            return start and earlier.step_forward(start, step)
        available -= aside
        if earlier.reach(min(below_line, available)) == 0:
            return 0
        recall = min(_RECALL_MOST * room, _RECALL_BASE + _RECALL_GROWTH * room)
        if isinstance(job.plan.policy, Recall):
            # A history that nearly fits is better sent in its order, where the provider's cache has it.
            recall = min(recall, (job.history.starts[self._start] * _RECALL_OF_HISTORY // step + 1) * step)
        target = room * (1 - _SUMMARY) - recall - step - (turn_tokens + for_documents) // step * step
        start = max(earlier.recent(), earlier.reach(room * _RECENT))
        # The window counts towards a ratio, and a long one would leave that policy nothing to choose.
        if not isinstance(job.plan.policy, KeepRatio):
            start = min(start, earlier.reach(target))
        start = earlier.step_back(start, step)
        return start if earlier.cost(start) <= available else earlier.reach(available)

    def _fit_summary(self, first: int, available: int) -> tuple[Summary | None, list[Written]]:
        """The latest that ends before the window, so it changes as the window steps. Failing that, the earliest."""
        job, summaries = self._job, self._job.history.summaries
        allowance = int(self._usual_room * _SUMMARY)
        if not (first and summaries) or isinstance(job.plan.policy, Window) or not allowance >= _LEAST_SUMMARY:
            return None, []
        summary = next((one for one in reversed(summaries) if one.units <= first), summaries[0]).summary
        text = job.fitter.remembered(
            ("summary", summary.text, allowance), lambda: extract(summary.text.splitlines(), allowance, job.counter)
        )
        slot = Written([frames.summary_block(text)])
        return (
            (summary, [slot]) if text and MESSAGE_OVERHEAD + job.counter.message(slot.body) < available else (None, [])
        )

    def _grow_results(
        self, units: dict[int, Unit], in_place: dict[int, Unit], spare: int, importance: Importance
    ) -> int:
        """Returns how much of `spare` they took."""
        results = [item for unit in units.values() for item in unit.results]
        weights = [weight for place, unit in units.items() if unit.results for weight in importance.weights(place)]
        fitted = iter(shared := share(results, weights, spare, self._job.fitter))
        for place, unit in units.items():
            if unit.results:
                home = (
                    self._turn if place in self._turn else self._window if place in in_place else self._retrieval.units
                )
                home[place] = Unit([unit.items[0], *(next(fitted) for _ in unit.results)])
        return sum(item.tokens for item in shared) - sum(floor_of(item, self._job.fitter) for item in results)

    def _grow_last_turn(self, spare: int) -> int:
        """Its messages were in the last prompt at another size, or not at all. Returns how much they took."""
        job, taken = self._job, 0
        for place in range(turn_start(job.history, self._start), self._start):
            unit = self._window.get(place)
            is_cut = unit and unit.items[0].compressed and not unit.results and place not in self._retrieval.units
            if unit and is_cut and spare - taken >= _WORTH_GROWING:
                grown = job.fitter.fit(job.history.units[place].items[0], unit.tokens + spare - taken)
                self._window[place] = Unit([grown])
                taken += grown.tokens - unit.tokens
        return taken

    def _floor(self, unit: Unit) -> int:
        return unit.items[0].tokens + sum(floor_of(item, self._job.fitter) for item in unit.results)

    def _lay_out(self) -> Layout:
        job, history, retrieval = self._job, self._job.history, self._retrieval
        layout = Layout([*job.system_items], summary=self._summary, ended=retrieval.ended)
        sent = {place: history.units[place] for place in self._pinned} | self._window | self._turn
        reasons: dict[int, Reason] = dict.fromkeys(self._window, "window")
        reasons |= {**dict.fromkeys(self._turn, "turn"), **dict.fromkeys(self._pinned, "system")}
        for units, why in ((retrieval.units, retrieval.reasons), (sent, reasons)):
            for place, unit in units.items():
                layout.reasons |= dict.fromkeys(unit.versions, why[place])
                layout.shortened |= {one.source.version: one for one in unit.items if one.compressed and one.source}
        layout.documents = list(retrieval.documents)
        layout.omitted_documents = [one.id for one in job.documents if one.id not in retrieval.documents]
        superseded = sum(reason == "superseded" for reason in history.unusable.values())
        omitted = len(history.versions) - len(layout.reasons) - superseded
        for place in range(self._start, len(history.units)):
            if place not in sent:
                layout.reasons |= dict.fromkeys(history.units[place].versions, "no room")

        blocks = [*retrieval.blocks(), *frames.omission_block(omitted, len(layout.omitted_documents))]
        places = sorted(sent)
        others = [place for place in places if place not in self._pinned]
        # With no question in the prompt, it goes before the first message that is of the newest turn.
        newest = next((place for place in others if place >= self._start), others[-1] if others else None)
        inserted = {others[0]: [*self._summary_slots]} if others else {}
        for place in places:
            layout.slots += inserted.get(place, ())
            layout.slots += [Written(blocks)] * (place == newest and bool(blocks)) + sent[place].items
        if newest is None and blocks:
            layout.slots.append(Written(blocks))
        return layout

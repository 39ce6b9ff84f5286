"""Lays out a trimmed prompt: system messages, the summary, the window, what varies with the query, the newest turn."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ctxwire.assembly.layout.frames import Block, Written, omission_block, recalled_block, state_block
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.timeline.history import History
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.model.entities import Entity
from ctxwire.model.summary import Summary

# What a document or a line of the state is taken to cost, where a prompt is too large.
_TOKENS_PER_DROP = 50


@dataclass(slots=True, kw_only=True)
class Selection:
    """What a trimmed prompt holds. Units are by their places in the history, and as they will be sent."""

    # The given system prompt, and the places of the stored system messages that are kept.
    system_items: Sequence[Item]
    systems: Sequence[int]
    turn_start: int
    # The ids of all the documents that could be sent.
    document_ids: Sequence[str]
    # Today's date, as an ordinal.
    today: int
    memory: Block | None

    turn: dict[int, Unit] = field(default_factory=dict)
    window_start: int = 0
    window: dict[int, Unit] = field(default_factory=dict)
    summary: Summary | None = None
    summary_message: Written | None = None
    # These three are in the order in which they were chosen, so the last of each is the least valuable.
    state: list[str] = field(default_factory=list)
    recalled: dict[int, Unit] = field(default_factory=dict)
    documents: dict[str, Block] = field(default_factory=dict)
    recall_reasons: dict[int, Reason] = field(default_factory=dict)
    # The entities that the state leaves out because they have ended.
    ended: list[Entity] = field(default_factory=list)

    @property
    def has_optional_content(self) -> bool:
        return bool(self.recalled or self.documents or self.state)

    def drop_least_valuable(self) -> int:
        """Returns roughly how many tokens that has freed."""
        if self.recalled:
            _, unit = self.recalled.popitem()
            return unit.tokens
        if self.documents:
            self.documents.popitem()
        else:
            self.state.pop()
        return _TOKENS_PER_DROP


def lay_out_trimmed(history: History, chosen: Selection) -> Layout:
    layout = Layout(
        list(chosen.system_items),
        summary=chosen.summary,
        documents=list(chosen.documents),
        omitted_documents=[document_id for document_id in chosen.document_ids if document_id not in chosen.documents],
        ended=chosen.ended,
    )
    for reason, places in groupby(chosen.recalled, chosen.recall_reasons.__getitem__):
        layout.record_kept(map(chosen.recalled.__getitem__, places), reason)

    systems = {place: history.units[place] for place in chosen.systems}
    in_order = systems | chosen.window | chosen.turn
    layout.record_kept([unit for place, unit in chosen.window.items() if place not in chosen.turn], "window")
    layout.record_kept(chosen.turn.values(), "turn")
    layout.record_kept(map(in_order.__getitem__, systems), "system")

    # What another message replaces, or never came to anything, is not missing.
    moot = [version for version, reason in history.notes.unusable.items() if reason != "stray"]
    omitted = len(history.versions) - len(layout.reasons.keys() | moot)
    if chosen.turn_start < len(history.units):
        first = bisect_left(history.versions, history.rows["version"][chosen.turn_start])
        for version in history.versions[first:]:
            if version not in history.notes.unusable:
                layout.reasons.setdefault(version, "no room")

    blocks = _query_blocks(history, chosen) + omission_block(omitted, len(layout.omitted_documents))
    _place_in_order(layout, chosen, in_order, blocks)
    return layout


def _query_blocks(history: History, chosen: Selection) -> list[Block]:
    blocks = [chosen.memory] if chosen.memory else []
    if chosen.state:
        blocks.append(state_block(chosen.state))
    if chosen.recalled:
        dated = [(chosen.recalled[place], history.days[place]) for place in sorted(chosen.recalled)]
        blocks.append(recalled_block(dated, chosen.today))
    return [*blocks, *chosen.documents.values()]


def _place_in_order(layout: Layout, chosen: Selection, units: dict[int, Unit], blocks: list[Block]) -> None:
    """Puts the summary before the first unit that is no kept system message, and the blocks before the newest turn."""
    places = sorted(units)
    dialogue = [place for place in places if place not in chosen.systems]
    summary_place = dialogue[0] if dialogue else None
    # A late result's unit may be all that is left of the newest turn, and it stands before that turn's start.
    last_place = dialogue[-1] if dialogue else None
    blocks_place = next((place for place in dialogue if place >= chosen.turn_start), last_place)

    slots = layout.slots
    for place in places:
        if place == summary_place and chosen.summary_message:
            slots.append(chosen.summary_message)
        if place == blocks_place:
            layout.stable = len(slots)
            if blocks:
                slots.append(Written(blocks))
        slots += units[place].items
    if blocks and not dialogue:
        slots.append(Written(blocks))

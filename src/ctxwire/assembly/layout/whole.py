"""Lays out the prompt that leaves nothing out. Each change stands where it was made, so the next only adds to it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from operator import attrgetter

from ctxwire.assembly.layout.frames import Block, Written, document_block, omission_block, state_block
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.prompt import Reason
from ctxwire.assembly.timeline.history import History
from ctxwire.assembly.timeline.notes import Field
from ctxwire.assembly.timeline.state import change_line
from ctxwire.assembly.timeline.units import Item, Unit
from ctxwire.counting import MESSAGE_OVERHEAD
from ctxwire.formats.neutral import said
from ctxwire.model.header import Document
from ctxwire.model.messages import SYSTEM_ROLES

# Without it, a change that a tool has made would join the question, which an earlier prompt has sent already.
_BEFORE_A_CHANGE = Item(said("assistant", "(working)"), sources=(), tokens=MESSAGE_OVERHEAD + 4)
_IS_SIMPLE = attrgetter("simple")


def lay_out_whole(
    history: History,
    *,
    system_items: Sequence[Item],
    turn_start: int,
    turn: Mapping[int, Unit],
    documents: Sequence[tuple[Document, int]],
    document_ids: list[str],
    memory: Block | None,
) -> Layout:
    """`turn` has the units of the newest turn, by place.

    Each of the `documents` comes with the place of the unit that it goes before.
    """
    layout = Layout(list(system_items), documents=document_ids)
    blocks_before = _blocks_by_place(history, turn_start, documents)
    if memory:
        blocks_before[turn_start].insert(0, memory)
    # Blocks wait for the next unit that is no system message, so that they split no run of those.
    waiting: list[Block] = []
    units = list(history.units)
    # Most prompts begin with many simple messages, and nothing between them.
    first_other = min([turn_start, *blocks_before])
    opening = list(takewhile(_IS_SIMPLE, units[:first_other]))
    layout.slots += [unit.items[0] for unit in opening]
    layout.record_kept(opening, "window")
    for place, unit in enumerate(units[len(opening) :], len(opening)):
        if place == turn_start and (memory or any(before == turn_start for _, before in documents)):
            # The memory and the documents of one call are not there in the next.
            layout.stable = len(layout.slots)
        waiting += blocks_before.get(place, ())
        reason: Reason = "system"
        if unit.role not in SYSTEM_ROLES:
            reason = "window" if place < turn_start else "turn"
            if waiting:
                if unit.role == "assistant" and layout.slots and layout.slots[-1].message.role == "user":
                    layout.slots.append(_BEFORE_A_CHANGE)
                layout.slots.append(Written(waiting))
                waiting = []
        layout.slots += (turn.get(place) or unit.with_sealed()).items
        layout.record_kept([unit], reason)
    waiting += blocks_before.get(len(history.units), ())
    if waiting:
        layout.slots.append(Written(waiting))
    return layout


def _blocks_by_place(
    history: History, turn_start: int, documents: Sequence[tuple[Document, int]]
) -> dict[int, list[Block]]:
    blocks: dict[int, list[Block]] = defaultdict(list)
    if not (documents or history.notes.shown_changes or history.notes.unusable):
        return blocks
    # Nothing goes after the newest message.
    newest_first = reversed(range(turn_start, len(history.units)))
    last = next((place for place in newest_first if history.units[place].role not in SYSTEM_ROLES), turn_start)

    # Of several changes of one field at one place, only the last is shown.
    lines: dict[int, dict[str, str]] = defaultdict(dict)
    for field, line in _state_changes(history):
        lines[min(field.before, last)][field.name] = line
    for place, lines_by_name in lines.items():
        blocks[place].append(state_block(list(lines_by_name.values())))

    for document, place in documents:
        blocks[min(place, last)].append(document_block(document))

    strays = [version for version, reason in history.notes.unusable.items() if reason == "stray"]
    if strays:
        place = int((history.rows["version"] < max(strays)).sum())
        blocks[min(place, last)] += omission_block(len(strays), 0)
    return blocks


def _state_changes(history: History) -> Iterator[tuple[Field, str]]:
    """Yields each write that changed what the model is shown, with the line that says so."""
    latest: dict[str, Field] = {}
    for field in history.notes.shown_changes:
        line = change_line(field, latest.get(field.name))
        if line:
            yield field, line
        latest[field.name] = field

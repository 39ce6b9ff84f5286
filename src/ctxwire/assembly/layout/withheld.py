"""Takes out of a prompt what its caller knows that the model would refuse."""

from dataclasses import replace

from ctxwire.assembly.layout.frames import Block, Written
from ctxwire.assembly.layout.layout import Layout
from ctxwire.assembly.prompt import KEPT, Without
from ctxwire.assembly.timeline.units import Item
from ctxwire.formats.attachments import without_attachments
from ctxwire.formats.costs import MessageCounter
from ctxwire.formats.neutral import Call, NeutralMessage, Part, Text, Working, said
from ctxwire.formats.repairs import FAILED

_OMITTED = Written([Block("recalled", ["[Some messages omitted]"])])
_NO_RESULT = Text("[result omitted]")


def withhold(layout: Layout, without: Without, counter: MessageCounter) -> None:
    if not _changes_messages(without):
        return
    withheld = [version for version, why in layout.reasons.items() if why in KEPT and _covers(without, version)]
    dropped_frames = _frames_to_drop(layout, without, withheld)
    slots: list[Item | Written] = []
    stable = 0
    has_calls = False
    for index, slot in enumerate(layout.slots):
        if isinstance(slot, Written):
            blocks = [block for block in slot.blocks if block.part not in dropped_frames]
            slots += [Written(blocks)] if blocks else []
        elif slot.call:
            slots.append(_result(slot, without, counter, is_called=has_calls))
        elif any(_covers(without, source.version) for source in slot.sources):
            has_calls = False
            slots += _remainder(slot, without, counter, is_noted=slots[-1:] == [_OMITTED])
        else:
            plain = _plainer(slot, without, counter)
            has_calls = bool(plain.message.calls)
            slots.append(plain)
        if index < layout.stable:
            stable = len(slots)
    layout.slots = slots
    layout.stable = stable
    layout.reasons |= dict.fromkeys(withheld, "withheld")
    if "summary" in dropped_frames:
        layout.summary = None
    if "retrieved" in dropped_frames:
        layout.omitted_documents = [*layout.omitted_documents, *layout.documents]
        layout.documents = []


def _frames_to_drop(layout: Layout, without: Without, withheld: list[int]) -> set[str]:
    if without.frames:
        return {"state", "summary", "recalled", "retrieved"}
    in_place = {source.version for slot in layout.slots if isinstance(slot, Item) for source in slot.sources}
    dropped = set() if in_place.issuperset(withheld) else {"recalled"}
    if layout.summary and any(first <= layout.summary.last for first, _ in without.messages):
        dropped.add("summary")
    return dropped


def _remainder(item: Item, without: Without, counter: MessageCounter, *, is_noted: bool) -> list[Item | Written]:
    """Returns what stands for a withheld message. A question stays although the upload that it was joined to goes."""
    kept = [source for source in item.sources if source.role == "user" and not _covers(without, source.version)]
    slots: list[Item | Written] = [] if is_noted else [_OMITTED]
    return slots + [Item(source.neutral, (source,), counter.message(source.neutral)) for source in kept]


def _result(item: Item, without: Without, counter: MessageCounter, *, is_called: bool) -> Item:
    if item.source and _covers(without, item.source.version):
        item = _changed(item, item.message.with_parts([_NO_RESULT]), counter)
    if is_called:
        return _plainer(item, without, counter)
    assert item.call
    result = without_attachments(item.message, len(item.message.attachments))
    lines = [f"The tool {item.call.name} returned:", *([FAILED] if result.is_error else []), result.text]
    message = said("user", "\n".join(lines))
    return Item(message, (), counter.message(message))


def _plainer(item: Item, without: Without, counter: MessageCounter) -> Item:
    if not item.sources:
        return item
    message = item.message
    version = item.sources[0].version
    if version <= without.reasoning:
        message = message.with_parts(_bare(part) for part in message.parts if not isinstance(part, Working))
    if version <= without.attachments:
        # A later message that is joined to it keeps its own.
        later = [each for source in item.sources if source.version > without.attachments for each in source.pieces]
        kept = sum(len(each.attachments) for each in later)
        message = without_attachments(message, max(len(message.attachments) - kept, 0))
    if version <= without.calls and message.calls:
        message = message.with_parts(_in_words(part) for part in message.parts if not isinstance(part, Working))
    return item if message is item.message else _changed(item, message, counter)


def _changed(item: Item, message: NeutralMessage, counter: MessageCounter) -> Item:
    required = min(item.required_attachments, len(message.attachments))
    return replace(item.changed(message, counter), required_attachments=required)


def _bare(part: Part) -> Part:
    return Text(part.text) if isinstance(part, Text) and part.native else part


def _in_words(part: Part) -> Part:
    return Text(f"I called the tool {part.name} with {part.arguments}.") if isinstance(part, Call) else _bare(part)


def _changes_messages(without: Without) -> bool:
    """Says whether it keeps out more than the mention of artifacts."""
    return bool(without.reasoning or without.attachments or without.calls or without.messages or without.frames)


def _covers(without: Without, version: int) -> bool:
    """Says whether the message with this version is left out."""
    return any(first <= version <= last for first, last in without.messages)

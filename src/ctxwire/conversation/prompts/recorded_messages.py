"""The messages of a recorded prompt, as where each of their parts came from. Each is in one of these forms:

    [first, last]                      the stored messages with these versions, unchanged
    {"pieces": [text or version, …]}   a message that assembly wrote, where a version stands for that message's text,
                                       and {"id": …, "from": […]} for words of another conversation
    {"of": …, "parts": […], …}         any other: the stored messages that it is made of, and what it has of them

These are the messages before they are rendered, so every format can be rendered again. A record of format 1 has them
as they were sent to Chat Completions, with `{"message": …, "content": text}` as its third form.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

from ctxwire.assembly.layout.frames import Memory, Quote, Written
from ctxwire.assembly.prompt import Remembered
from ctxwire.assembly.timeline.units import Item
from ctxwire.formats.neutral import Body, Call, Native, NeutralMessage, Part, Text, Working, joined, said
from ctxwire.formats.stored import Message

# These two turn a text into what a record has for it, and back.
Encode = Callable[[str], object]
Resolve = Callable[[Any], Any]

_ERASED = "[erased]"


def encode_messages(slots: Sequence[Item | Written], encode: Encode) -> list[Any]:
    encoded: list[Any] = []
    # The last form, if that is a range.
    run = None
    for slot in slots:
        if isinstance(slot, Written) or not slot.stored_version:
            run = None
            encoded.append(_encode_written(slot, encode) if isinstance(slot, Written) else _encode_item(slot, encode))
        elif run and run[1] == slot.stored_version - 1:
            run[1] += 1
        else:
            run = [slot.stored_version, slot.stored_version]
            encoded.append(run)
    return encoded


def _encode_written(written: Written, encode: Encode) -> dict[str, Any]:
    pieces: list[object] = []
    for position, block in enumerate(written.blocks):
        if position:
            pieces.append(encode("\n"))
        for piece in block.pieces:
            if isinstance(piece, str):
                pieces.append(encode(piece))
            elif isinstance(piece, Quote):
                pieces.append(piece.version)
            else:
                pieces.append({"id": piece.message.id, "from": astuple(piece.source)})
    return {"pieces": pieces}


def _encode_item(item: Item, encode: Encode) -> dict[str, Any]:
    message = item.message
    stored = [part for source in item.sources for part in source.neutral.parts]
    parts = [_encode_part(part, stored, encode) for part in message.parts]
    encoded = {"of": [[source.version, source.piece or 0] for source in item.sources], "parts": parts}
    if item.compressed:
        encoded["shortened"] = True
    if message.role == "tool":
        return encoded | {"call_id": message.call_id}
    return encoded if item.sources else encoded | {"role": message.role}


def _encode_part(part: Part, stored: Sequence[Part], encode: Encode) -> object:
    """A stored part is its index among those of the sources. A changed one names its original, if it needs it."""
    for index, original in enumerate(stored):
        if part is original:
            return index
    if isinstance(part, Text) and part.native is None:
        marks = {"marks": part.marks} if part.marks else {}
        return {"text": encode(part.text), **marks}
    for index, original in enumerate(stored):
        if isinstance(part, Text) and original.native is part.native:
            return {"for": index, "text": encode(part.text)}
        if isinstance(part, Call) and original.native is part.native:
            return {"for": index, "text": encode(part.arguments or "")}
        if isinstance(part, Working) and isinstance(original, Working) and original.field == part.field:
            return {"for": index, "text": encode(part.native.body)}
    raise AssertionError("Assembly changes only texts, arguments and plain reasoning.")


def texts_in(encoded: Sequence[Any]) -> Iterator[object]:
    """Yields what may be a reference to a text that is stored apart."""
    for form in encoded:
        if isinstance(form, dict) and "parts" in form:
            yield from (part["text"] for part in form["parts"] if isinstance(part, dict))
        elif isinstance(form, dict):
            yield from form["pieces"] if "pieces" in form else form.values()


def versions_in(encoded: Sequence[Any]) -> Iterator[int]:
    """Yields the versions of the stored messages that the prompt sends or quotes."""
    for form in encoded:
        if isinstance(form, list):
            first, last = form
            yield from range(first, last + 1)
        else:
            yield from (piece for piece in form.get("pieces", ()) if isinstance(piece, int))
            yield from (version for version, _ in form.get("of", ()))


def decode_messages(
    encoded: Sequence[Any], resolve: Resolve, stored: Mapping[int, Message], remembered: Mapping[str, Message]
) -> list[NeutralMessage]:
    """`stored` must have all of `versions_in`. `remembered` has, by id, what is left in other conversations."""

    def text_of(piece: Any) -> str:
        if isinstance(piece, dict):
            message = remembered.get(piece["id"])
            return Memory(Remembered(*piece["from"]), message).text if message else _ERASED
        return stored[piece].text if isinstance(piece, int) else str(resolve(piece))

    messages = []
    for form in encoded:
        if isinstance(form, list):
            first, last = form
            messages += [stored[version].neutral for version in range(first, last + 1)]
        elif "pieces" in form:
            messages.append(said("user", "".join(map(text_of, form["pieces"]))))
        else:
            messages.append(_decode_item(form, resolve, stored))
    return messages


def _decode_item(form: Mapping[str, Any], resolve: Resolve, stored: Mapping[int, Message]) -> NeutralMessage:
    sources = [stored[version].pieces[piece] for version, piece in form["of"]]
    originals = [part for source in sources for part in source.parts]
    parts = tuple(_decode_part(part, originals, resolve) for part in form["parts"])
    message = joined(sources) if sources else NeutralMessage(form.get("role", "tool"), ())
    native = None if "shortened" in form else message.native
    return replace(message, parts=parts, call_id=form.get("call_id", ""), native=native)


def _decode_part(part: Any, originals: Sequence[Part], resolve: Resolve) -> Part:
    if isinstance(part, int):
        return originals[part]
    text = resolve(part["text"])
    original = originals[part["for"]] if "for" in part else None
    if isinstance(original, Text):
        return original.replaced_by(text)
    if isinstance(original, Call):
        return original._replace(arguments=text)
    if isinstance(original, Working):
        return original._replace(native=Native(original.native.format, text))
    return Text(text, Native(*part["marks"]) if "marks" in part else None)


def decode_first_format(encoded: Sequence[Any], resolve: Resolve, stored: Mapping[int, Message]) -> list[Body]:
    """Returns the chat messages of a record of format 1."""
    messages = []
    for form in encoded:
        if isinstance(form, list):
            first, last = form
            messages += [stored[version].body for version in range(first, last + 1)]
        elif "pieces" in form:
            pieces = [
                _texts_of(stored[piece]) if isinstance(piece, int) else resolve(piece) for piece in form["pieces"]
            ]
            messages.append({"role": "user", "content": "".join(pieces)})
        else:
            message = dict(resolve(form["message"]))
            if "content" in form:
                message["content"] = resolve(form["content"])
            messages.append(message)
    return messages


def _texts_of(message: Message) -> str:
    """Returns what a version stands for in format 1, which knew only the parts of the type "text"."""
    content = message.content
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return content or ""

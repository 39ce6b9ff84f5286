"""The events that begin and end a response, and those that open an item, stream its text and close it."""

from typing import NamedTuple

from ctxwire.formats.neutral import Body


class _Text(NamedTuple):
    """One text of an item, which is the `field` of its `holder`. Its events begin with `subject`."""

    subject: str
    holder: Body
    field: str
    # The subject of the events that add and end its part, if it is in one.
    part_subject: str | None
    # The fields that say which text an event is of.
    place: Body


_PART_SUBJECTS = {"content": "content_part", "summary": "reasoning_summary_part"}
_SUBJECTS = {"output_text": "output_text", "refusal": "refusal", "summary_text": "reasoning_summary_text"}


def beginning(response: Body) -> list[Body]:
    begun = response | {"status": "in_progress", "completed_at": None, "incomplete_details": None, "usage": None}
    return [{"type": f"response.{step}", "response": begun} for step in ("created", "in_progress")]


def ending(response: Body) -> Body:
    # The API has no event for a response that was cancelled.
    step = "incomplete" if response["status"] == "cancelled" else response["status"]
    return {"type": f"response.{step}", "response": response}


def cut(item: Body, index: int) -> list[Body]:
    """Closes an item that was stopped. Half a call's arguments are not said to be done, or a client would run it."""
    texts = [text for text in _texts_in(item, index)[-1:] if text.part_subject]
    return [*(event for text in texts for event in _text_done(text)), _done(item, index)]


def events_of(item: Body, index: int) -> list[Body]:
    events = [_added(item, index)]
    for text in _texts_in(item, index):
        events += [*_part_added(text), _delta(text), *_text_done(text)]
    return [*events, _done(item, index)]


def opening(item: Body, index: int) -> list[Body]:
    """These three are for an item with one text."""
    [text] = _texts_in(item, index)
    return [_added(item, index), *_part_added(text)]


def delta(item: Body, index: int) -> Body:
    """The item's text is the piece."""
    [text] = _texts_in(item, index)
    return _delta(text)


def closing(item: Body, index: int) -> list[Body]:
    [text] = _texts_in(item, index)
    return [*_text_done(text), _done(item, index)]


def _texts_in(item: Body, index: int) -> list[_Text]:
    place = {"item_id": item.get("id"), "output_index": index}
    if item["type"] == "function_call":
        return [_Text("function_call_arguments", item, "arguments", None, place)]
    parts = _parts_field(item)
    texts = []
    for position, part in enumerate(item.get(parts) or () if parts else ()):
        if parts and part["type"] in _SUBJECTS:
            field = "refusal" if part["type"] == "refusal" else "text"
            own_place = place | {f"{parts}_index": position}
            texts.append(_Text(_SUBJECTS[part["type"]], part, field, _PART_SUBJECTS[parts], own_place))
    return texts


def _parts_field(item: Body) -> str | None:
    return {"message": "content", "reasoning": "summary"}.get(item["type"])


def _added(item: Body, index: int) -> Body:
    parts = _parts_field(item)
    empty: Body = {parts: []} if parts else {}
    if item["type"] == "function_call":
        empty = {"arguments": ""}
    if empty and "status" in item:
        empty["status"] = "in_progress"
    return {"type": "response.output_item.added", "output_index": index, "item": item | empty}


def _done(item: Body, index: int) -> Body:
    return {"type": "response.output_item.done", "output_index": index, "item": item}


def _part_added(text: _Text) -> list[Body]:
    if text.part_subject is None:
        return []
    return [{"type": f"response.{text.part_subject}.added", **text.place, "part": text.holder | {text.field: ""}}]


def _delta(text: _Text) -> Body:
    return _text_event(text, "delta") | {"delta": text.holder[text.field]}


def _text_done(text: _Text) -> list[Body]:
    done = _text_event(text, "done") | {text.field: text.holder[text.field]}
    if text.part_subject is None:
        return [done | {"name": text.holder.get("name")}]
    return [done, {"type": f"response.{text.part_subject}.done", **text.place, "part": text.holder}]


def _text_event(text: _Text, step: str) -> Body:
    logprobs: Body = {"logprobs": []} if text.subject == "output_text" else {}
    return {"type": f"response.{text.subject}.{step}", **text.place, **logprobs}

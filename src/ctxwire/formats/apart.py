"""Takes large encoded data out of a body, and puts it back."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ctxwire.formats.neutral import Apart, Attachment, Body, Call, Native, NeutralMessage, Part, Text, Working

# The keys and indexes that lead to a value.
Path = list[str | int]

# Below this many characters, reading data with its message costs less than a second call does.
_APART_FROM = 2**14

# Every format has its encoded data under one of these.
_DATA_FIELDS = ("data", "file_data", "url", "image_url", "audio_url", "video_url", "document_url", "result")
# Below these lies whatever a model wrote for a tool.
_ARGUMENT_FIELDS = ("input", "arguments")
_ENCODED_START = re.compile(r"data:[^,\s]{0,200},|[A-Za-z0-9+/_\r\n-]{200}")
# Even a small PDF or Office file can be slow to measure. Stored apart, it is measured only once.
_DOCUMENT_START = re.compile(r"(?:data:[^,\s]{0,200},)?(?:JVBER|UEsDB|%PDF)")


def find_large_data(value: Any, path: Path | None = None) -> Iterator[tuple[Path, str]]:
    """Yields each data URL or base64 text in a body that is to be stored apart, with where it is."""
    path = path or []
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from find_large_data(item, [*path, index])
    elif isinstance(value, dict) and value.get("type") != "text":
        for field, item in value.items():
            if not isinstance(item, str):
                if field not in _ARGUMENT_FIELDS:
                    yield from find_large_data(item, [*path, field])
            elif field in _DATA_FIELDS and goes_apart(item):
                yield [*path, field], item


def goes_apart(text: str) -> bool:
    return bool(_ENCODED_START.match(text) if len(text) >= _APART_FROM else _DOCUMENT_START.match(text))


def put_at(body: Body, path: Path, value: object) -> None:
    holder: Any = body
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value


def aparts_in(value: Any) -> Iterator[Apart]:
    """Yields what stands for data in a body or in a part of one."""
    if isinstance(value, Apart):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from aparts_in(item)


def filled(value: Any, data_of: Callable[[Apart], object]) -> Any:
    """Returns a copy of a body, or of a part of one, with data in place of what stands for it."""
    if isinstance(value, Apart):
        return data_of(value)
    if isinstance(value, dict):
        return {field: filled(item, data_of) for field, item in value.items()}
    if isinstance(value, list):
        return [filled(item, data_of) for item in value]
    return value


def data_needed_by(message: NeutralMessage) -> list[Apart]:
    return [apart for part in message.parts if part.native for apart in aparts_in(part.native.body)]


def with_data(message: NeutralMessage, data: Mapping[str, str]) -> NeutralMessage:
    """Returns the message ready to be rendered. `data` has all of `data_needed_by`, by artifact id."""

    def fill(native: Native) -> Native:
        return Native(native.format, filled(native.body, lambda apart: data[apart.artifact_id]))

    def fill_part(part: Part) -> Part:
        if isinstance(part, Attachment) and isinstance(part.data, Apart):
            whole = replace(part, data=data[part.data.artifact_id], native=fill(part.native))
            # This sets its cached property, which spares measuring it again.
            vars(whole)["measure"] = part.measure
            return whole
        if isinstance(part, Text | Call | Working) and part.native:
            return part._replace(native=fill(part.native))
        return part

    return replace(message, parts=tuple(map(fill_part, message.parts)), native=message.native and fill(message.native))

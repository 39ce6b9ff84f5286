"""Joins the events of a streamed answer, in whichever format they come."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from ctxwire.errors import InvalidInput
from ctxwire.formats.answers import anthropic, chat, responses
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.answers.fields import Fields
from ctxwire.formats.answers.objects import dump
from ctxwire.formats.answers.words import words_in
from ctxwire.model.values import check_text, from_json, to_json

Event = Mapping[str, Any] | BaseModel
_Stream = chat.Stream | anthropic.Stream | responses.Stream

_PINGS = ("ping", "keepalive")
_NO_EVENT = "A chunk must be text, or a stream event of Chat Completions, Responses or Anthropic Messages."


class Draft:
    """The events of one streamed answer, joined as they arrive."""

    def __init__(self) -> None:
        self.is_finished = False
        self._stream: _Stream | None = None
        self._has_events = False
        self._has_error = False
        # Those of the last event.
        self._words = ""

    def add(self, event: str | Event) -> str:
        """Adds text or a stream event, and returns the words for the user that it has.

        Raises InvalidInput for anything else, and for an event of a second format.
        """
        if isinstance(event, str):
            check_text("A chunk", event)
            stream = self._stream_of(chat.Stream)
            assert isinstance(stream, chat.Stream)
            stream.add_text(event)
            self._stream = stream
            return event
        if not isinstance(event, Mapping | BaseModel):
            raise InvalidInput(f"{_NO_EVENT} This is of type {type(event).__name__}.")
        self._words = ""
        self._add_event(event)
        return self._words

    def finish(self, *, broke_off: bool) -> Answer | None:
        """Returns the answer as far as it has arrived, or None if none of it has."""
        self.is_finished = True
        answer = self._stream.answer() if self._stream else None
        if answer and (broke_off or self._has_error):
            answer.metadata["incomplete"] = True
        return answer

    def _add_event(self, event: Event) -> None:
        kind = _field(event, "type")
        if not isinstance(kind, str) or _field(event, "choices") is not None:
            self._add_chunk(event)
        elif kind == "chunk":
            self._add_chunk(_field(event, "chunk"))
        elif kind in ("error", "response.error"):
            self._has_error = True
        elif kind in anthropic.EVENTS:
            self._pass_on(anthropic.Stream, _copy(event))
        elif kind.startswith("response."):
            self._pass_on(responses.Stream, _copy(event))
        elif kind not in _PINGS:
            self._check_can_pass_over(kind, event)

    def _add_chunk(self, event: object) -> None:
        chunk = _copy(event)
        if chat.is_whole(chunk) or responses.is_whole(chunk):
            raise InvalidInput("This is a whole answer, not a chunk. Pass it to append().")
        is_error = bool(chunk.get("error")) or chunk.get("object") == "error"
        if "role" not in chunk and chunk.keys() & {"choices", "usage"}:
            self._pass_on(chat.Stream, chunk)
        elif not is_error:
            raise InvalidInput(_NO_EVENT)
        self._has_error |= is_error

    def _check_can_pass_over(self, kind: str, event: Event) -> None:
        """Lets through an SDK's echo of an event that has arrived, and the types that a format adds later."""
        if _field(event, "role") is not None:
            raise InvalidInput("This is a whole message, not a chunk. Pass it to append().")
        if not self._has_events:
            raise InvalidInput(f"{_NO_EVENT} No stream begins with {kind!r:.40}: add each event, from the first.")
        if kind in anthropic.ECHOES:
            self._stream_of(anthropic.Stream)
        elif kind.startswith(chat.ECHO_PREFIXES):
            self._stream_of(chat.Stream)

    def _pass_on(self, kind: type[_Stream], event: Fields) -> None:
        stream = self._stream_of(kind)
        stream.add(event)
        self._words = words_in(event)
        # Not sooner, so that a refused event does not decide the format.
        self._stream = stream
        self._has_events = True

    def _stream_of(self, kind: type[_Stream]) -> _Stream:
        if self._stream is None:
            return kind()
        if not isinstance(self._stream, kind):
            raise InvalidInput(
                f"This reply began in the {self._stream.format} format, so a {kind.format} chunk cannot follow."
            )
        return self._stream


def _field(event: Event, name: str) -> object:
    return event.get(name) if isinstance(event, Mapping) else getattr(event, name, None)


def _copy(event: object) -> Fields:
    """Returns an event as checked JSON that shares nothing with it."""
    # The SDK puts the whole text so far on each delta, and copying that would take quadratic time.
    if isinstance(event, Mapping | BaseModel) and _field(event, "snapshot") is not None:
        event = {name: value for name, value in dict(event).items() if name != "snapshot"}
    fields: Fields = from_json(to_json(dump("A chunk", event)))
    return fields

"""Joins the chunks of a streamed answer into one message."""

from typing import Any

from ctxwire.errors import InvalidInput
from ctxwire.model.messages import ChatMessage, MessageLike, as_dict
from ctxwire.model.values import check_text, from_json, to_json

# Some providers repeat these in every chunk. All other strings arrive in pieces.
_SENT_WHOLE = frozenset({"role", "id", "type", "name"})
# The finish reasons of Mistral and vLLM for an answer that they gave up.
FAILURES = ("error", "abort")


def ended_badly(finish_reason: object, *, has_calls: bool) -> bool:
    # Half a call's arguments are not JSON, for which some models refuse every later prompt.
    return finish_reason in FAILURES or (has_calls and finish_reason == "length")


class Draft:
    """The chunks of one streamed answer, joined as they arrive."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._calls_by_index: dict[int | None, dict[str, Any]] = {}
        self._metadata: dict[str, Any] = {}
        self._expects_finish_reason = False
        self.is_finished = False

    def add(self, chunk: str | MessageLike) -> None:
        if isinstance(chunk, str):
            check_text("A chunk", chunk)
            self._add_delta({"content": chunk})
            return

        given = from_json(to_json(as_dict("A chunk that is not text", chunk)))
        choices = given.get("choices") or ()
        if not given.keys() & {"choices", "usage"} or not all(isinstance(choice, dict) for choice in choices):
            raise InvalidInput("A chunk must be text, or a chat completion chunk with choices.")
        if any(choice.get("message") and "delta" not in choice for choice in choices):
            raise InvalidInput("This is a whole completion, not a chunk. Pass its message to append().")
        self._expects_finish_reason = True
        if given.get("usage"):
            self._metadata["usage"] = given["usage"]
        for choice in choices:
            if not choice.get("index"):
                self._add_delta(choice.get("delta") or {})
                if choice.get("finish_reason"):
                    self._metadata["finish_reason"] = choice["finish_reason"]

    def finish(self, *, broke_off: bool) -> tuple[ChatMessage, dict[str, Any]] | None:
        """Returns the message and what the stream said of it, or None if no answer arrived."""
        self.is_finished = True
        reason = self._metadata.get("finish_reason")
        has_content = any(value for name, value in self._fields.items() if name != "role")
        if not (reason or self._calls or has_content):
            return None
        # An SDK raises nothing when a stream just ends. The missing finish reason is the only sign.
        just_ended = self._expects_finish_reason and not reason
        if broke_off or just_ended or ended_badly(reason, has_calls=bool(self._calls)):
            self._metadata["incomplete"] = True
        message = {"role": "assistant", "content": None if self._calls else "", **self._fields}
        if self._calls:
            message["tool_calls"] = self._calls
        return message, self._metadata

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for piece in delta.pop("tool_calls", None) or ():
            _merge(self._call_for(piece.pop("index", None), piece.get("id")), piece)
        contents = self._fields.get("content"), delta.get("content")
        if any(isinstance(content, list) for content in contents):
            self._fields["content"] = _joined_parts(*contents)
            delta["content"] = None
        _merge(self._fields, delta)

    def _call_for(self, index: int | None, call_id: str | None) -> dict[str, Any]:
        call = self._calls_by_index.get(index)
        # Where calls have no index, or all the same one, only a new id shows that the next has begun.
        if call is None or (call_id and call["id"] not in ("", call_id)):
            call = self._calls_by_index[index] = {"id": ""}
            self._calls.append(call)
        return call


def _joined_parts(so_far: Any, piece: Any) -> list[Any]:
    """Joins content of which either side is a list of parts."""
    parts = so_far or []
    if not isinstance(parts, list):
        parts = [{"type": "text", "text": parts}]
    if isinstance(piece, list):
        parts += piece
    elif piece and parts and parts[-1].get("type") == "text":
        parts[-1]["text"] += piece
    elif piece:
        parts.append({"type": "text", "text": piece})
    return parts


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    """Adds a delta to what has arrived: text and lists grow, and anything else is replaced."""
    for name, piece in delta.items():
        so_far = whole.get(name)
        if isinstance(piece, dict) and isinstance(so_far, dict):
            _merge(so_far, piece)
        elif isinstance(piece, str | list) and type(so_far) is type(piece) and name not in _SENT_WHOLE:
            whole[name] += piece
        elif piece is not None and (piece != "" or name not in whole):
            whole[name] = piece

"""Gathers a streamed answer into one message."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from ctxwire.conversation.shielding import once_shielded
from ctxwire.errors import InvalidInput
from ctxwire.model.messages import ChatMessage, MessageLike, as_dict
from ctxwire.model.values import check_text, from_json, to_json
from ctxwire.propagation.context import ended_with_request

# Some providers repeat these in every chunk. All other strings arrive in pieces.
_SENT_WHOLE = frozenset({"role", "id", "type", "name"})


class Reply:
    """An answer in the making."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._calls: dict[int, dict[str, Any]] = {}
        self._metadata: dict[str, Any] = {}
        self._expects_finish_reason = False
        self._stored = False

    def add(self, chunk: str | MessageLike) -> None:
        """Takes text, or a chat completion chunk as a dict or an SDK object."""
        if self._stored:
            raise InvalidInput("The reply is stored already. Call add() inside its `async with` block.")
        if isinstance(chunk, str):
            check_text("A chunk", chunk)
            _merge(self._fields, {"content": chunk})
            return

        given = from_json(to_json(as_dict("A chunk that is not text", chunk)))
        if "choices" not in given and "usage" not in given:
            raise InvalidInput("A chunk must be text, or a chat completion chunk with choices.")
        self._expects_finish_reason = True
        if given.get("usage"):
            self._metadata["usage"] = given["usage"]
        for choice in given.get("choices") or ():
            if choice.get("index", 0) == 0:
                self._add_choice(choice)

    def _add_choice(self, choice: dict[str, Any]) -> None:
        delta = choice.get("delta") or {}
        for call in delta.pop("tool_calls", None) or ():
            # With no index, an id starts the next call.
            index = call.pop("index", len(self._calls) - (not call.get("id")))
            _merge(self._calls.setdefault(index, {"id": ""}), call)
        _merge(self._fields, delta)
        if choice.get("finish_reason"):
            self._metadata["finish_reason"] = choice["finish_reason"]

    def _close(self, *, broke_off: bool) -> tuple[ChatMessage, dict[str, Any]] | None:
        self._stored = True
        # An SDK raises nothing when a stream just ends. The missing finish reason is the only sign.
        if broke_off or (self._expects_finish_reason and "finish_reason" not in self._metadata):
            if not self._calls and not any(value for name, value in self._fields.items() if name != "role"):
                return None
            self._metadata["incomplete"] = True
        message = {"role": "assistant", "content": None if self._calls else "", **self._fields}
        if self._calls:
            message["tool_calls"] = [self._calls[index] for index in sorted(self._calls)]
        return message, self._metadata


@asynccontextmanager
async def replying(store: Callable[[ChatMessage, dict[str, Any]], Awaitable[object]]) -> AsyncIterator[Reply]:
    reply, finished = Reply(), False

    @once_shielded
    async def save() -> None:
        if closed := reply._close(broke_off=not finished):
            await store(*closed)

    with ended_with_request(save):
        try:
            yield reply
            finished = True
        finally:
            await save()


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, piece in delta.items():
        so_far = whole.get(name)
        if isinstance(piece, dict) and isinstance(so_far, dict):
            _merge(so_far, piece)
        elif isinstance(piece, str | list) and type(so_far) is type(piece) and name not in _SENT_WHOLE:
            whole[name] += piece
        elif piece is not None and (piece != "" or name not in whole):
            whole[name] = piece

"""Finds the conversation that a client's request names."""

import re
from collections.abc import Iterable

from starlette.requests import HTTPConnection

from ctxwire.asgi.settings import route_path
from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.model.identity import check_conversation_id

_ID_PLACEHOLDER = "{conversation_id}"
_PLACEHOLDER = re.compile(r"\{\w+\}")
_FORM = 'conversation_paths takes a list of paths, as in ["/chats/{conversation_id}"].'


class ConversationIds:
    """Reads ids from the header, from a WebSocket's query, and from the paths that match a template."""

    def __init__(self, templates: Iterable[str]) -> None:
        if isinstance(templates, str):
            raise InvalidConfig(_FORM)
        self._patterns = [_compile(template) for template in templates]

    def named_by(self, connection: HTTPConnection) -> list[str]:
        """Returns every id in the request, unchecked."""
        named = connection.headers.getlist("x-conversation-id")
        if not named and connection.scope["type"] == "websocket":
            named = connection.query_params.getlist("conversation_id")
        for pattern in self._patterns:
            match = pattern.match(route_path(connection.scope))
            if match:
                in_path = match[1]
                return named if named == [in_path] else [*named, in_path]
        return named


def only_id(named: list[str]) -> str | None:
    """Returns the id that the request names, if any. Raises InvalidInput for a malformed id, or for several."""
    for conversation_id in named:
        check_conversation_id(conversation_id)
    if len(named) > 1:
        raise InvalidInput(
            f"The request names more than one conversation id: {named[0]} and {named[-1]}. "
            "Send X-Conversation-Id once, and the same as any id in the path."
        )
    return named[0] if named else None


def _compile(template: str) -> re.Pattern[str]:
    """Returns a pattern that matches the template's path and all below it."""
    if not isinstance(template, str) or not template.startswith("/"):
        raise InvalidConfig(_FORM)
    segments = template.rstrip("/").split("/")
    if segments.count(_ID_PLACEHOLDER) != 1:
        raise InvalidConfig(_FORM)
    return re.compile("/".join(map(_segment_pattern, segments)) + r"(?:/|\Z)")


def _segment_pattern(segment: str) -> str:
    if segment == _ID_PLACEHOLDER:
        return "([^/]+)"
    if _PLACEHOLDER.fullmatch(segment):
        return "[^/]+"
    if set(segment) & set("{}*"):
        raise InvalidConfig(_FORM)
    return re.escape(segment)

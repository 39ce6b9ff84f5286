"""Lets callers list, read and delete their own conversations."""

import re
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.store import Store
from ctxwire.errors import ConversationNotFound, InvalidInput
from ctxwire.model.header import Overview
from ctxwire.model.identity import Identity
from ctxwire.model.limits import check_limit
from ctxwire.model.messages import Message
from ctxwire.propagation.context import current_identity
from ctxwire.proxy.chat.metadata import is_of_chat
from ctxwire.proxy.config import Model
from ctxwire.proxy.errors import check_method

PATH = "/v1/conversations"
_LONGEST_PAGE = 1000
_SHOWN_METADATA = ("incomplete", "finish_reason", "usage")


class Conversations:
    def __init__(self, store: Store, model: Model | None) -> None:
        self._store = store
        self._defaults = {"app_id": model and model.app_id, "scenario_id": model and model.scenario_id}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        check_method(scope, "GET", "DELETE")
        response = await self._respond(Request(scope))
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        caller = current_identity()
        assert caller is not None, "The entrance lets no stranger in."
        if not (conversation_id := request.scope["path"].removeprefix(PATH).strip("/")):
            check_method(request.scope, "GET")
            return _private(await self._list(caller, request))
        conversation = self._open(caller, conversation_id, request)
        if request.method == "GET":
            return _private(await _read(conversation, request))
        if not await conversation.erase():
            raise ConversationNotFound(f"There is no conversation {conversation_id}.")
        return Response(status_code=204)

    async def _list(self, caller: Identity, request: Request) -> dict[str, Any]:
        page = await self._store.conversations(
            user_id=caller.user_id,
            tenant_id=caller.tenant_id,
            limit=_number(request, "limit") or 50,
            cursor=request.query_params.get("cursor") or None,
        )
        own = [
            one
            for one in page.items
            if caller.app_id in (None, one.owner.app_id) and caller.scenario_id in (None, one.owner.scenario_id)
        ]
        return {"conversations": list(map(_overview, own)), "cursor": page.cursor}

    def _open(self, caller: Identity, conversation_id: str, request: Request) -> Conversation:
        place = {
            name: getattr(caller, name) or request.query_params.get(name, default) or None
            for name, default in self._defaults.items()
        }
        return self._store.conversation(
            conversation_id,
            user_id=caller.user_id,
            tenant_id=caller.tenant_id,
            app_id=place["app_id"],
            scenario_id=place["scenario_id"],
            actor_id=caller.actor_id,
            renew=False,
        )


async def _read(conversation: Conversation, request: Request) -> dict[str, Any]:
    last, before = _number(request, "last") or 100, _number(request, "before")
    check_limit("The page", last, "messages", _LONGEST_PAGE)
    header = await conversation.header()
    found = await conversation.messages(last=last + 1, before=before)
    return {
        **_overview(header),
        "messages": [shown for message in found[-last:] if (shown := _shown(message))],
        "before": found[1].version if len(found) > last else None,
    }


def _shown(message: Message) -> dict[str, Any] | None:
    """A service's instructions, tool traffic and metadata are its own business, and not its user's."""
    if is_of_chat(message):
        body = message.to_openai()
    elif message.role in ("user", "assistant") and message.content:
        body = {"role": message.role, "content": message.content}
    else:
        return None
    notes = {name: value for name, value in message.metadata.items() if name in _SHOWN_METADATA}
    return {"version": message.version, "at": message.at.isoformat(), "message": body, **notes}


def _overview(one: Overview) -> dict[str, Any]:
    return {
        "id": one.conversation_id,
        "app_id": one.owner.app_id,
        "scenario_id": one.owner.scenario_id,
        "status": one.status,
        "version": one.version,
        "turn_count": one.turn_count,
        "created_at": one.created_at.isoformat(),
        "updated_at": one.updated_at.isoformat(),
    }


def _number(request: Request, name: str) -> int | None:
    if not (text := request.query_params.get(name)):
        return None
    if not re.fullmatch("[1-9][0-9]{0,14}", text):
        raise InvalidInput(f"{name} must be a whole number, 1 or more.")
    return int(text)


def _private(body: dict[str, Any]) -> Response:
    return JSONResponse(body, headers={"cache-control": "no-store"})

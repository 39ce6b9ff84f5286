"""OpenAI's Conversations API, and the list of a caller's own conversations."""

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from ctxwire.asgi.event_stream import EventStream
from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.store import Store
from ctxwire.errors import ConversationNotFound, InvalidInput
from ctxwire.formats.neutral import Body
from ctxwire.model.header import Overview
from ctxwire.model.identity import Identity, check_conversation_id
from ctxwire.proxy.chat.alias_keys import AliasKeys
from ctxwire.proxy.chat.dialects.response_ids import is_chain, new_name
from ctxwire.proxy.chat.dialects.responses.items import check_items
from ctxwire.proxy.chat.history.changes import change_to, with_data
from ctxwire.proxy.chat.history.metadata import OF_CHAT, is_of_chat, seed_of
from ctxwire.proxy.chat.history.responses import caller, erase_with_branches
from ctxwire.proxy.chat.mask import Mask
from ctxwire.proxy.chat.models.models import parse_body
from ctxwire.proxy.config import Config
from ctxwire.proxy.errors import NotFound, check_method
from ctxwire.proxy.http.caller import Caller
from ctxwire.proxy.resources.item_lists import item_list, page_of, place_of, query_number, shown_items, uncached_json

CONVERSATIONS_PATH = "/v1/conversations"

# The state's field for a conversation's metadata.
_METADATA = "ctxwire.metadata"
# The one for the messages that were deleted, which a rewind only hides.
_DELETED = "ctxwire.deleted_items"
# These three are OpenAI's limits on that.
_MOST_PAIRS = 16
_LONGEST_KEY = 64
_LONGEST_VALUE = 512
# A page that names no size has enough to fill a screen.
_USUAL_CONVERSATIONS = 50
_LOOKED_AT_FOR_A_KEY = 32


class Conversations:
    """The ASGI endpoint for /v1/conversations and the paths below it."""

    def __init__(self, store: Store, config: Config, alias_keys: AliasKeys) -> None:
        self._alias_keys = alias_keys
        self._store = store
        self._config = config
        model = next(iter(config.all_models.values()), None)
        self._default_app_id = model.app_id if model else None
        self._default_scenario_id = model.scenario_id if model else None
        self._turn_wait = model.turn_wait if model else 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = {}
        if scope.get("method") == "POST":
            reader = Caller(scope, receive, self._config.body_limit, self._config.timeout)
            async with reader:
                body = parse_body(await reader.whole_body() or b"{}")
        answer = await self._respond(scope, body)
        await (answer if isinstance(answer, EventStream) else uncached_json(answer))(scope, receive, send)

    async def _respond(self, scope: Scope, body: Body) -> Body | EventStream:
        check_method(scope, "GET", "POST", "DELETE")
        request = Request(scope)
        match scope["path"].removeprefix(CONVERSATIONS_PATH).strip("/").split("/"):
            case [""]:
                check_method(scope, "GET", "POST")
                return await (self._list(request) if request.method == "GET" else self._create(request, body))
            case [conversation_id]:
                return await self._of_conversation(self._open(conversation_id, request), request, body)
            case [conversation_id, "items"]:
                check_method(scope, "GET", "POST")
                return await self._of_items(await self._existing(conversation_id, request), request, body)
            case [conversation_id, "events"]:
                check_method(scope, "GET")
                return _events_of(self._open(conversation_id, request), request)
            case [conversation_id, "stop"]:
                check_method(scope, "POST")
                return {"stopped": await self._open(conversation_id, request).stop()}
            case [conversation_id, "answers", item_id]:
                check_method(scope, "GET")
                return await _answers_to(await self._existing(conversation_id, request), item_id)
            case [conversation_id, "items", *item_path]:
                item_id = "/".join(item_path)
                check_method(scope, "GET", "DELETE")
                return await self._of_item(await self._existing(conversation_id, request), request, item_id)
        raise NotFound("No route has this path.")

    async def _list(self, request: Request) -> Body:
        owner = caller()
        page = await self._store.conversations(
            user_id=owner.user_id,
            tenant_id=owner.tenant_id,
            label=request.query_params.get("label") or None,
            limit=query_number(request, "limit") or _USUAL_CONVERSATIONS,
            cursor=request.query_params.get("cursor") or None,
        )
        listed = [each for each in page.items if _is_within(each, owner) and not is_chain(each.conversation_id)]
        return {"conversations": [_in_brief(overview) for overview in listed], "cursor": page.cursor}

    async def _create(self, request: Request, body: Body) -> Body:
        metadata = _metadata_in(body)
        items = _items_in(body) if body.get("items") else []
        conversation = self._open(f"conv_{new_name()}", request)
        if items:
            await self._append(conversation, items)
        await conversation.set_state(_METADATA, metadata)
        return await _described(conversation)

    async def _of_conversation(self, conversation: Conversation, request: Request, body: Body) -> Body:
        if request.method == "DELETE":
            if not await erase_with_branches(self._store, conversation):
                raise ConversationNotFound(f"There is no conversation {conversation.id}.")
            return {"id": conversation.id, "object": "conversation.deleted", "deleted": True}
        described = await _described(conversation)
        if request.method == "GET":
            return described
        metadata = _metadata_in(body)
        if "title" in body:
            await conversation.set_title(body["title"])
        if "metadata" in body:
            await conversation.set_state(_METADATA, metadata)
        return await _described(conversation)

    async def _of_items(self, conversation: Conversation, request: Request, body: Body) -> Body:
        if request.method == "GET":
            return await page_of(conversation, await conversation.messages(attachments=False), request)
        items = _items_in(body)
        await conversation.hold_turn(wait=self._turn_wait)
        version = await self._append(conversation, items)
        added = await conversation.messages(after=version - len(items), before=version + 1)
        return item_list([item for message in added for item in shown_items(message)])

    async def _of_item(self, conversation: Conversation, request: Request, item_id: str) -> Body:
        if request.method == "DELETE":
            await conversation.hold_turn(wait=self._turn_wait)
        messages = await conversation.messages(attachments=False)
        place = place_of(item_id, messages)
        items = shown_items(await with_data(conversation, messages[place]))
        if request.method == "GET":
            return next(item for item in items if item["id"] == item_id)
        # A message of another format may be several items.
        others = [item for item in items if item["id"] != item_id] if is_of_chat(messages[place]) else []
        await conversation.update_state(_DELETED, lambda seeds: [*seeds, seed_of(messages[place])], default=[])
        await change_to(messages[place:], [*others, *messages[place + 1 :]]).apply(conversation, OF_CHAT)
        return await _described(conversation)

    async def _append(self, conversation: Conversation, items: list[Body]) -> int:
        """Stores items with the aliases that a request for an answer would give their values."""
        stored = await conversation.messages(last=_LOOKED_AT_FOR_A_KEY, attachments=False)
        mask = Mask(conversation.redactor, self._alias_keys.of(caller(), conversation.id), stored)
        return (await conversation.append(*await mask.hide(items), metadata=OF_CHAT | mask.metadata)).version

    async def _existing(self, conversation_id: str, request: Request) -> Conversation:
        conversation = self._open(conversation_id, request)
        if not await conversation.version():
            raise ConversationNotFound(f"There is no conversation {conversation_id}.")
        return conversation

    def _open(self, conversation_id: str, request: Request) -> Conversation:
        owner = caller()
        # This also keeps a user out of the children, which are the services' own.
        check_conversation_id(conversation_id)
        # A login that names an app or a scenario is kept to it. An empty parameter means none, and not the default.
        app_id = owner.app_id or request.query_params.get("app_id", self._default_app_id)
        scenario_id = owner.scenario_id or request.query_params.get("scenario_id", self._default_scenario_id)
        return self._store.conversation(
            conversation_id,
            user_id=owner.user_id,
            tenant_id=owner.tenant_id,
            app_id=app_id or None,
            scenario_id=scenario_id or None,
            actor_id=owner.actor_id,
            renew=request.method != "GET",
        )


def _events_of(conversation: Conversation, request: Request) -> EventStream:
    # A browser that comes back sends the header, with the first request's URL.
    after = request.headers.get("last-event-id") or request.query_params.get("after") or None
    until_idle = request.query_params.get("until_idle") == "true"
    return EventStream(conversation.follow(after=after, until_idle=until_idle))


async def _answers_to(conversation: Conversation, item_id: str) -> Body:
    """Of the hidden answers, the user gets only those that the gateway gave them. A service may have had a reason."""
    visible = await conversation.messages(attachments=False)
    answers = await conversation.answers_to(visible[place_of(item_id, visible)])
    versions = {message.version for message in visible}
    deleted = (await conversation.state()).get(_DELETED, ())
    # A copy has the seed of its original.
    shown = {
        seed_of(answer): answer
        for answer in answers
        if answer.version in versions or (is_of_chat(answer) and seed_of(answer) not in deleted)
    }
    return item_list([item for answer in shown.values() for item in shown_items(answer)])


def _is_within(overview: Overview, owner: Identity) -> bool:
    """Returns whether the conversation is of the app and the scenario that the login is kept to, if it is to any."""
    return owner.app_id in (None, overview.owner.app_id) and owner.scenario_id in (None, overview.owner.scenario_id)


def _items_in(body: Body) -> list[Body]:
    items = body.get("items")
    if not isinstance(items, list) or not items:
        raise InvalidInput('The body needs "items", a list of at least one item.')
    return check_items(items)


def _metadata_in(body: Body) -> Body:
    metadata = body.get("metadata") or {}
    if isinstance(metadata, dict) and len(metadata) <= _MOST_PAIRS:
        values_fit = all(isinstance(value, str) and len(value) <= _LONGEST_VALUE for value in metadata.values())
        if values_fit and all(len(key) <= _LONGEST_KEY for key in metadata):
            return metadata
    raise InvalidInput(
        f"metadata takes up to {_MOST_PAIRS} texts of {_LONGEST_VALUE} characters, under keys of {_LONGEST_KEY}."
    )


async def _described(conversation: Conversation) -> Body:
    header = await conversation.header()
    created_at = int(header.created_at.timestamp())
    return {
        "id": conversation.id,
        "object": "conversation",
        "created_at": created_at,
        "metadata": header.state.get(_METADATA, {}),
        "title": header.title,
        "labels": header.labels,
    }


def _in_brief(overview: Overview) -> Body:
    return {
        "id": overview.conversation_id,
        "title": overview.title,
        "labels": overview.labels,
        "app_id": overview.owner.app_id,
        "scenario_id": overview.owner.scenario_id,
        "status": overview.status,
        "version": overview.version,
        "turn_count": overview.turn_count,
        "created_at": overview.created_at.isoformat(),
        "updated_at": overview.updated_at.isoformat(),
    }

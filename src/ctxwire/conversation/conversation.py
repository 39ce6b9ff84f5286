"""The handle through which a service reads and writes one conversation."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from dataclasses import asdict
from datetime import datetime
from typing import Any, cast

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.prompt import Budget, Prompt, Snapshot
from ctxwire.conversation.catalog.erasure import erase
from ctxwire.conversation.catalog.listing import to_header
from ctxwire.conversation.log import fields, lifecycle
from ctxwire.conversation.log.entries import Author, minted_at
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import message_with_key, of_one_history, read_messages
from ctxwire.conversation.messages import writer
from ctxwire.conversation.messages.items import Items
from ctxwire.conversation.messages.reply import Reply, replying
from ctxwire.conversation.messages.turns import (
    Lease,
    RemoteTurn,
    ask_for_remote_turn,
    claim_parked_turn,
    take_remote_turn,
    turn_for_block,
    turn_for_request,
)
from ctxwire.conversation.messages.writer import Appended
from ctxwire.conversation.prompts import shared_state, snapshots, summaries
from ctxwire.conversation.prompts.builder import build_prompt
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.tenants import Tenant
from ctxwire.conversation.tools import artifact_tool, artifacts, pending, result_parts, results
from ctxwire.counting import Encoding
from ctxwire.errors import ConversationNotFound, InvalidInput, TurnLost
from ctxwire.model.entities import Entity
from ctxwire.model.fields import PREFERENCE, PROFILE, SETTINGS, STATE
from ctxwire.model.header import Document, Header, Retention, Settings, documents_by_id, to_settings
from ctxwire.model.identity import Address, Identity
from ctxwire.model.messages import ChatMessage, Message, MessageLike, ResultStatus, as_dict
from ctxwire.model.summary import Summary
from ctxwire.model.tools import ToolCall, pair_calls
from ctxwire.model.values import check_count, check_name
from ctxwire.propagation.context import Context, current_context, current_credential, current_token, current_turn
from ctxwire.propagation.signed_identity import Credential
from ctxwire.propagation.token import ContextToken
from ctxwire.storage.backend import erased


def address_of(token: ContextToken) -> Address:
    return Address(token.tenant_id, token.user_id, token.app_id, token.scenario_id, token.conversation_id)


class Conversation:
    """Made by `current_conversation()` or `store.conversation()`. It holds no data, so it is never stale."""

    def __init__(self, tenant: Tenant, address: Address, *, actor_id: str | None, renew: bool) -> None:
        self._log = Log(tenant.logs, address, renew, self._author)
        self._prompts = tenant.prompts
        self._profiles = tenant.profiles
        self._actor_id = actor_id
        self._origin = self._own_context()
        # Kept, since the handle can outlive the request that it was made in.
        self._first_credential = self._owners_credential()

    @property
    def id(self) -> str:
        return self._log.address.conversation_id

    def __repr__(self) -> str:
        return f"<Conversation {self.id}>"

    # Messages

    async def append(
        self,
        *messages: MessageLike,
        key: str | None = None,
        expect_version: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        at: datetime | None = None,
        rewind_to: int | None = None,
    ) -> Appended:
        """Adds messages, all or none. A second call with the same `key` and content writes nothing.

        `metadata` goes on each message and is never sent to the model. `at` dates an import.
        `rewind_to` first hides the messages after that version, to edit or regenerate.
        """
        return await writer.append(self._log, messages, key, expect_version, metadata, at, rewind_to)

    async def messages(
        self, *, last: int | None = None, first: int | None = None, after: int = 0, before: int | None = None
    ) -> list[Message]:
        """The messages between two versions, oldest first: all, the `last` few or the `first` few."""
        for name, value in ("last", last), ("first", first), ("after", after), ("before", before):
            if value is not None:
                check_count(name, value)
        if last is not None and first is not None:
            raise InvalidInput("Pass last or first, not both.")
        count = first if last is None else last
        _, messages = await read_messages(self._log, after=after, before=before, count=count, newest=last is not None)
        return messages

    async def read(self, *, last: int | None = None) -> tuple[Header | None, list[Message]]:
        """Returns the header and the messages as of one version, for the cost of one call to the store.

        `last` limits the messages to the newest few. The header is None until the first write.
        """
        if last is not None:
            check_count("last", last)
        page, messages = await read_messages(self._log, count=last, newest=True, fields=None)
        return (to_header(self._log.address, page) if page else None), messages

    async def message_for(self, key: str) -> Message | None:
        """Returns the last message that was written with this idempotency key, also if a rewind hides it.

        It is None if the key is unused. The cost does not grow with the history.
        """
        check_name("key", key)
        return await message_with_key(self._log, key)

    async def redact(self, *messages: MessageLike) -> list[ChatMessage]:
        """Returns the messages as `append` would store them, so that they can be compared with stored ones."""
        return await self._log.scrubber.messages([as_dict("A message", message) for message in messages])

    def items(self, framework: str) -> Items:
        """Returns the conversation as an agent framework keeps it: each message with the framework's own item.

        `framework` is the name under which a message's metadata holds the item. This makes no call to the store.
        """
        check_name("framework", framework)
        return Items(self._log, framework)

    def reply(
        self, *, key: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> AbstractAsyncContextManager[Reply]:
        """Stores a streamed answer as one message, with metadata["incomplete"] if it breaks off."""
        if key is not None:
            check_name("key", key)
        given = writer.check_metadata(metadata) or {}
        # A middleware such as GZip holds back the response's start, which would have resumed it.
        resume_turn = claim_parked_turn(self._log.name)
        # Fixed now: a stream that breaks off may be stored from another task, where the turn is not current.
        author = self._author()
        log = self._log.written_by(author)

        async def store(message: ChatMessage, learned: dict[str, Any]) -> Appended:
            # Half an answer leaves the key free for the retry.
            usable_key = None if learned.get("incomplete") else key
            return await writer.append(log, [message], usable_key, metadata={**given, **learned})

        return replying(store, resume_turn)

    async def assemble(
        self,
        *,
        budget: int | Budget,
        query: str | None = None,
        system: str | None = None,
        tools: Iterable[Mapping[str, Any]] | None = None,
        documents: Iterable[Document] | None = None,
        profile: bool = False,
        policy: str | Policy | Plan | None = None,
        version: int | None = None,
        model: str | None = None,
        encoding: Encoding | None = None,
    ) -> Prompt:
        """A valid prompt within the budget, or BudgetTooSmall.

        An integer is the limit for `prompt.messages`. A Budget must also hold `tools` and its reserve.
        `query` steers what is kept, and defaults to the newest user message.
        `profile` adds the loaded profile and the preferences. `version` is for the conversation as it was then.
        Tokens are counted with `encoding`, or as `model` or the pinned model counts them.
        """
        if version is not None:
            check_count("version", version)
        asked = {"budget": budget, "query": query, "system": system, "profile": bool(profile), "policy": policy}
        request = Request.of(tools, documents, model=model, encoding=encoding, **asked)
        return await build_prompt(self._log, self._prompts, request, version)

    async def snapshots(self) -> list[Snapshot]:
        """Of the prompts that are on record, oldest first."""
        return await snapshots.snapshots(self._log)

    async def replay(
        self,
        which: str | int | None = None,
        *,
        policy: str | Policy | Plan | None = None,
        budget: int | Budget | None = None,
        encoding: Encoding | None = None,
    ) -> Prompt | None:
        """The last recorded prompt with this snapshot id, request id or version, as it was. None if there is none.

        With `policy` or `budget`, its version is assembled again from the same arguments.
        """
        return await snapshots.replay(self._log, self._prompts, which, policy, budget, encoding)

    async def summary(self) -> Summary | None:
        """The newest. `assemble` has them made as they are needed."""
        return await summaries.newest_summary(self._log, self._prompts)

    async def summarise(self) -> Summary | None:
        """Brings the summary up to the last few messages now, and returns it."""
        return await summaries.summarise_now(self._log, self._prompts)

    async def mark(self, message: Message | int, *, pinned: bool | None = None, feedback: float | None = None) -> None:
        """Of a message or its version. A pinned one is recalled first. Feedback above 0 is good, and -1 is bad."""
        await shared_state.mark(self._log, message, pinned, feedback)

    # Turns

    def turn(self, *, wait: float = 0, take_over: bool = False) -> AbstractAsyncContextManager[None]:
        """Holds the turn for a block. Under a turn that this request already has, it joins that one.

        If the route goes on to return a streaming response, the turn lasts until that ends.
        Raises ConversationBusy if someone else still holds it after `wait` seconds.
        `take_over` takes it from them instead, and their next write is TurnLost.
        """
        return turn_for_block(Lease(self._log), self._holder(), wait, take_over)

    async def hold_turn(self, *, wait: float = 0, take_over: bool = False) -> None:
        """Like `turn()`, but with no block: it is held until the response ends."""
        await turn_for_request(Lease(self._log), self._holder(), wait, take_over)

    async def take_turn(self, *, wait: float = 0, take_over: bool = False) -> RemoteTurn:
        """Takes the turn for a caller in another process, who must renew it and release it.

        That caller sends its id as X-AI-Context-Turn. `wait`, `take_over` and the errors are those of `turn()`.
        """
        return await take_remote_turn(self._log, self._holder(), wait, take_over)

    async def renew_turn(self) -> RemoteTurn:
        """Extends the turn that this request carries. Raises TurnLost if it has none, or that one is over."""
        turn = await ask_for_remote_turn(self._log, self._holder(), "renew")
        if turn is None:
            raise TurnLost("The request carries no turn, or one that ran out or was taken over.")
        return turn

    async def release_turn(self) -> None:
        """Ends the turn that this request carries, if that is still the current one."""
        await ask_for_remote_turn(self._log, self._holder(), "release")

    # Tools

    async def add_tool_result(
        self,
        call: ToolCall | str,
        result: object,
        *,
        status: ResultStatus = "success",
        duration: float | None = None,
        content_type: str | None = None,
        transient: bool = False,
        transient_budget: int = 1000,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Appended:
        """Answers a call, given as a ToolCall or its `ref`. A result is text, bytes or a JSON value.

        Of several results for one call, prompts have the last success, or else the last error.
        Of a `transient` one, only a compressed text of `transient_budget` tokens is stored.
        """
        details = result_parts.check_details(call, status, duration, content_type, transient, metadata)
        return await results.add_tool_result(self._log, self._prompts.shrinking, result, details, transient_budget, key)

    async def tool_calls(self) -> list[ToolCall]:
        """All calls in order, each with its result if it has one."""
        return [call for calls in pair_calls(await self.messages()).values() for call in calls]

    async def wait_for_results(self, *calls: ToolCall | str, timeout: float) -> list[ToolCall]:
        """These calls, or else the newest turn's, once each has a result. After `timeout` seconds, as they are."""
        return await pending.wait_for_results(self._log, calls, timeout)

    async def artifact(self, artifact_id: str) -> str | bytes | None:
        """A result's original, as bytes if it is binary. None if it is unknown, ConversationNotFound if it expired."""
        return await artifacts.fetch(self._log, artifact_id)

    async def search_artifact(self, artifact_id: str, query: str, *, budget: int = 1000) -> str | None:
        """What the original has on the query, within `budget` tokens. Unknown and expired are as for `artifact`."""
        return await artifacts.search(self._log, self._prompts.shrinking.advisers, artifact_id, query, budget)

    async def run_artifact_tool(self, arguments: str | Mapping[str, Any] | None, *, budget: int = 1000) -> str:
        """Runs a model's call of ARTIFACT_TOOL. Its mistakes are answered in words, so that it can try again."""
        return await artifact_tool.answer(self._log, self._prompts.shrinking.advisers, arguments, budget)

    # Header

    async def header(self) -> Header:
        """Raises ConversationNotFound until the first write."""
        return to_header(self._log.address, await self._log.existing_head(fields=None))

    async def version(self) -> int:
        """The version of the newest entry, and 0 until the first write."""
        page = await self._log.head()
        return page.head["version"] if page else 0

    async def pin(self, settings: Settings) -> Settings:
        """Fixes the settings for the conversation's life. Returns those in force: the first that were pinned."""
        if not isinstance(settings, Settings):
            raise InvalidInput(f"pin() takes Settings(model=..., ...), not {type(settings).__name__}.")
        pinned = await fields.update_field(self._log, SETTINGS, lambda old: old or asdict(settings))
        return to_settings(pinned)

    async def state(self) -> dict[str, Any]:
        return fields.section(await self._log.head(fields=None), STATE)

    async def set_state(self, name: str, value: object, *, short_lived: bool = False) -> None:
        """Sets one field to a JSON value, or deletes it with None. A short-lived one lapses at the next suspension."""
        await fields.set_field(self._log, fields.field_name(STATE, name), value, short_lived=short_lived)

    async def update_state(self, name: str, update: Callable[[Any], Any], *, default: object = None) -> Any:
        """Sets a field to `update(old value)`, and returns that. On a conflict, `update` is called again."""
        return await fields.update_field(
            self._log,
            fields.field_name(STATE, name),
            lambda old: update(deepcopy(default) if old is None else old),
        )

    async def add_entities(self, *entities: Entity) -> None:
        """Prompts offer them to the model. Adding one again replaces its expiry."""
        await shared_state.set_entities(self._log, entities, remove=False)

    async def remove_entities(self, *entities: Entity) -> None:
        await shared_state.set_entities(self._log, entities, remove=True)

    async def entities(self) -> list[Entity]:
        """Those that were added and have not ended, then those that the extractor found. The latest first."""
        return await shared_state.read_entities(self._log, self._prompts)

    async def set_preference(self, name: str, value: object) -> None:
        """Sets one of the user's preferences for this conversation, or deletes it with None."""
        await fields.set_field(self._log, fields.field_name(PREFERENCE, name), value)

    async def load_profile(self) -> dict[str, Any] | None:
        """The owner's profile, from the cache or the store's loader. Copies it into the header."""
        # Read first, so that a profile loaded before an erasure is not stored after it.
        before = await self._log.head()
        if await self._log.is_from_before_erasure(before):
            raise erased()
        profile = await self._profiles.get(self._user())
        try:
            copied = await fields.update_field(self._log, PROFILE, lambda _: profile, since=before)
        except ConversationNotFound:
            # It was erased, and this call has put the profile back in the cache.
            await self._profiles.invalidate(self._user())
            raise
        return cast("dict[str, Any] | None", copied)

    # Documents

    async def add_documents(self, *documents: Document) -> list[str]:
        """Loads documents for later prompts in any service. Returns the ids that are new or have changed."""
        return await fields.set_documents(self._log, documents_by_id(documents))

    async def remove_documents(self, *document_ids: str) -> list[str]:
        """Returns the ids that were loaded."""
        return await fields.set_documents(self._log, dict.fromkeys(document_ids))

    @of_one_history
    async def documents(self) -> list[Document]:
        """The loaded documents, in order of id."""
        return await fields.read_documents(self._log, await self._log.head(fields=None))

    # Lifecycle

    async def close(self) -> None:
        """Ends the conversation for good. It can still be read, and any turn or write is ConversationClosed."""
        await lifecycle.close(self._log)

    async def set_retention(self, retention: Retention) -> None:
        """Days to keep it after its last write, or "forever". This overrides the store's rule."""
        await lifecycle.set_retention(self._log, retention)

    async def erase(self) -> bool:
        """Removes it from every tier, with its turn and its owner's cached profile. Returns whether it existed.

        From then on, a write under a context token that was minted before this call raises ConversationNotFound.
        """
        return await erase(self._log.store, self._profiles, self._user(), self._log.address) > 0

    def _user(self) -> Identity:
        return Identity(self._log.address.user_id, self._log.address.tenant_id)

    def _own_context(self) -> Context | None:
        context = current_context()
        token = context and context.token
        is_own = token and token.actor_id == self._actor_id and address_of(token) == self._log.address
        return context if is_own else None

    def _owners_credential(self) -> Credential | None:
        """The current context token or signed identity, if it is of this conversation's owner."""
        credential = current_credential()
        address = self._log.address
        if credential and (credential.tenant_id, credential.user_id) == (address.tenant_id, address.user_id):
            return credential
        return None

    def _holder(self) -> object:
        """Whose turn this handle writes under: the request's if its token names this conversation, else its own."""
        return self if current_turn(self) else self._own_context() or self._origin or self

    def _author(self) -> Author:
        token, turn = current_token(), current_turn(self._holder())
        request_id, turn_id = token.request_id if token else None, turn.id if turn else None
        return Author(
            self._actor_id,
            self._log.store.service,
            request_id,
            turn_id,
            minted_at(self._owners_credential() or self._first_credential),
        )

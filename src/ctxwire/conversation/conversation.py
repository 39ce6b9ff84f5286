"""The handle through which a service reads and writes one conversation."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from copy import deepcopy
from dataclasses import asdict
from datetime import datetime
from typing import Any, cast, get_args

from ctxwire.assembly.policies.base import Policy
from ctxwire.assembly.policies.plans import Plan
from ctxwire.assembly.prompt import NOTHING_WITHHELD, Budget, Prompt, Snapshot, Without
from ctxwire.conversation.catalog.erasure import erase
from ctxwire.conversation.catalog.family import children_of
from ctxwire.conversation.catalog.listing import to_header
from ctxwire.conversation.live import broadcast
from ctxwire.conversation.live.events import Event, Place
from ctxwire.conversation.live.following import follow
from ctxwire.conversation.log import fields, lifecycle
from ctxwire.conversation.log.entries import Author
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import (
    message_with_key,
    read_whole_messages,
    retry_if_history_changed,
)
from ctxwire.conversation.messages import versions, writer
from ctxwire.conversation.messages.authorship import Authorship
from ctxwire.conversation.messages.exchange import Asking, Exchange, begin_exchange
from ctxwire.conversation.messages.items import ItemFormat, Items
from ctxwire.conversation.messages.reply import LiveAnswer, Reply, answering, replying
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
from ctxwire.conversation.prompts import entities_and_marks, snapshots, summaries
from ctxwire.conversation.prompts.builder import build_prompt
from ctxwire.conversation.prompts.request import Request
from ctxwire.conversation.tenants import Tenant
from ctxwire.conversation.tools import artifact_tool, artifacts, history_tool, pending, result_parts, results
from ctxwire.counting import Encoding
from ctxwire.errors import ConversationNotFound, InvalidInput, NoContext, TurnLost
from ctxwire.formats.answers.objects import dump
from ctxwire.formats.given import Appendable
from ctxwire.formats.stored import Message
from ctxwire.formats.tool_calls import ToolCall
from ctxwire.model.entities import Entity
from ctxwire.model.fields import KEPT_OUT, PREFERENCE, PROFILE, SETTINGS, STATE, TITLE
from ctxwire.model.header import Document, Header, Retention, Settings, documents_by_id, to_settings
from ctxwire.model.identity import Address, Identity
from ctxwire.model.messages import ChatMessage, MessageLike, ResultStatus
from ctxwire.model.summary import Summary
from ctxwire.model.values import check_count, check_name, check_number
from ctxwire.propagation.context import current_context, current_turn, job_context
from ctxwire.propagation.token import address_of, token_within
from ctxwire.redaction.redactor import Redactor
from ctxwire.storage.backend import erased_error
from ctxwire.telemetry.tracing import Trace


class Conversation:
    """A handle on one conversation, made by `current_conversation()` or `store.conversation()`.

    Use `turn`, `reply` and `live_answer` with `async with`, `follow` with `async for`, and `as_current` with `with`.
    Await all other methods except `items` and `child`.

    It holds no data, so it is never stale. Any call that reaches the store can raise StoreUnavailable. Any write can
    also raise ConversationClosed, TurnLost or LimitExceeded, and ConversationNotFound if its token predates an erasure.
    """

    def __init__(self, tenant: Tenant, address: Address, *, actor_id: str | None, renew: bool) -> None:
        self._authorship = Authorship(address, actor_id, tenant.logs.service)
        self._log = Log(tenant.logs, address, renew, self._authorship.author)
        self._tenant = tenant
        self._prompts = tenant.prompts
        self._profiles = tenant.profiles

    @property
    def id(self) -> str:
        """The id that the client gave the conversation."""
        return self._log.address.conversation_id

    @property
    def redactor(self) -> Redactor | None:
        """The store's redactor, if it has one."""
        return self._log.scrubber.redactor

    def __repr__(self) -> str:
        return f"<Conversation {self.id}>"

    # Messages

    async def append(
        self,
        *messages: Appendable,
        key: str | None = None,
        expect_version: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        at: datetime | None = None,
        rewind_to: int | None = None,
    ) -> Appended:
        """Adds messages, all or none, and returns the last one's version and the tool calls that they make.

        Args:
            messages: Messages of Chat Completions or Anthropic, items of Responses, or a whole answer of any of them,
                as dicts or as an SDK's objects. A stored Message is copied with its metadata, its time and its author.
            key: An idempotency key. A second call with the same key and content writes nothing.
            expect_version: The version that the conversation must be at.
            metadata: JSON that is kept with each message, and never sent to the model.
            at: The messages' time, for an import.
            rewind_to: A version after which all messages are hidden first, to edit or to regenerate.

        Raises:
            InvalidInput: A message has the wrong form, or a part that cannot be understood.
            IdempotencyConflict: The key was used for other content.
            VersionConflict: The conversation is not at `expect_version`, or has not reached `rewind_to`.
        """
        return await writer.append(self._log, messages, key, expect_version, metadata, at, rewind_to)

    async def messages(
        self,
        *,
        last: int | None = None,
        first: int | None = None,
        after: int = 0,
        before: int | None = None,
        rewinds_up_to: int | None = None,
        attachments: bool = True,
    ) -> list[Message]:
        """Returns the visible messages, oldest first. A conversation that was never written has none.

        Args:
            last: Return only so many of the newest.
            first: Return only so many of the oldest.
            after: Return only those with a higher version.
            before: Return only those with a lower version.
            rewinds_up_to: Heed only the rewinds up to this version. With 0, no message is hidden.
            attachments: Whether to read the data of large attachments. If not, that is empty.
        """
        for name, value in [
            ("last", last),
            ("first", first),
            ("after", after),
            ("before", before),
            ("rewinds_up_to", rewinds_up_to),
        ]:
            if value is not None:
                check_count(name, value)
        if last is not None and first is not None:
            raise InvalidInput("Pass last or first, not both.")
        count = first if last is None else last
        which = {"after": after, "before": before, "count": count, "newest": last is not None}
        _, messages = await read_whole_messages(
            self._log, attachments=attachments, rewinds_up_to=rewinds_up_to, **which
        )
        return messages

    async def read(self, *, last: int | None = None, attachments: bool = True) -> tuple[Header | None, list[Message]]:
        """Returns the header and the messages as of one version, in one call to the store where it can.

        `last` and `attachments` are as for `messages`. The header is None until the first write.
        """
        if last is not None:
            check_count("last", last)
        page, messages = await read_whole_messages(
            self._log, attachments=attachments, count=last, newest=True, fields=None
        )
        has_first = last is None or len(messages) < last
        return (await to_header(self._log, page, messages if has_first else ()) if page else None), messages

    async def message_for(self, key: str) -> Message | None:
        """Returns the last message that was written with this idempotency key, also if a rewind hides it.

        It is None if the key is unused. The cost does not grow with the history.
        """
        check_name("key", key)
        return await message_with_key(self._log, key)

    async def redact(self, *messages: MessageLike) -> list[ChatMessage]:
        """Returns the messages as `append` would store them, so that they can be compared with stored ones."""
        return await self._log.scrubber.messages([dump("A message", message) for message in messages])

    def items(self, framework: str, *, format: ItemFormat = "chat") -> Items:
        """Returns the conversation as an agent framework keeps it: each message with the framework's own item.

        `framework` is the name under which a message's metadata holds the item. This makes no call to the store.
        With the format "responses", the framework's items are those of that API. They then need no message beside
        them, and what others wrote is read in that format.
        """
        check_name("framework", framework)
        if format not in get_args(ItemFormat):
            raise InvalidInput(f'format must be "chat" or "responses", not {format!r:.40}.')
        return Items(self._log, framework, format)

    def reply(
        self, *, key: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> AbstractAsyncContextManager[Reply]:
        """Returns a block that stores a streamed answer as `append` would store it whole. Give its `add()` each event.

        If the stream breaks off, what has arrived is stored with metadata["incomplete"]. Its words reach `follow()`,
        and `stop()` or a take-over ends the block.

        Args:
            key: An idempotency key. An incomplete answer leaves it free.
            metadata: JSON that is kept with the message.
        """
        if key is not None:
            check_name("key", key)
        given = writer.check_metadata(metadata) or {}
        # A middleware such as GZip holds back the response's start, which would have resumed it.
        resume_turn = claim_parked_turn(self._log.name)
        # Fixed now: a stream that breaks off may be stored from another task, where the turn is not current.
        return replying(self._log.written_by(self._log.author()), key, given, resume_turn)

    async def answers_to(self, message: Message | int) -> list[Message]:
        """Returns all the answers that a question has had, oldest first, also those that a regeneration has hidden.

        `message` is the question or one of its answers, or the version of either. A message that calls a tool is no
        answer. Raises InvalidInput if there is no such message.
        """
        return await versions.answers_to(self._log, message)

    # Live

    async def respond(
        self,
        question: Appendable,
        answer: Callable[[], Awaitable[object]],
        *,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        wait: float = 1,
        background: bool = False,
    ) -> Exchange:
        """Takes the turn, stores a question, and runs `answer` in a task of its own. Returns what happens as events.

        It returns at the answer's first word, or after ten seconds, and raises what `answer` raises until then.

        Args:
            question: The user's message, as for `append`.
            answer: An async function that stores the answer, with `reply()` or `append()`. A stop cancels it.
            key: The client's id for this question. A repeat gets the first answer, also while that is under way.
            metadata: JSON that is kept with the question.
            wait: The seconds to wait while someone else holds the turn.
            background: Whether the answer goes on when the caller stops reading its events.

        Raises:
            ConversationBusy: Someone else still holds the turn after `wait`.
            IdempotencyConflict: The key was used for another question.
            VersionConflict: The key's question never got an answer, and another has come since.
        """
        check_number("wait", wait)
        if key is not None:
            check_name("key", key)
        if not callable(answer) or inspect.isasyncgenfunction(answer):
            raise InvalidInput("answer must be an async function that stores the answer, with reply() or append().")
        asking = Asking(
            log=self._log,
            holder=self._authorship.holder,
            append_question=lambda: self.append(question, key=key, metadata=metadata),
            work=answer,
            key=key,
            wait=wait,
            in_background=bool(background),
        )
        return await begin_exchange(asking)

    def follow(self, *, after: str | int | None = None, until_idle: bool = False) -> AsyncGenerator[Event, None]:
        """Yields an event for each new message, and for the chunks of an answer under way, whichever process has it.

        Args:
            after: The `id` of the last event that the reader has, or the version of its last message. Without it,
                the events begin with the answer under way, from its start.
            until_idle: Whether to end with the turn and the answer that are under way. Otherwise it goes on until
                the store is closed.

        Raises:
            InvalidInput: `after` has the wrong form.
        """
        place = None if after is None else Place.parse(after)
        return follow(self._log, place, "idle" if until_idle else "never")

    async def stop(self) -> bool:
        """Ends the answer under way, in whichever process it runs. Returns whether a turn or an answer was under way.

        When it returns, what was said is stored, with metadata["incomplete"] and metadata["stopped"].
        """
        return await broadcast.stop(self._log, awaits_turn=True)

    async def is_busy(self) -> bool:
        """Returns whether anyone holds the turn, or is streaming an answer."""
        return await broadcast.is_busy(self._log)

    def live_answer(self, on_stop: Callable[[], object]) -> AbstractAsyncContextManager[LiveAnswer]:
        """Returns a block for an answer that you join and store yourself, and that can be followed and stopped.

        `on_stop` is called on the event loop when someone stops it. Store what was said at once then, since a
        take-over waits only two seconds for that. `reply()` does all of this for you.
        """
        return answering(self._log.written_by(self._log.author()), on_stop)

    # Children

    def child(self, name: str) -> "Conversation":
        """Returns a scratch conversation, such as a sub-agent's, with no I/O.

        It is not listed and not remembered, and it is erased and exported with this one. Its `id` is this one's, a "~"
        and the name. Raises InvalidInput unless the name has the form of a conversation id.
        """
        address = self._log.address.child(name)
        child = Conversation(self._tenant, address, actor_id=self._authorship.actor_id, renew=self._log.renew)
        child._authorship.first_credential = self._authorship.first_credential
        return child

    def as_current(self) -> AbstractContextManager[None]:
        """Returns a `with` block in which this child is the current conversation, also in the services that it calls.

        Raises NoContext unless the current context token is of the same family.
        """
        context = current_context()
        token = context and context.token
        if not (context and token) or address_of(token).root != self._log.address.root:
            raise NoContext("as_current() needs a context token that names this conversation, or one over it.")
        turn = current_turn(self._authorship.holder())
        return job_context(token_within(token, self.id), context.store, Trace.active() or context.trace, turn)

    # Prompts

    async def assemble(
        self,
        *,
        budget: int | Budget,
        query: str | None = None,
        system: str | Iterable[MessageLike] | None = None,
        tools: Iterable[Mapping[str, Any]] | None = None,
        documents: Iterable[Document] | None = None,
        profile: bool = False,
        memory: bool = False,
        policy: str | Policy | Plan | None = None,
        version: int | None = None,
        model: str | None = None,
        encoding: Encoding | None = None,
        pending: Iterable[Appendable] | None = None,
        without: Without | None = None,
    ) -> Prompt:
        """Returns a valid prompt that fits the budget.

        Args:
            budget: The most tokens for `prompt.messages`, or a Budget, which must also hold `tools` and its reserve.
            query: What to recall and keep. It defaults to the newest user message.
            system: The system prompt, as a text, a list of text blocks or a list of system messages.
            tools: The tools' definitions, which count against a Budget.
            documents: Documents for this prompt alone, beside those that are loaded.
            profile: Whether to add the loaded profile and the preferences.
            memory: Whether to recall from the user's other conversations in this tenant and app too.
            policy: A policy, a plan, or the name of one of the store's.
            version: Assemble the conversation as it was at this version.
            model: The model that it is counted and rendered for. It defaults to the pinned one.
            encoding: A tokenizer to count with instead.
            pending: Messages that follow the stored ones in this prompt alone, which then leaves no trace.
            without: What to keep out, since the model would refuse it.

        Raises:
            BudgetTooSmall: What must be kept does not fit. Its `needed` is a budget that would do.
            ConversationSuspended: The store is strict, and the conversation has been idle.
            VersionConflict: The conversation has not reached `version`.
        """
        if version is not None:
            check_count("version", version)
        asked = {
            "budget": budget,
            "query": query,
            "profile": bool(profile),
            "memory": bool(memory),
            "policy": policy,
            "without": without or NOTHING_WITHHELD,
        }
        request = Request.of(system, tools, documents, model=model, encoding=encoding, **asked)
        unstored = None if pending is None else await writer.pending_messages(self._log, list(pending))
        return await build_prompt(self._log, self._prompts, request, version, unstored)

    async def snapshots(self) -> list[Snapshot]:
        """Returns the snapshots of the prompts that are on record, oldest first."""
        return await snapshots.snapshots(self._log)

    async def replay(
        self,
        which: str | int | None = None,
        *,
        policy: str | Policy | Plan | None = None,
        budget: int | Budget | None = None,
        encoding: Encoding | None = None,
    ) -> Prompt | None:
        """Returns a recorded prompt as it was sent, or None if it is not on record.

        Args:
            which: A snapshot's id, a request's id or a version. It defaults to the last prompt.
            policy: Assemble that version again, with this policy.
            budget: Assemble that version again, with this budget.
            encoding: The tokenizer, if the prompt was counted with one of your own.

        Raises:
            ConversationNotFound: The conversation was never written, has expired or was erased.
        """
        return await snapshots.replay(self._log, self._prompts, which, policy, budget, encoding)

    async def summary(self) -> Summary | None:
        """Returns the newest summary, or None. `assemble` has summaries made as they are needed."""
        return await summaries.newest_summary(self._log, self._prompts)

    async def summarise(self) -> Summary | None:
        """Brings the summary up to the last few messages now, and returns it, or None if there is none."""
        return await summaries.summarise_now(self._log, self._prompts)

    async def mark(self, message: Message | int, *, pinned: bool | None = None, feedback: float | None = None) -> None:
        """Marks a message for recall.

        Args:
            message: A message, or its version.
            pinned: Whether it is recalled before all others.
            feedback: Above 0 for a good message, and -1 for a bad one.

        Raises:
            InvalidInput: There is no such message, or neither mark is given.
        """
        await entities_and_marks.mark(self._log, message, pinned, feedback)

    async def set_memory(self, included: bool) -> None:
        """Says whether the user's other conversations may recall this one's messages. At first they may."""
        if not isinstance(included, bool):
            raise InvalidInput(f"set_memory() takes True or False, not {type(included).__name__}.")
        await fields.update_field(self._log, KEPT_OUT, lambda _: None if included else True)

    # Turns

    def turn(self, *, wait: float = 0, take_over: bool = False) -> AbstractAsyncContextManager[None]:
        """Returns a block that holds the turn, so that no other request answers at the same time.

        Under a turn that this request has already, it joins that one. If the route goes on to return a streaming
        response, the turn lasts until that ends.

        Args:
            wait: The seconds to wait while someone else holds it.
            take_over: Whether to take it from them instead. That stops their answer, and refuses their later writes.

        Raises:
            ConversationBusy: Someone else still holds it after `wait`.
            TurnLost: The turn that this request would join has run out or was taken over.
            ConversationClosed: The conversation is closed.
        """
        return turn_for_block(Lease(self._log), self._authorship.holder(), wait, take_over)

    async def hold_turn(self, *, wait: float = 0, take_over: bool = False) -> None:
        """Holds the turn until this request's response ends.

        The arguments and errors are those of `turn()`. Outside a request, it raises NoContext.
        """
        await turn_for_request(Lease(self._log), self._authorship.holder(), wait, take_over)

    async def take_turn(self, *, wait: float = 0, take_over: bool = False) -> RemoteTurn:
        """Takes the turn for a caller in another process, who must renew it and release it.

        That caller sends its id as X-AI-Context-Turn, which ContextMiddleware reads for `renew_turn()` and
        `release_turn()`. A request that carries the current turn already gets that one, and must not release it.
        `wait`, `take_over` and the errors are those of `turn()`.
        """
        return await take_remote_turn(self._log, self._authorship.holder(), wait, take_over)

    async def renew_turn(self) -> RemoteTurn:
        """Extends the turn that this request carries. Raises TurnLost if it has none, or that one is over."""
        turn = await ask_for_remote_turn(self._log, self._authorship.holder(), "renew")
        if turn is None:
            raise TurnLost("The request carries no turn, or one that ran out or was taken over.")
        return turn

    async def release_turn(self) -> None:
        """Ends the turn that this request carries, if that is still the current one."""
        await ask_for_remote_turn(self._log, self._authorship.holder(), "release")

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
        """Answers a tool call. Of several results for one call, prompts have the last success, or else the last error.

        Args:
            call: A ToolCall, or its `ref`.
            result: Text, bytes or a JSON value.
            status: Whether the tool succeeded.
            duration: The seconds that the tool took.
            content_type: The result's media type, which helps to compress it.
            transient: Whether to store only a compressed text, and not the original.
            transient_budget: The tokens of that text.
            key: An idempotency key, as for `append`.
            metadata: JSON that is kept with the result.

        Raises:
            InvalidInput: The conversation has no such call, or the result has the wrong form.
        """
        details = result_parts.check_details(call, status, duration, content_type, transient, metadata)
        return await results.add_tool_result(self._log, self._prompts.shrinking, result, details, transient_budget, key)

    async def tool_calls(self) -> list[ToolCall]:
        """Returns all tool calls in order, each with its result if it has one."""
        return await pending.all_calls(self._log)

    async def wait_for_results(self, *calls: ToolCall | str, timeout: float) -> list[ToolCall]:
        """Waits until each of these calls has a result, and returns them. With none given, they are the newest turn's.

        After `timeout` seconds it returns them as they are, so some may have no result.
        """
        return await pending.wait_for_results(self._log, calls, timeout)

    async def artifact(self, artifact_id: str) -> str | bytes | None:
        """Returns a tool result's original, as bytes if it is binary. It is None if the id is unknown.

        Raises ConversationNotFound if the conversation has expired or was erased.
        """
        return await artifacts.fetch(self._log, artifact_id)

    async def search_artifact(self, artifact_id: str, query: str, *, budget: int = 1000) -> str | None:
        """Returns what a tool result's original has on the query, within `budget` tokens, or None for an unknown id.

        Raises ConversationNotFound if the conversation has expired or was erased.
        """
        return await artifacts.search(self._log, self._prompts.shrinking.advisers, artifact_id, query, budget)

    async def run_artifact_tool(self, arguments: str | Mapping[str, Any] | None, *, budget: int = 1000) -> str:
        """Runs a model's call of ARTIFACT_TOOL, and returns an answer of at most `budget` tokens.

        The model's mistakes are answered in words and not raised, so that it can try again.
        """
        return await artifact_tool.answer(self._log, self._prompts.shrinking.advisers, arguments, budget)

    async def run_history_tool(self, arguments: str | Mapping[str, Any] | None, *, budget: int = 1000) -> str:
        """Runs a model's call of HISTORY_TOOL, and returns an answer of at most `budget` tokens.

        It searches this conversation alone. The model's mistakes are answered in words, so that it can try again.
        """
        return await history_tool.answer(self._log, self._prompts, arguments, budget)

    # Header

    async def header(self) -> Header:
        """Returns the owner, times, counters and fields. Raises ConversationNotFound until the first write."""
        return await to_header(self._log, await self._log.existing_head(fields=None))

    async def version(self) -> int:
        """Returns the version of the newest entry, which is 0 until the first write."""
        page = await self._log.head()
        return page.head["version"] if page else 0

    async def set_title(self, title: str | None) -> None:
        """Gives it a title of up to 256 characters. With None, it is again the start of the first user message."""
        if title is not None:
            check_name("The title", title)
        await fields.update_field(self._log, TITLE, lambda _: title)

    async def add_labels(self, *labels: str) -> None:
        """Adds labels, such as "waiting for a human", by which `Store.conversations` can find it. It holds up to 16."""
        await fields.change_labels(self._log, labels, remove=False)

    async def remove_labels(self, *labels: str) -> None:
        """Removes those of these labels that it has."""
        await fields.change_labels(self._log, labels, remove=True)

    async def pin(self, settings: Settings) -> Settings:
        """Fixes the settings for the conversation's life, and returns those in force: the first that were pinned."""
        if not isinstance(settings, Settings):
            raise InvalidInput(f"pin() takes Settings(model=..., ...), not {type(settings).__name__}.")
        pinned = await fields.update_field(self._log, SETTINGS, lambda old: old or asdict(settings))
        return to_settings(pinned)

    async def state(self) -> dict[str, Any]:
        """Returns the shared state, which is empty until a field is set."""
        return fields.section(await self._log.head(fields=None), STATE)

    async def set_state(self, name: str, value: object, *, short_lived: bool = False) -> None:
        """Sets one field of the shared state to a JSON value, or deletes it with None.

        A `short_lived` value lapses when the conversation is next suspended.
        """
        await fields.set_field(self._log, fields.field_name(STATE, name), value, short_lived=short_lived)

    async def update_state(self, name: str, update: Callable[[Any], Any], *, default: object = None) -> Any:
        """Sets a field to `update(old value)`, and returns the new value. A field that is not set starts as `default`.

        `update` is called again if another writer comes between, so keep it free of side effects.
        After 30 seconds of such conflicts, this raises VersionConflict.
        """
        return await fields.update_field(
            self._log,
            fields.field_name(STATE, name),
            lambda old: update(deepcopy(default) if old is None else old),
        )

    async def add_entities(self, *entities: Entity) -> None:
        """Adds entities for prompts to offer to the model. Adding one again replaces its expiry."""
        await entities_and_marks.set_entities(self._log, entities, remove=False)

    async def remove_entities(self, *entities: Entity) -> None:
        """Removes entities, also those that the extractor found."""
        await entities_and_marks.set_entities(self._log, entities, remove=True)

    async def entities(self) -> list[Entity]:
        """Returns the entities that were added and have not ended, then the extracted ones, the latest first."""
        return await entities_and_marks.read_entities(self._log, self._prompts)

    async def set_preference(self, name: str, value: object) -> None:
        """Sets one of the user's preferences for this conversation, or deletes it with None."""
        await fields.set_field(self._log, fields.field_name(PREFERENCE, name), value)

    async def load_profile(self) -> dict[str, Any] | None:
        """Returns the owner's profile, from the cache or the store's loader, and copies it into the header.

        Raises InvalidConfig if the store has no `profile_loader`.
        """
        # Read first, so that a profile loaded before an erasure is not stored after it.
        before = await self._log.head()
        if await self._log.is_from_before_erasure(before):
            raise erased_error()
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
        """Unloads documents, and returns the ids of those that were loaded."""
        return await fields.set_documents(self._log, dict.fromkeys(document_ids))

    @retry_if_history_changed
    async def documents(self) -> list[Document]:
        """Returns the loaded documents, in order of id."""
        return await fields.read_documents(self._log, await self._log.head(fields=None))

    # Lifecycle

    async def close(self) -> None:
        """Ends the conversation for good. It can still be read, and any turn or write raises ConversationClosed.

        Raises ConversationNotFound if it was never written.
        """
        await lifecycle.close(self._log)

    async def set_retention(self, retention: Retention) -> None:
        """Sets the days to keep the conversation after its last write, or "forever". It overrides the store's rule.

        Each of its children gets the same.
        """
        await lifecycle.set_retention(self._log, retention)
        for address in await children_of(self._log.store, self._log.address):
            await lifecycle.set_retention(Log(self._log.store, address, True, Author), retention)

    async def erase(self) -> bool:
        """Removes it from every tier, with its children and its owner's cached profile. Returns whether it existed.

        From then on, a write under a context token that was minted before this call raises ConversationNotFound.
        """
        logs = self._log.store
        existed = await erase(logs, self._profiles, self._user(), self._log.address) > 0
        for address in await children_of(logs, self._log.address):
            existed |= await erase(logs, self._profiles, self._user(), address) > 0
        return existed

    def _user(self) -> Identity:
        return Identity(self._log.address.user_id, self._log.address.tenant_id)

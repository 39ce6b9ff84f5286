"""What one request writes to its conversation, and how that is taken back. A side call writes nothing."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ctxwire.assembly.prompt import NOTHING_WITHHELD, Budget, Prompt
from ctxwire.conversation.messages.reply import LiveAnswer
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.conversation.runtime.threads import is_large, run
from ctxwire.errors import BudgetTooSmall, CtxwireError, InvalidInput
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body
from ctxwire.formats.stored import Message
from ctxwire.model.header import Header, Settings
from ctxwire.proxy.chat.dialects.dialect import ModelRequest, Question
from ctxwire.proxy.chat.dialects.labels import COMPLETION, RESPONSE
from ctxwire.proxy.chat.dialects.response_ids import key_of
from ctxwire.proxy.chat.history.changes import Change, change_to, messages_until
from ctxwire.proxy.chat.history.metadata import OF_CHAT, REACH, SEED, is_of_chat, seed_of
from ctxwire.proxy.chat.history.reconciling import Reconciled, last_reach, reconcile, with_retry
from ctxwire.proxy.chat.history.steps import given_steps
from ctxwire.proxy.chat.history.threads import Thread
from ctxwire.proxy.chat.idempotency import IdempotencyKey
from ctxwire.proxy.chat.mask import Mask
from ctxwire.proxy.chat.remedies import Remedy
from ctxwire.proxy.config import Pinned

# The state's field for the leading system messages. The newest replace those before, so they are not in the history.
_INSTRUCTIONS = "ctxwire.instructions"
# The state's field for the remedy that each model has needed.
_REMEDIES = "ctxwire.remedies"
# A request with no history is compared with as many messages as it has, and so many more for half an answer's items.
_LOOK_BACK = 32
# Comparing more messages than this would hold up the event loop.
_MANY_MESSAGES = 500


class Turn:
    """One request's history. `reconcile` comes first. `name` is that of its answer."""

    def __init__(
        self, thread: Thread, question: Question, name: str, key: IdempotencyKey | None, alias_keys: list[bytes]
    ) -> None:
        self.conversation = thread.conversation
        self.question = question
        self.pinned: Settings | None = None
        # `reconcile` makes it anew, from the stored messages.
        self.mask = Mask(self.conversation.redactor, alias_keys, stored=[])
        # The version of the first message that the client asks now.
        self.asked_from = 1
        self._thread = thread
        self.name = name
        self._key = key
        self._alias_keys = alias_keys
        self._state: dict[str, Any] = {}
        self._metadata: dict[str, Any] = {}
        self._instructions: list[Body] = []
        self._has_replaced_instructions = False
        self.ends_with_result = False
        self._brings_results = False
        self._may_remember = False
        # The version of the first message that a failure takes back, while there is one.
        self._unanswered_from: int | None = None
        # A side call's history: a version of the conversation, and the messages after that.
        self._version: int | None = None
        self._pending: Sequence[Message | Body] | None = None
        self._live: LiveAnswer | None = None
        # Whether the client has the response's id before it has the answer.
        self.is_announced = False

    async def reconcile(self, settings: Pinned | None) -> None:
        """Makes the history end with the question's messages, and pins `settings` if none are."""
        question = self.question
        header, stored = await self._read()
        self.pinned = header.settings if header else None
        self._state = header.state if header else {}
        self._may_remember = (header.memory if header else not self._thread.is_nobodys) and not question.is_private
        self.mask = Mask(self.conversation.redactor, self._alias_keys, stored)
        self._instructions = await self.mask.hide(question.instructions)
        if not (self._instructions or question.is_whole or question.previous_id):
            self._instructions = self._state.get(_INSTRUCTIONS, [])

        stored, wanted = await self._wanted(stored, await self.mask.hide(question.messages))
        self._metadata = {**OF_CHAT, **self.mask.metadata, REACH: wanted.reach}
        await self._make(change_to(stored, wanted.messages), wanted, header)
        if self.pinned is None and settings is not None:
            self.pinned = Settings(**settings.given())
            if question.stores:
                self.pinned = await self.conversation.pin(self.pinned)

    async def assemble(self, request: ModelRequest, budget: Budget, remedy: Remedy, has_memory: bool) -> Prompt:
        """Raises BudgetTooSmall or InvalidInput if no prompt can serve this request."""
        prompt = await self.conversation.assemble(
            budget=budget,
            system=self._instructions,
            tools=request.definitions,
            model=request.model,
            memory=has_memory and self._may_remember,
            version=self._version,
            pending=self._pending,
            without=replace(remedy.before(self.asked_from), artifacts=not request.can_read_artifacts),
        )
        if self.ends_with_result and prompt.snapshot.decisions[-1].reason == "stray":
            # The prompt leaves it out, so the model would answer without it.
            raise InvalidInput("The last tool result answers no call of this conversation. Send the call with it.")
        snapshot = prompt.snapshot
        if not self._brings_results and snapshot.decisions and snapshot.decisions[-1].last in snapshot.compressed:
            # The model would answer another question than the client's.
            raise BudgetTooSmall(snapshot.budget, snapshot.demand)
        return prompt

    async def keep_instructions(self) -> None:
        """Stores the instructions, if they are new, for later requests that have none."""
        question = self.question
        is_new = self._instructions != self._state.get(_INSTRUCTIONS, [])
        if is_new and question.stores and question.may_repeat:
            await self.conversation.set_state(_INSTRUCTIONS, self._instructions or None)
            self._has_replaced_instructions = True

    def known_remedy(self, model: str) -> Remedy:
        stored = self._state.get(_REMEDIES, {}).get(model)
        return Remedy.of(stored) if stored else Remedy(NOTHING_WITHHELD)

    async def keep_remedy(self, model: str, remedy: Remedy) -> None:
        if self.question.stores:
            await self.conversation.set_state(_REMEDIES, self._state.get(_REMEDIES, {}) | {model: remedy.to_dict()})

    async def earlier_versions(self, prompt: Prompt) -> list[int]:
        """Returns the versions of the prompt's messages, up to what the client asks now."""
        stored_until = prompt.snapshot.version - len(self._pending or ())
        stored = await self.conversation.messages(
            before=stored_until + 1, rewinds_up_to=stored_until, attachments=False
        )
        versions = [*(message.version for message in stored), *range(stored_until + 1, self.asked_from)]
        decisions = {version: prompt.snapshot.decision(version) for version in versions if version < self.asked_from}
        return [version for version, decision in decisions.items() if decision and decision.kept]

    @asynccontextmanager
    async def answering(self, on_stop: Callable[[], object]) -> AsyncIterator[None]:
        """Within this block, the answer can be followed and stopped, unless it is a side call's."""
        if not self.question.stores:
            yield
            return
        async with self.conversation.live_answer(on_stop) as self._live:
            yield

    def say(self, words: str) -> None:
        if self._live:
            self._live.add(words)

    async def store_answer(self, answer: Answer, response: Body | None) -> None:
        """Appends the answer, also if the request is cancelled meanwhile. `response` is the rest of a response."""
        if not self.question.stores:
            return
        self._unanswered_from = None
        metadata = dict(answer.metadata)
        is_named = response is not None
        if metadata.get("stopped") and not (answer.bodies or is_named):
            return
        if self._key:
            # Half an answer leaves the key free for the retry, unless someone has ended it or has its id.
            is_named = not metadata.get("incomplete") or metadata.get("stopped") or self.is_announced
            metadata |= self._key.metadata(self.mask)
        if response is not None and is_named:
            metadata |= {RESPONSE: response, SEED: self.name}
        of_each = self._metadata | {COMPLETION: metadata.pop(COMPLETION)}

        async def append() -> None:
            hidden = Answer(answer.format, await self.mask.hide(answer.bodies), metadata)
            if not hidden.bodies:
                # A response with no output can be continued too. No prompt has an empty message.
                hidden = Answer("chat", [{"role": "assistant", "content": ""}], metadata)
            store = self._live.store if self._live else self.conversation.append
            await store(hidden, key=key_of(self.name) if is_named else None, metadata=of_each)

        await once_shielded(append)()

    async def take_back(self) -> None:
        """Hides what the model will never take, since it would spoil every later prompt."""
        first = self._unanswered_from
        self._unanswered_from = None
        if first is None:
            return
        if self._thread.is_new and not self.is_announced:
            # Nobody has its id, so nobody could delete it.
            await self.conversation.erase()
            return
        later = await self.conversation.messages(after=first - 1, attachments=False)
        await change_to(later, [message for message in later if not is_of_chat(message)]).apply(self.conversation)
        if self._has_replaced_instructions:
            await self.conversation.set_state(_INSTRUCTIONS, self._state.get(_INSTRUCTIONS))

    async def end(self) -> None:
        """In the Responses API, a request that got no answer leaves nothing behind, however it failed."""
        if not self.question.may_repeat and self._unanswered_from is not None:
            # The request's own failure is the one to report.
            with suppress(CtxwireError):
                await once_shielded(self.take_back)()

    async def _read(self) -> tuple[Header | None, list[Message]]:
        """Returns the header, and as many of the last messages as the question must be compared with."""
        question = self.question
        read = partial(self.conversation.read, attachments=False)
        has_answer = any(message.get("role") in ("assistant", None) for message in question.messages)
        if question.may_repeat and (has_answer or question.is_whole):
            return await read()
        header, stored = await read(last=len(question.messages) + _LOOK_BACK)
        # It may be the first message again.
        is_short = len(stored) < len(question.messages) + _LOOK_BACK
        if question.may_repeat and last_reach(stored) == "whole" and not is_short:
            return await read()
        return header, stored

    async def _wanted(self, stored: list[Message], given: list[Body]) -> tuple[list[Message], Reconciled]:
        """Returns the last stored messages, and what they are to become."""
        question = self.question
        is_slow = len(stored) + len(given) > _MANY_MESSAGES or is_large(given)
        steps = await run(partial(given_steps, given), in_thread=is_slow)
        self.ends_with_result = bool(steps) and steps[-1].pieces[-1].role == "tool"
        self._brings_results = any(piece.role == "tool" for step in steps[-1:] for piece in step.pieces)
        if question.may_repeat:
            return stored, await run(partial(reconcile, stored, steps, is_whole=question.is_whole), in_thread=is_slow)
        parent = self._thread.parent
        if parent is None:
            return stored, await run(lambda: with_retry(stored, steps), in_thread=is_slow)

        # Whatever the gateway stored after the parent is another branch.
        if all(message.id != parent.id for message in stored):
            stored = await self.conversation.messages(attachments=False)
        earlier = [message for message in stored if message.version <= parent.version]
        if not earlier or earlier[-1].id != parent.id:
            earlier = await messages_until(self.conversation, parent, attachments=False)
        seeds = set(map(seed_of, earlier))
        of_services = [message for message in stored if not is_of_chat(message) and seed_of(message) not in seeds]
        return stored, Reconciled([*earlier, *of_services, *given], len(given), "alone")

    async def _make(self, change: Change, wanted: Reconciled, header: Header | None) -> None:
        """Makes the change, or for a side call only pretends to, and notes where what is asked begins."""
        latest = header.version if header else 0
        if self.question.stores:
            end = await change.apply(self.conversation, self._metadata) or latest
        else:
            self._version = latest if change.rewind_to is None else change.rewind_to
            _, self._pending = await change.with_copies(self.conversation)
            end = self._version + len(change.messages)

        kept = len(wanted.messages) - len(change.messages)

        def version_at(index: int) -> int:
            message = wanted.messages[index] if index < kept else None
            return message.version if isinstance(message, Message) else end + 1 - (len(wanted.messages) - index)

        first = len(wanted.messages) - wanted.asked
        self.asked_from = version_at(first)
        # An earlier attempt, which failed in another way, may have stored the cause of a refusal.
        while self.question.may_repeat and first > 0 and _is_unanswered(wanted.messages[first - 1]):
            first -= 1
        if self.question.stores:
            self._unanswered_from = version_at(first)


def _is_unanswered(message: Message | Body) -> bool:
    return isinstance(message, Message) and is_of_chat(message) and message.role != "assistant"

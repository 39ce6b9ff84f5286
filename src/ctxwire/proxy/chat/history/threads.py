"""Chooses the conversation that a request goes on in, and takes its turn."""

from contextlib import suppress
from dataclasses import dataclass

from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.store import Store
from ctxwire.errors import ConversationBusy, InvalidInput
from ctxwire.formats.stored import Message
from ctxwire.model.identity import ID_PATTERN, Identity
from ctxwire.propagation.context import current_token
from ctxwire.proxy.chat.dialects.dialect import Question
from ctxwire.proxy.chat.dialects.response_ids import ResponseId, chain_id, is_chain
from ctxwire.proxy.chat.history.changes import copy_into, messages_until
from ctxwire.proxy.chat.history.responses import (
    StoredAnswer,
    answer_named,
    conversation_of,
    find_response,
    note_branch,
    open_conversation,
)
from ctxwire.proxy.errors import NotFound

# Whom a call is for that has no history, and may be a service's.
NOBODY = Identity("-")


@dataclass(frozen=True, slots=True)
class Thread:
    """Where a request's messages go."""

    conversation: Conversation
    # The last message of the response that the request continues.
    parent: Message | None = None
    # The conversation is a chain that begins with this request.
    is_new: bool = False
    # The answer that an earlier request with the same Idempotency-Key got.
    repeat: StoredAnswer | None = None
    # The request stores nothing, and continues nothing.
    is_nobodys: bool = False


class Threads:
    """Opens one request's thread. `name` is that of its answer, which `is_keyed` says that a repeat would have too."""

    def __init__(self, store: Store, question: Question, name: str, *, is_keyed: bool, wait: float) -> None:
        self._store = store
        self._question = question
        self._name = name
        self._is_keyed = is_keyed
        self._wait = wait

    async def open(self) -> Thread:
        question = self._question
        parent = await find_response(self._store, question.previous_id) if question.previous_id else None
        last = parent.last if parent else None
        named = await self._named_conversation()
        if not question.stores:
            known = named or (parent.conversation if parent else None)
            never_written = self._store.conversation(chain_id(self._name), user_id=NOBODY.user_id, renew=False)
            return Thread(known or never_written, last, is_nobodys=known is None)
        if named is None:
            return await self._in_a_chain(parent)
        # The key is looked up under the turn, so that a repeat waits for an answer that is still on its way.
        await named.hold_turn(wait=self._wait)
        return Thread(named, last, repeat=await self._repeat_in(named))

    async def places(self) -> list[Conversation]:
        """Returns the conversations that `open` may choose, and takes no turn."""
        named = await self._named_conversation()
        previous_id = self._question.previous_id
        parents = [conversation_of(self._store, ResponseId.parse(previous_id))] if previous_id else []
        return [named] if named else [self._own_chain(), *parents]

    async def _named_conversation(self) -> Conversation | None:
        token = current_token()
        named = self._question.conversation_id
        if token:
            if named not in (None, token.conversation_id):
                raise InvalidInput("conversation names another conversation than the request's headers do.")
            return open_conversation(self._store, token.conversation_id)
        if named is None:
            return None
        conversation = open_conversation(self._store, named) if ID_PATTERN.fullmatch(named) else None
        if conversation is None or not await conversation.version():
            raise NotFound(f"There is no conversation {named:.200}.")
        return conversation

    async def _in_a_chain(self, parent: StoredAnswer | None) -> Thread:
        own = self._own_chain()
        if self._is_keyed:
            await own.hold_turn(wait=self._wait)
            repeat = await self._repeat_in(own) or (parent and await self._repeat_in(parent.conversation))
            if repeat:
                return Thread(repeat.conversation, repeat=repeat)
        if parent and await self._can_go_on_after(parent):
            return Thread(parent.conversation, parent.last)

        if self._is_keyed and await own.version():
            # An attempt with this key has broken off.
            await own.append(rewind_to=0)
        if parent:
            await note_branch(parent.conversation, own)
            await copy_into(own, await messages_until(parent.conversation, parent.last, attachments=True))
        return Thread(own, is_new=True)

    async def _can_go_on_after(self, parent: StoredAnswer) -> bool:
        """If another branch is being answered or has replaced the parent, this one needs a conversation of its own."""
        conversation = parent.conversation
        if not is_chain(conversation.id):
            return False
        with suppress(ConversationBusy):
            await conversation.hold_turn()
            version = parent.last.version
            return bool(await conversation.messages(after=version - 1, before=version + 1, attachments=False))
        return False

    async def _repeat_in(self, conversation: Conversation) -> StoredAnswer | None:
        return await answer_named(conversation, self._name) if self._is_keyed else None

    def _own_chain(self) -> Conversation:
        return open_conversation(self._store, chain_id(self._name))

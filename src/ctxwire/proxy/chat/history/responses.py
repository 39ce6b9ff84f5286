"""Finds and deletes a caller's stored responses."""

from typing import NamedTuple

from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.store import Store
from ctxwire.errors import ConversationNotFound, InvalidInput
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.stored import Message
from ctxwire.model.identity import CHILD_MARK, Identity
from ctxwire.model.limits import WRITE_ID_LENGTH
from ctxwire.propagation.context import current_identity, current_token
from ctxwire.proxy.chat.dialects.labels import RESPONSE
from ctxwire.proxy.chat.dialects.response_ids import ResponseId, is_chain, key_of, no_response
from ctxwire.proxy.chat.history.metadata import seed_of
from ctxwire.proxy.errors import Forbidden

# The state's field for the names of the responses that were deleted.
_DELETED = "ctxwire.deleted"
# The one for the ids of the chains that began with a copy of its messages.
_BRANCHES = "ctxwire.branches"
# The one for the responses in the background that have no stored answer, by their names.
NOTES = "ctxwire.background"


def caller() -> Identity:
    """Returns the user whom the request is for."""
    identity = current_identity()
    if identity is None:
        raise Forbidden("A service has no conversations of its own. Send the user's context token.")
    return identity


def open_conversation(store: Store, conversation_id: str) -> Conversation:
    owner = caller()
    return store.conversation(
        conversation_id,
        user_id=owner.user_id,
        tenant_id=owner.tenant_id,
        app_id=owner.app_id,
        scenario_id=owner.scenario_id,
        actor_id=owner.actor_id,
    )


async def note_branch(conversation: Conversation, branch: Conversation) -> None:
    await conversation.update_state(_BRANCHES, lambda ids: [*ids, branch.id], default=[])
    if not (await conversation.header()).memory:
        await branch.set_memory(False)


async def erase_with_branches(store: Store, conversation: Conversation) -> bool:
    """Returns whether there was such a conversation. It goes last, so that a repeat after a failure finds the rest."""
    for branch in reversed(await _branches_of(store, conversation)):
        await branch.erase()
    return await conversation.erase()


async def keep_out_of_memory(store: Store, conversation: Conversation) -> None:
    for each in [conversation, *await _branches_of(store, conversation)]:
        await each.set_memory(False)


async def _branches_of(store: Store, conversation: Conversation) -> list[Conversation]:
    """Returns those that still exist, each after the one that it was copied from."""
    found = [conversation]
    for each in found:
        branches = [open_conversation(store, branch_id) for branch_id in (await each.state()).get(_BRANCHES, ())]
        found += [branch for branch in branches if await branch.version()]
    return found[1:]


class StoredAnswer(NamedTuple):
    """An answer that was stored under a key, by its last message. A rewind may have hidden it since."""

    conversation: Conversation
    last: Message

    @property
    def first_version(self) -> int:
        # An answer is a write of its own, and an entry's id ends in its index in that.
        return self.last.version - int(self.last.id[WRITE_ID_LENGTH:])

    async def read(self) -> Answer:
        last = self.last
        earlier = []
        if self.first_version < last.version:
            after = self.first_version - 1
            earlier = await self.conversation.messages(after=after, before=last.version, rewinds_up_to=0)
        return Answer(last.format, [message.body for message in (*earlier, last)], last.metadata)

    async def is_deleted(self) -> bool:
        if RESPONSE not in self.last.shared_metadata:
            return False
        return seed_of(self.last) in (await self.conversation.state()).get(_DELETED, ())

    async def delete(self, store: Store, *, wait: float) -> None:
        """Later responses need its words, so a chain is erased only with the last of its responses."""
        conversation = self.conversation
        await conversation.hold_turn(wait=wait)
        await keep_out_of_memory(store, conversation)
        deleted = await conversation.update_state(_DELETED, lambda names: [*names, seed_of(self.last)], default=[])
        if is_chain(conversation.id):
            messages = await conversation.messages(rewinds_up_to=0, attachments=False)
            names = {seed_of(message) for message in messages if RESPONSE in message.shared_metadata}
            if names.issubset(deleted):
                await conversation.erase()


async def answer_named(conversation: Conversation, name: str) -> StoredAnswer | None:
    last = await conversation.message_for(key_of(name))
    return None if last is None else StoredAnswer(conversation, last)


def conversation_of(store: Store, response_id: ResponseId) -> Conversation:
    """Returns where the caller would have the response. A context token opens only its own conversation."""
    token = current_token()
    if token and token.conversation_id != response_id.conversation_id:
        raise no_response(f"{response_id} in the conversation {token.conversation_id}")
    if CHILD_MARK in response_id.conversation_id and not token:
        raise no_response(response_id)
    return open_conversation(store, response_id.conversation_id)


async def find_response(store: Store, given: str) -> StoredAnswer:
    """Raises NotFound unless it is the caller's, and InvalidInput if it is in the background and has no answer."""
    response_id = ResponseId.parse(given)
    conversation = conversation_of(store, response_id)
    try:
        found = await answer_named(conversation, response_id.name)
    except ConversationNotFound:
        found = None
    if found is None and response_id.name in (await conversation.state()).get(NOTES, ()):
        raise InvalidInput(f"The response {given} has no answer: it is under way, or it has failed.")
    if found is None or RESPONSE not in found.last.shared_metadata or await found.is_deleted():
        raise no_response(given)
    return found

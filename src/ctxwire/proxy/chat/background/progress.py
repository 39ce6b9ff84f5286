"""How far a response in the background has come. Until its answer is stored, a note in the state stands for it."""

import asyncio
import time
from typing import NamedTuple

from ctxwire.conversation.conversation import Conversation
from ctxwire.formats.answers.answer import Answer
from ctxwire.formats.neutral import Body
from ctxwire.proxy.chat.dialects.labels import RESPONSE
from ctxwire.proxy.chat.dialects.response_ids import ResponseId, no_response
from ctxwire.proxy.chat.dialects.responses.writer import stored_response
from ctxwire.proxy.chat.history.responses import NOTES, answer_named

# The notes of responses that got no answer stay, and every turn reads the state. So only so many are kept.
_MOST_NOTES = 8
# A response whose end is due is looked at so often, for so many seconds.
_SECONDS_BETWEEN_LOOKS = 0.05
_LONGEST_ENDING = 5
LOST: Body = {"status": "failed", "error": {"code": "server_error", "message": "The gateway ended before the answer."}}


class Progress(NamedTuple):
    response: Body
    # The answer, once it is stored.
    answer: Answer | None = None
    # While it is under way, the version after which it will be stored.
    after: int | None = None


class Tracked:
    """One response of a conversation. Its writer holds the turn from `begin` until after `end`."""

    def __init__(self, conversation: Conversation, name: str) -> None:
        self.conversation = conversation
        self.id = ResponseId(name, conversation.id)

    async def begin(self, response: Body) -> None:
        note = {"response": response, "after": await self.conversation.version()}
        await self._set_note(note)

    async def end(self, ending: Body) -> None:
        """`ending` has the fields that say how it ended. They count only if no answer is stored."""
        note = await self._note()
        if note and not await answer_named(self.conversation, self.id.name):
            await self._set_note({"response": note["response"] | ending})
        else:
            await self.forget()

    async def forget(self) -> None:
        await self._set_note(None)

    async def exists(self) -> bool:
        return await self._note() is not None

    async def progress(self) -> Progress:
        """Raises NotFound if there is no such response."""
        # The reverse of the order in which the writer changes them, so that no step can be missed.
        is_busy = await self.conversation.is_busy()
        note = await self._note()
        has_moved_on = bool(note and "after" in note and await self._has_question_after(note["after"]))
        stored = await answer_named(self.conversation, self.id.name)
        if stored and RESPONSE in stored.last.shared_metadata and not await stored.is_deleted():
            answer = await stored.read()
            return Progress(stored_response(answer, str(self.id)), answer)
        if stored or note is None:
            raise no_response(self.id)
        response = note["response"] | {"id": str(self.id)}
        if "after" in note and (has_moved_on or not is_busy):
            return Progress(response | LOST)
        return Progress(response, after=note.get("after"))

    async def cancel(self) -> Progress:
        progress = await self.progress()
        if progress.after is None:
            return progress
        await self.conversation.stop()
        return await self.ended()

    async def ended(self) -> Progress:
        """Waits for a response whose end is due. One that takes longer has lost its process."""
        deadline = time.monotonic() + _LONGEST_ENDING
        while (progress := await self.progress()).after is not None:
            if time.monotonic() > deadline:
                return Progress(progress.response | LOST)
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return progress

    async def _has_question_after(self, version: int) -> bool:
        later = await self.conversation.messages(after=version, attachments=False)
        return any(message.role == "user" for message in later)

    async def _note(self) -> Body | None:
        note: Body | None = (await self.conversation.state()).get(NOTES, {}).get(self.id.name)
        return note

    async def _set_note(self, note: Body | None) -> None:
        def change(notes: Body) -> Body | None:
            others = [(name, other) for name, other in notes.items() if name != self.id.name]
            others.sort(key=lambda pair: pair[1]["response"]["created_at"])
            return dict([*others, (self.id.name, note)][-_MOST_NOTES:] if note else others) or None

        await self.conversation.update_state(NOTES, change, default={})

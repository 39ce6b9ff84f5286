"""What one chat request writes to its conversation."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from opentelemetry.trace import Span

from ctxwire.conversation.conversation import Conversation
from ctxwire.conversation.log import fields
from ctxwire.conversation.log.reader import read_messages, read_tail
from ctxwire.conversation.runtime.shield import once_shielded
from ctxwire.model.fields import SETTINGS, STATE
from ctxwire.model.header import Settings
from ctxwire.model.messages import ChatMessage, Message
from ctxwire.proxy.chat.history import OF_CHAT, find_news, is_of_chat, may_repeat_history
from ctxwire.proxy.chat.model_span import describe_answer
from ctxwire.proxy.chat.question import Question, filled
from ctxwire.proxy.chat.repeats import Key
from ctxwire.proxy.config import Model

# The state's field for the leading system messages. The newest replace those before, so they are not messages.
_INSTRUCTIONS = "ctxwire.instructions"


class Turn:
    def __init__(self, conversation: Conversation, question: Question, key: Key | None) -> None:
        self.question = question
        self._conversation, self._key = conversation, key
        self._before: int | None = None
        self._has_new_instructions = False
        self.model_call: Span | None = None

    async def read(self) -> Sequence[Message]:
        """No more than the request can be compared with."""
        given = self.question.messages
        count = None if self._key or may_repeat_history(given) else len(given) + 1
        wanted = [SETTINGS, STATE + _INSTRUCTIONS]
        page, stored = await read_messages(self._conversation._log, count=count, newest=True, fields=wanted)
        self._pinned, self._instructions = (page and fields.value_of(page, name) for name in wanted)
        return stored

    async def ask(self, stored: Sequence[Message], model: Model) -> bytes:
        """Stores what is new, and returns the request for the model."""
        conversation, question = self._conversation, self.question
        # As they would be stored, or a redacted message would never be known again.
        scrubber = conversation._log.scrubber
        known, rewind_to = find_news(stored, await scrubber.messages(question.messages))
        if (new := question.messages[known:]) or rewind_to is not None:
            done = await conversation.append(*new, metadata=OF_CHAT, rewind_to=rewind_to)
            self._before = done.version - len(new) if new else None
        if self._pinned is None and model.settings:
            self._pinned = asdict(await conversation.pin(Settings(**model.settings.given())))
        instructions = question.instructions or self._instructions or []
        request = await question.for_model(conversation, instructions, self._pinned or {}, model)
        if question.instructions and await scrubber.value(question.instructions) != self._instructions:
            await conversation.set_state(_INSTRUCTIONS, question.instructions)
            self._has_new_instructions = True
        return request

    def options(self) -> dict[str, Any]:
        """Those that the model is asked with."""
        return filled(self.question.options, self._pinned or {})

    async def take_back(self) -> None:
        """Hides what the model will never take, since it would spoil every later prompt."""
        conversation, before = self._conversation, self._before
        # The cause may have been stored by an earlier attempt, which failed in another way.
        if unanswered := await read_tail(conversation._log, _stays, before=None if before is None else before + 1):
            before = unanswered[0].version - 1
        if before is not None:
            await conversation.append(rewind_to=before)
        if self._has_new_instructions:
            await conversation.set_state(_INSTRUCTIONS, self._instructions)

    async def record(self, answer: ChatMessage, learned: dict[str, Any]) -> None:
        key = self._key.metadata() if self._key and not learned.get("incomplete") else {}

        async def store() -> None:
            await self._conversation.append(answer, metadata={**OF_CHAT, **learned, **key})

        await once_shielded(store)()
        if self.model_call:
            await describe_answer(self.model_call, self._conversation._log, answer, learned)


def _stays(message: Message) -> bool:
    return message.role == "assistant" or not is_of_chat(message)

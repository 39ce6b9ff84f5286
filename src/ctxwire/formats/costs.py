"""What a message costs in a prompt. That is the most that any of the three formats would send of it."""

import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Any

from ctxwire.counting import MESSAGE_OVERHEAD, Encoding, TokenCounter, as_text
from ctxwire.formats.chat import renderer as chat
from ctxwire.formats.neutral import Apart, Attachment, NeutralMessage, Working
from ctxwire.formats.prices import price, price_list
from ctxwire.formats.target import family_of

# Each further field or part of a message is taken to need one token to set it apart.
_SEPARATOR = 1
# A provider charges for what sealed data hides: text at four characters a token, and a third more as base64.
_SEALED_CHARACTERS_PER_TOKEN = 5
_SEALED = re.compile(r"[A-Za-z0-9+/=_-]{200,}")


class MessageCounter(TokenCounter):
    """Counts messages as well as texts, as they are sent to `model`.

    Attributes:
        message_key: A value that is equal for counters that count messages alike.
    """

    def __init__(self, model: str | None = None, encoding: Encoding | None = None) -> None:
        super().__init__(model, encoding)
        self.model = model
        self.family = family_of(model)
        self.message_key: tuple[object, Hashable, Hashable] = (self.key, self.family, price_list(model))

    def message(self, message: NeutralMessage) -> int:
        return MESSAGE_OVERHEAD + self.text(message.text) if message.is_simple else self.messages([message])[0]

    def messages(self, messages: Iterable[NeutralMessage]) -> list[int]:
        """Returns what each message costs. Where providers differ, this errs on the high side."""
        costs = [self._texts_and_fixed_cost(message) for message in messages]
        # All texts are counted in one batch, and each message then takes as many counts as it has texts.
        counts = iter(self.texts([text for texts, _ in costs for text in texts]))
        return [fixed + sum(islice(counts, len(texts))) for texts, fixed in costs]

    def attachment(self, attachment: Attachment) -> int:
        return price(attachment.kind, attachment.measure, attachment.detail, self.model)

    def _texts_and_fixed_cost(self, message: NeutralMessage) -> tuple[list[str], int]:
        """Returns the message's texts that have to be counted, and the tokens that it costs besides."""
        if message.is_plain and message.role != "tool" and not message.name:
            return [message.text], MESSAGE_OVERHEAD
        texts = []
        fixed = MESSAGE_OVERHEAD + sum(map(self.attachment, message.attachments))
        fixed += sum(self._working(working) for working in message.workings)
        unworked = message.with_parts(part for part in message.parts if not isinstance(part, Working))
        for field, value in chat.render_message(unworked, self.family, None).items():
            if field == "role" or not value:
                continue
            if field != "content":
                texts.append(as_text(chat.without_seals(value) if field == "tool_calls" else value))
                fixed += _SEPARATOR
            elif isinstance(value, str):
                texts.append(value)
            else:
                texts += [part["text"] for part in value]
                fixed += _SEPARATOR * len(value)
        if message.attachments:
            # Its texts then go as parts, each by itself.
            fixed += _SEPARATOR * len(message.parts)
        return texts, fixed

    def _working(self, working: Working) -> int:
        texts = []
        hidden = 0
        for value in _leaves(working.native.body):
            if isinstance(value, Apart):
                is_image = value.measure.media_type.startswith("image/")
                size = value.measure.size // _SEALED_CHARACTERS_PER_TOKEN
                hidden += price("image", value.measure, None, self.model) if is_image else size
            elif working.is_sealed and _SEALED.fullmatch(value):
                hidden += len(value) // _SEALED_CHARACTERS_PER_TOKEN
            else:
                texts.append(value)
        shown = sum(self.texts(texts)) + _SEPARATOR * len(texts)
        # The text of sealed reasoning is a copy or a summary of what its seal hides.
        return max(shown, hidden) if working.is_reasoning else shown + hidden


def _leaves(value: Any) -> Iterator[str | Apart]:
    if isinstance(value, str | Apart):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)

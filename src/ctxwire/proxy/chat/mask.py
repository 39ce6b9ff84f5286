"""Hides a request's personal data behind aliases, which only that request can turn back into values."""

from collections.abc import Sequence

from ctxwire.conversation.runtime.threads import is_large, run
from ctxwire.formats.stored import Message
from ctxwire.model.messages import ChatMessage
from ctxwire.redaction.aliases import Aliases, keyed_digest
from ctxwire.redaction.redactor import Redactor
from ctxwire.redaction.structures import redact_message

# The field of a message's metadata that says which key its aliases were made with.
_KEY_ID = "ctxwire.aliases"
# About 112 bits, which no two keys or requests share by chance.
_DIGEST_LETTERS = 24


class Mask:
    """One request's aliases. With no redactor, it changes nothing and needs no keys.

    Of the conversation's `keys` it takes the one that the `stored` messages last used, or else the first.
    """

    def __init__(self, redactor: Redactor | None, keys: Sequence[bytes], stored: Sequence[Message]) -> None:
        self._key = b""
        self._aliases: Aliases | None = None
        # What each message is to be stored with.
        self.metadata: dict[str, str] = {}
        if redactor is None:
            return
        keys_by_id = {keyed_digest(key, "", _DIGEST_LETTERS): key for key in keys}
        used_ids = (str(message.shared_metadata.get(_KEY_ID)) for message in reversed(stored))
        first_id = next(iter(keys_by_id))
        key_id = next((used for used in used_ids if used in keys_by_id), first_id)
        self._key = keys_by_id[key_id]
        self._aliases = Aliases(redactor, self._key)
        self.metadata = {_KEY_ID: key_id}
        for message in stored:
            self._aliases.expect(repr(message.shared_body))

    @property
    def aliases(self) -> Aliases | None:
        """The aliases to restore in an answer, or None if the request has no personal data."""
        return self._aliases if self._aliases and self._aliases.has_values else None

    async def hide(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        """Returns the messages as they are to be stored, and remembers the values that it took out."""
        aliases = self._aliases
        if aliases is None:
            return messages
        return await run(lambda: [redact_message(aliases, one) for one in messages], in_thread=is_large(messages))

    def has_key_of(self, message: Message) -> bool:
        """Returns whether the message was stored under this mask's key, or like it under none."""
        return message.shared_metadata.get(_KEY_ID) == self.metadata.get(_KEY_ID)

    def hide_digest(self, digest: str) -> str:
        """Returns a digest of personal data in a form against which nobody can test a guess."""
        return digest if self._aliases is None else keyed_digest(self._key, digest, _DIGEST_LETTERS)

"""The ids of responses, and of the conversations that only a chain of responses makes.

A response's id names its conversation and the key of its write. It is looked up among the caller's own conversations,
so it is nothing to anyone else.
"""

import re
import secrets
from typing import NamedTuple, Self

from ctxwire.model.identity import ID_WITH_CHILDREN
from ctxwire.proxy.errors import NotFound
from ctxwire.redaction.aliases import keyed_digest

# About 112 bits. They are letters, since a redactor could take digits for a phone number.
_NAME_LETTERS = 24
_RESPONSE_ID = re.compile(rf"resp_([a-z]{{{_NAME_LETTERS}}})_({ID_WITH_CHILDREN.pattern})")
_CHAIN_ID = re.compile(rf"chain_[a-z]{{{_NAME_LETTERS}}}")
# A service may store its own messages under the very Idempotency-Key that it then sends to the gateway.
_KEY_PREFIX = "ctxwire.chat:"


def name_for(text: str) -> str:
    return keyed_digest(b"", text, _NAME_LETTERS)


def new_name() -> str:
    return name_for(secrets.token_hex())


def key_of(name: str) -> str:
    """Returns the `key` that the answer with this name is appended with."""
    return _KEY_PREFIX + name


def chain_id(name: str) -> str:
    """Returns the id of the conversation that the answer with this name begins."""
    return f"chain_{name}"


def is_chain(conversation_id: str) -> bool:
    return _CHAIN_ID.fullmatch(conversation_id) is not None


class ResponseId(NamedTuple):
    name: str
    conversation_id: str

    @classmethod
    def parse(cls, given: str) -> Self:
        match = _RESPONSE_ID.fullmatch(given)
        if match is None:
            raise no_response(given)
        return cls(match[1], match[2])

    def __str__(self) -> str:
        return f"resp_{self.name}_{self.conversation_id}"


def no_response(given: object) -> NotFound:
    return NotFound(f"There is no response {given!s:.200}.")

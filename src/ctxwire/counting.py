"""Counts the tokens in text, with no download."""

import json
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

# A provider wraps each message in this many tokens, its role among them, and begins the reply with a few more.
MESSAGE_OVERHEAD = 4
REPLY_PRIMING = 3

# tiktoken panics on a very long run of one character, so it is given this many characters at a time.
_SLICE = 50_000
# A batch costs toktok about 30 µs to begin. Its truncate() also gives a text's count, and has no such cost.
_BATCH_FROM = 32


class Encoding(Protocol):
    """A tokeniser to count with. This is the part of `tiktoken.Encoding` that ctxwire uses."""

    def encode_ordinary(self, text: str) -> list[int]:
        """Returns the text's tokens, reading any special token in it as plain text."""


class TokenCounter:
    """Counts tokens as a model does.

    Args:
        model: The model whose vocabulary to use. An unknown model, or none, counts as o200k.
        encoding: A tokeniser to count with instead.

    Attributes:
        is_o200k: Whether it counts in o200k, which is the count that stored messages have already.
        key: A value that is equal for counters that count alike.
    """

    def __init__(self, model: str | None = None, encoding: Encoding | None = None) -> None:
        self._encoding = encoding
        self._vocabulary = "cl100k_base" if model and _uses_cl100k(model) else "o200k_base"
        self.is_o200k = encoding is None and self._vocabulary == "o200k_base"
        self.key: object = self._vocabulary if encoding is None else encoding

    def text(self, text: str) -> int:
        """Returns the number of tokens in the text."""
        if self._encoding:
            return self.texts([text])[0]
        import toktok

        return toktok.truncate(text, sys.maxsize, self._vocabulary)[1]

    def texts(self, texts: Sequence[str]) -> list[int]:
        """Returns the number of tokens in each text."""
        encoding = self._encoding
        if encoding:
            return [
                sum(len(encoding.encode_ordinary(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))
                for text in texts
            ]
        if len(texts) < _BATCH_FROM:
            return list(map(self.text, texts))
        import toktok

        # Starting threads costs more than counting a prompt does.
        return toktok.batch_count(texts, self._vocabulary, threads=1)

    def tools(self, definitions: Sequence[Mapping[str, Any]]) -> int:
        """Estimates what tool definitions cost by their JSON, since providers do not say how they lay them out."""
        return self.text(as_text(definitions)) if definitions else 0


def as_text(value: object) -> str:
    """Returns a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@lru_cache(maxsize=256)
def _uses_cl100k(model: str) -> bool:
    from tiktoken.model import encoding_name_for_model

    try:
        return encoding_name_for_model(model) == "cl100k_base"
    except KeyError:
        return False

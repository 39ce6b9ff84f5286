"""Counts the tokens in text and in messages, with no download."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol

# A provider wraps each message in this many tokens, its role among them, and begins the reply with a few more.
MESSAGE_OVERHEAD = 4
REPLY_PRIMING = 3
# Each further field or part of a message is taken to need one token to set it apart.
_SEPARATOR = 1

# OpenAI charges for an image by a base price, and at high detail also for each of up to eight tiles.
LOW_DETAIL_IMAGE = 85
_TILE = 170
_MOST_TILES = 8
LARGEST_IMAGE = LOW_DETAIL_IMAGE + _MOST_TILES * _TILE

# Providers price audio by its length and files by their pages. Neither is read here, so these are rough.
_BASE64_PER_TOKEN = {"input_audio": 100, "file": 16}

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
        return self.texts([text])[0]

    def texts(self, texts: Sequence[str]) -> list[int]:
        """Returns the number of tokens in each text."""
        encoding = self._encoding
        if encoding:
            return [
                sum(len(encoding.encode_ordinary(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))
                for text in texts
            ]
        import toktok

        if len(texts) < _BATCH_FROM:
            return [toktok.truncate(text, sys.maxsize, self._vocabulary)[1] for text in texts]
        # Starting threads costs more than counting a prompt does.
        return toktok.batch_count(texts, self._vocabulary, threads=1)

    def message(self, message: Mapping[str, Any]) -> int:
        """Returns what the message costs in a prompt."""
        return self.messages([message])[0]

    def messages(self, messages: Iterable[Mapping[str, Any]]) -> list[int]:
        """Returns what each message costs in a prompt. Where providers differ, this errs on the high side."""
        parts = [_texts_and_fixed_cost(message) for message in messages]
        # All texts are counted in one batch, and each message then takes as many counts as it has texts.
        counts = iter(self.texts([text for texts, _ in parts for text in texts]))
        return [fixed + sum(islice(counts, len(texts))) for texts, fixed in parts]

    def tools(self, definitions: Sequence[Mapping[str, Any]]) -> int:
        """Estimates what tool definitions cost by their JSON, since providers do not say how they lay them out."""
        return self.text(as_text(definitions)) if definitions else 0


def as_text(value: object) -> str:
    """Returns a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _texts_and_fixed_cost(message: Mapping[str, Any]) -> tuple[list[str], int]:
    """Returns the message's texts that have to be counted, and the tokens that it costs besides."""
    texts = []
    fixed = MESSAGE_OVERHEAD
    for name, value in message.items():
        if name == "role" or not value:
            continue
        if name != "content":
            texts.append(as_text(value))
            fixed += _SEPARATOR
        elif isinstance(value, str):
            texts.append(value)
        else:
            for part in value:
                if part["type"] == "image_url" or part["type"] in _BASE64_PER_TOKEN:
                    fixed += _attachment_cost(part["type"], part.get(part["type"]))
                else:
                    texts.append(part["text"] if part["type"] == "text" else as_text(part))
                    fixed += _SEPARATOR
    return texts, fixed


def _attachment_cost(kind: str, attachment: object) -> int:
    if kind == "image_url":
        is_low = isinstance(attachment, dict) and attachment.get("detail") == "low"
        return LOW_DETAIL_IMAGE if is_low else LARGEST_IMAGE
    return max(LARGEST_IMAGE, len(as_text(attachment)) // _BASE64_PER_TOKEN[kind])


def _uses_cl100k(model: str) -> bool:
    from tiktoken.model import encoding_name_for_model

    try:
        return encoding_name_for_model(model) == "cl100k_base"
    except KeyError:
        return False

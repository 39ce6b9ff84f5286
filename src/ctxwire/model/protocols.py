"""What ctxwire can ask of a model. `ctxwire.integrations` has implementations."""

from collections.abc import Mapping, Sequence
from typing import Protocol


class FieldRanker(Protocol):
    """A field ranker tells compression which fields of a tool's records to keep longest."""

    async def rank_fields(self, fields: Mapping[str, str], /, *, tool: str) -> Sequence[str]:
        """Returns the names of the tool's fields, the most important first. `fields` has an example of each."""


class Summariser(Protocol):
    """A summariser shortens long texts, and the middle of a conversation.

    For structured summaries of a conversation, it may also have an async method
    `summarise_conversation(text, *, previous, budget)` that returns a dict, as OpenAIModel has.
    """

    async def summarise(self, text: str, /, *, budget: int, focus: str) -> str:
        """Returns the text in about `budget` tokens. `focus` is what its reader wants to know, and may be empty."""


class Embedder(Protocol):
    """An embedder lets recall, compression and search match texts by their meaning."""

    async def embed(self, texts: Sequence[str], /) -> Sequence[Sequence[float]]:
        """Returns one vector for each text, in order. Vectors are compared by their cosine."""

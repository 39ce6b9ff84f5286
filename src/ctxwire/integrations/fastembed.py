"""An embedder that runs a small model in this process, on the CPU."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from ctxwire.errors import InvalidConfig

__all__ = ["FastEmbedder"]

# A thread cannot be cancelled, so a timeout takes effect between batches.
_TEXTS_PER_BATCH = 16


class FastEmbedder:
    """An Embedder on one of fastembed's models. Making one loads the model, and downloads it if it is not cached.

    `model` is its name in fastembed, and `options` go to fastembed's `TextEmbedding`.
    Raises InvalidConfig if the extra embeddings is missing, or if the model cannot be loaded.
    """

    def __init__(
        self, model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", **options: Any
    ) -> None:
        # onnxruntime reads this as it is imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            from fastembed import TextEmbedding
        except ImportError as error:
            raise InvalidConfig(
                'FastEmbedder needs fastembed. In ctxwire\'s folder, run pip install ".[embeddings]"'
            ) from error
        try:
            self._model = TextEmbedding(model, **options)
        except ValueError as error:
            raise InvalidConfig(f"fastembed cannot load {model}: {error}") from error

    async def embed(self, texts: Sequence[str], /) -> list[list[float]]:
        """Returns one vector for each text, in order. The model runs in a thread, off the event loop."""
        vectors: list[list[float]] = []
        for start in range(0, len(texts), _TEXTS_PER_BATCH):
            vectors += await asyncio.to_thread(self._embed, texts[start : start + _TEXTS_PER_BATCH])
        return vectors

    def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        return [vector.tolist() for vector in self._model.embed(texts)]

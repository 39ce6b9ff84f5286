"""Gets vectors of length 1 from an embedder, and tells one embedder from another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctxwire.conversation.shrink.vectors import check_vectors
from ctxwire.errors import InvalidConfig
from ctxwire.model.protocols import Embedder

Vector = NDArray[np.float32]

# Vectors are stored as little-endian 32-bit floats.
STORED_DTYPE = np.dtype("<f4")
# This is part of the stored format: with another text, every embedder would be a new one.
_PROBE = "Where is my order 4711, and can I still return it? 我的订单在哪里？ ¿Dónde está mi pedido?"
# One model's answers differ a little between machines and calls. This distance is a cosine of 0.998.
_SAME_WITHIN_DISTANCE = 0.063
# These are within the input limits of hosted models, in any script.
_CHARACTERS = 2000
_TEXTS_PER_CALL = 64


class CheckedEmbedder:
    """Wraps an embedder, and raises InvalidConfig if its answers are not usable vectors of one size."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._probe: Vector | None = None

    async def probe(self) -> bytes:
        """Returns the model's vector for a fixed text, by which it is recognised.

        A name would not do: it could be wrong, or stay while the model behind it changes.
        """
        if self._probe is None:
            [self._probe] = await self._embed_batch([_PROBE])
        return to_stored(self._probe)

    def is_same(self, probe: bytes) -> bool:
        """Tells whether a stored probe is of this model. `probe()` must have been called."""
        assert self._probe is not None
        other = np.frombuffer(probe, STORED_DTYPE)
        if other.shape != self._probe.shape:
            return False
        return bool(np.linalg.norm(other - self._probe) <= _SAME_WITHIN_DISTANCE)

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        """Returns a vector for the start of each text. Its length is 1, unless the model gave only zeros."""
        vectors: list[Vector] = []
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            batch = texts[start : start + _TEXTS_PER_CALL]
            vectors += await self._embed_batch([text[:_CHARACTERS] for text in batch])
        return vectors

    async def _embed_batch(self, texts: list[str]) -> list[Vector]:
        vectors = await self._embedder.embed(texts)
        # A stored question that the model makes nothing of must not stop all indexing.
        check_vectors(vectors, len(texts), allow_zero=True)
        if self._probe is not None and len(vectors[0]) != len(self._probe):
            raise InvalidConfig(f"The embedder's vectors had {len(self._probe)} numbers, and now {len(vectors[0])}.")
        matrix = np.array(vectors, np.float32)
        lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
        matrix /= np.where(lengths > 0, lengths, 1)
        return list(matrix)


def to_stored(vector: Vector) -> bytes:
    """Returns the vector as the database keeps it."""
    return vector.astype(STORED_DTYPE).tobytes()

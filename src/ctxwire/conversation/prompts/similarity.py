"""Embeds a conversation's messages, and finds those that are near a query in meaning."""

import asyncio
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ctxwire.assembly.timeline.timeline import History
from ctxwire.conversation.log.cache import Slot
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.prompts.timelines import Present
from ctxwire.errors import InvalidInput
from ctxwire.model.messages import text_of
from ctxwire.model.protocols import Embedder

_NEWEST, _NEAREST, _BATCH, _READ = 5000, 200, 64, 1000

Vector = NDArray[np.float32]

# By the ids of their messages.
_VECTORS = Slot[dict[str, Vector]]()


async def similarity(log: Log, present: Present, embedder: Embedder, query: str) -> dict[int, float]:
    """By place, in standard deviations above the mean. Of the messages that are embedded in time."""
    history = present.history
    advisers = present.settings.shrinking.advisers
    vectors = present.view.get(_VECTORS)
    if vectors is None:
        vectors = {}
        log.cache.put(log.name, present.view, _VECTORS, vectors, 0)
    places = range(len(history.units))[-_NEWEST:]
    if missing := [place for place in places if history.units[place].opening.id not in vectors]:
        # It goes on after the wait, so that a long history is ready for a later prompt.
        work = partial(_embed_units, log, present, embedder, vectors, missing[::-1])
        await asyncio.wait(
            [present.settings.background.start(("vectors", log.name), "Embedding", work)], timeout=advisers.timeout
        )
    known = [place for place in places if history.units[place].opening.id in vectors]
    text = await log.scrubber.value(query[-_READ:])
    if len(known) < 3 or (asked := await advisers.ask("embedder", partial(_embed, embedder, [text]))) is None:
        return {}
    cosines = np.array([vectors[history.units[place].opening.id] for place in known]) @ asked[0]
    deviations = (cosines - cosines.mean()) / (cosines.std() or 1)
    return {known[at]: float(deviations[at]) for at in np.argsort(-deviations)[:_NEAREST] if deviations[at] > 0}


async def _embed_units(
    log: Log, present: Present, embedder: Embedder, vectors: dict[str, Vector], places: list[int]
) -> None:
    history, view = present.history, present.view
    for start in range(0, len(places), _BATCH):
        batch = places[start : start + _BATCH]
        texts = [_text_of(history, place) for place in batch]
        if (
            found := await present.settings.shrinking.advisers.ask(
                "embedder", partial(_embed, embedder, texts), timeout=60
            )
        ) is None:
            return
        vectors.update(zip((history.units[place].opening.id for place in batch), found, strict=True))
        log.cache.put(log.name, view, _VECTORS, vectors, len(vectors) * (found[0].nbytes + 250))


def _text_of(history: History, place: int) -> str:
    return " ".join(text_of(item.body)[:_READ] for item in history.units[place].items)[:_READ]


async def _embed(embedder: Embedder, texts: Sequence[str]) -> list[Vector]:
    # Endpoints refuse an empty text.
    matrix = np.array(await embedder.embed([text.strip() or "." for text in texts]), dtype=np.float32)
    if matrix.ndim != 2 or len(matrix) != len(texts):
        raise InvalidInput(f"it did not return one vector for each of {len(texts)} texts")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise InvalidInput("it returned a vector that is zero or not finite")
    return list(matrix / lengths)

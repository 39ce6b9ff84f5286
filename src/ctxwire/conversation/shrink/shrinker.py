"""Compresses a conversation's texts, each once for a budget and a query."""

import logging
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from ctxwire.assembly.timeline.units import Item
from ctxwire.compression.compress import shrink
from ctxwire.compression.hints import NO_HINTS, Hints
from ctxwire.conversation.log.cache import Memo
from ctxwire.counting import TokenCounter
from ctxwire.errors import BudgetTooSmall
from ctxwire.model.compressors import Compressor, compressor_for
from ctxwire.model.messages import text_of
from ctxwire.model.tools import READ_ARTIFACT, artifact_query
from ctxwire.storage.naming import fingerprint
from ctxwire.telemetry import metrics
from ctxwire.telemetry.logs import with_traceback

logger = logging.getLogger("ctxwire")


@dataclass(frozen=True, slots=True, kw_only=True)
class Payload:
    """A text to compress. Within a conversation, `id` stands for the text."""

    id: str
    text: str = field(compare=False, repr=False)
    query: str
    content_type: str | None
    tool: str | None
    # What the note on an omission says of the original.
    origin: str


def origin_of(artifact_id: str | None, *, transient: bool = False) -> str:
    if transient:
        return "transient result, the rest cannot be fetched"
    return f"the original is artifact {artifact_id}" if artifact_id else ""


def memo_key(*parts: object) -> str:
    """A digest, since a query can be long."""
    return fingerprint(repr(parts).encode())


class Shrinker:
    def __init__(self, compressors: Mapping[str, Compressor], memo: Memo, counter: TokenCounter) -> None:
        self.counter = counter
        self.hints: Mapping[Payload, Hints] = {}
        # Each tool result of which something was left out, and the budget that it had.
        self.cut: dict[Payload, int] = {}
        self.memo = memo
        self._compressors = compressors
        self._counted_as = counter.key if isinstance(counter.key, Hashable) else object()

    def shrink_item(self, item: Item, query: str, budget: int) -> str:
        return self.shrink(_payload_of(item, query), budget)

    def least_for_item(self, item: Item) -> int:
        return self.least(_payload_of(item, ""))

    def shrink_text(self, text: str, query: str, budget: int) -> str:
        payload = Payload(
            id=fingerprint(text.encode()), text=text, query=query, content_type=None, tool=None, origin=""
        )
        return self.shrink(payload, budget)

    def remembered(self, key: Hashable, work: Callable[[], str]) -> str:
        text: str | None = self.memo.get(key := (key, self._counted_as))
        metrics.CACHE_LOOKUPS.count("compression", "miss" if text is None else "hit")
        if text is None:
            self.memo.put(key, text := work(), sys.getsizeof(text))
        return text

    def shrink(self, payload: Payload, budget: int) -> str:
        hints = self.hints.get(payload, NO_HINTS)
        # By identity, since two plans may have other compressors for one tool.
        custom = id(compressor_for(self._compressors, payload.tool, payload.content_type))
        key = memo_key("form", payload, budget, hints, custom)
        text = self.remembered(key, lambda: self._with_help(payload, budget, hints))
        if payload.origin and payload.origin in text.rpartition("\n")[2]:
            self.cut[payload] = budget
        return text

    def least(self, payload: Payload) -> int:
        """The smallest budget that `shrink` can meet."""
        key = memo_key("least", payload.id, payload.content_type, payload.origin), self._counted_as
        least: int | None = self.memo.get(key)
        if least is None:
            least = 0
            try:
                self._shrink(payload, 0)
            except BudgetTooSmall as error:
                least = error.needed
            self.memo.put(key, least, 0)
        return least

    def _with_help(self, payload: Payload, budget: int, hints: Hints) -> str:
        custom = compressor_for(self._compressors, payload.tool, payload.content_type)
        try:
            return self._shrink(payload, budget, custom, hints)
        except Exception as error:
            if custom is None:
                raise
            # The result stays in the log, so its compressor's fault would fail every later prompt.
            if not isinstance(error, BudgetTooSmall):
                message = "The compressor for %s failed, so the built-in one is used. %s"
                logger.error(message, payload.tool or payload.content_type, with_traceback(error))
        return self._shrink(payload, budget, None, hints)

    def _shrink(self, payload: Payload, budget: int, custom: Compressor | None = None, hints: Hints = NO_HINTS) -> str:
        given = payload.text, budget, self.counter, payload.query, payload.content_type
        return shrink(*given, origin=payload.origin, custom=custom, hints=hints).text


def _payload_of(item: Item, query: str) -> Payload:
    source, call = item.source, item.call
    assert source is not None
    if call and call.name == READ_ARTIFACT:
        # What the model searched for may be nowhere in the user's words.
        query = artifact_query(call.arguments) or query
    return Payload(
        id=source.artifact_id or source.id,
        text=text_of(item.body),
        query=query,
        content_type=source.content_type,
        tool=call.name if call else None,
        origin=origin_of(source.artifact_id, transient=source.transient),
    )

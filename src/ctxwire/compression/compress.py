"""Compresses only as far as the budget demands: not at all, then by layout, then by leaving things out."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ctxwire.compression.hints import NO_HINTS, Hints, Outline
from ctxwire.compression.kinds import Payload, read, read_plain
from ctxwire.compression.media import binary_in, decode, describe_binary
from ctxwire.compression.page import Digest, Page, encodable
from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import TooDeep
from ctxwire.compression.text.excerpts import clip
from ctxwire.counting import Encoding, TokenCounter
from ctxwire.errors import BudgetTooSmall, InvalidInput, LimitExceeded
from ctxwire.model.compressors import Compressor, check_compressors, compressor_for
from ctxwire.model.values import check_count, check_text
from ctxwire.telemetry import metrics
from ctxwire.telemetry.spans import span

MAX_CHARACTERS = 32 * 2**20
# Of payloads within the strings of payloads. Deeper ones are read as text.
_MOST_NESTED = 2


@dataclass(frozen=True, slots=True)
class Compressed:
    text: str
    tokens: int
    original_tokens: int


def compress(
    text: str | bytes,
    *,
    budget: int,
    query: str = "",
    content_type: str | None = None,
    tool: str | None = None,
    compressors: Mapping[str, Compressor] | None = None,
    model: str | None = None,
    encoding: Encoding | None = None,
) -> Compressed:
    """The text within `budget` tokens, keeping what bears on `query`. What already fits comes back untouched.

    Raises BudgetTooSmall if there is no room even to say what was left out.
    """
    check_count("budget", budget)
    for name, value in (("query", query), ("content_type", content_type), ("tool", tool)):
        check_text(name, "" if value is None else value)
    custom = compressor_for(check_compressors(compressors or {}), tool, content_type)
    if isinstance(text, str | bytes) and len(text) > MAX_CHARACTERS:
        unit = "bytes" if isinstance(text, bytes) else "characters"
        raise LimitExceeded(f"The payload has {len(text):,} {unit}, and the limit is {MAX_CHARACTERS:,}.")
    counter = TokenCounter(model, encoding)
    if isinstance(text, bytes):
        if (decoded := decode(text, content_type)) is None:
            description = describe_binary(len(text), content_type)
            if (tokens := counter.text(description)) > budget:
                raise BudgetTooSmall(budget, tokens)
            return Compressed(description, tokens, tokens)
        text = decoded
    check_text("The text", text)
    return _Job(counter, Query(query or ""), refuses_depth=True).run(text, budget, content_type, custom)


def shrink(
    text: str,
    budget: int,
    counter: TokenCounter,
    query: str,
    content_type: str | None = None,
    *,
    origin: str = "",
    custom: Compressor | None = None,
    hints: Hints = NO_HINTS,
) -> Compressed:
    """For what is already stored, which must reach the prompt somehow: a payload nested too deeply is text."""
    return _Job(counter, Query(query), origin, hints).run(text, budget, content_type, custom)


def outline(text: str, content_type: str | None, query: str) -> Outline:
    if binary_in(text, content_type):
        return Outline({}, [])
    return _Job(TokenCounter(), Query(query)).read(text, content_type).digest().outline()


@dataclass(frozen=True, slots=True)
class _Job:
    counter: TokenCounter
    query: Query
    origin: str = ""
    hints: Hints = NO_HINTS
    refuses_depth: bool = False
    level: int = 0

    def run(self, text: str, budget: int, content_type: str | None, custom: Compressor | None = None) -> Compressed:
        started, original = time.perf_counter(), self.counter.text(text)
        if original <= budget:
            return Compressed(text, original, original)
        # A budget of 0 only asks how small it can get, and a nested payload is part of another's work.
        if self.level or not budget:
            return self._shorten(text, original, budget, content_type, custom)
        compressor = "custom" if custom else "built_in"
        with span("ctxwire.compress") as working:
            short = self._shorten(text, original, budget, content_type, custom)
            if working:
                figures = {"budget": budget, "original_tokens": original, "tokens": short.tokens}
                working.set_attributes({f"ctxwire.{name}": figure for name, figure in figures.items()})
                working.set_attribute("ctxwire.compressor", compressor)
        metrics.COMPRESSION_RATIO.observe(short.tokens / original, compressor)
        metrics.COMPRESSION_DURATION.observe(time.perf_counter() - started, compressor)
        return short

    def _shorten(
        self, text: str, original: int, budget: int, content_type: str | None, custom: Compressor | None
    ) -> Compressed:
        last_resort = self._note(f"{original} tokens")
        for attempt in self._attempts(text, budget, content_type, custom), [last_resort]:
            for short in map(encodable, attempt):
                # Tokens can merge or split where lines meet, so only a count of the whole is proof.
                if (tokens := self.counter.text(short)) <= budget:
                    return Compressed(short, tokens, original)
        raise BudgetTooSmall(budget, min(self.counter.text(last_resort), original))

    def read(self, text: str, content_type: str | None) -> Payload:
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        try:
            if self.level <= _MOST_NESTED:
                return read(text, content_type, self.query, self._condense)
        except TooDeep:
            if self.refuses_depth:
                raise
        return read_plain(text, self.query)

    def _attempts(self, text: str, budget: int, content_type: str | None, custom: Compressor | None) -> Iterable[str]:
        if custom:
            yield from self._custom_attempts(text, budget, custom)
        elif description := binary_in(text, content_type):
            yield f"{description}\n{self._note('content')}" if self.origin else description
        else:
            payload = self.read(text, content_type)
            for pieces, omitted, is_faithful in payload.layouts:
                if (laid_out := self._if_small(pieces(), budget)) and is_faithful():
                    yield f"{laid_out}\n{self._note(omitted)}" if omitted else laid_out
            yield from self._lossy_attempts(payload.digest(), budget)

    def _custom_attempts(self, text: str, budget: int, custom: Compressor) -> Iterable[str]:
        note = f"\n{self._note('parts')}" if self.origin else ""
        if (room := budget - self.counter.text(note)) <= 0:
            return
        short: object = custom(text, budget=room, query=self.query.original)
        if not isinstance(short, str):
            raise InvalidInput(f"A compressor must return a string, and {custom!r} returned {type(short).__name__}.")
        yield short + note
        yield from replace(self, hints=NO_HINTS)._attempts(short, budget, None, None)

    def _lossy_attempts(self, digest: Digest, budget: int) -> Iterable[str]:
        page = Page(budget - self.counter.text(self._note(digest.omitted({}))) - 1, self.counter)
        if page.room < 3:
            return
        summary = ""
        if self.hints.summary and page.room > 90:
            summary = clip(" ".join(self.hints.summary.split()), page.room / 3, self.query, page)
            summary = f"summary by a model: {summary}\n"
            page = Page(page.room - page.cost(summary), self.counter)
        digest.fill(page, self.hints)
        lines, excess = page.lines, 1
        while lines:
            yield f"{summary}{digest.render(lines)}\n{self._note(digest.omitted(lines))}"
            for _ in range(min(excess, len(lines))):
                lines.popitem()
            excess *= 2

    def _if_small(self, pieces: Iterable[str], budget: int) -> str | None:
        """The pieces joined, unless counting them along the way shows that they cannot fit."""
        kept: list[str] = []
        counted = size = tokens = 0
        for piece in pieces:
            kept.append(piece)
            if (size := size + len(piece)) > 4000:
                tokens += self.counter.text(encodable("".join(kept[counted:]))) - 2
                counted, size = len(kept), 0
                if tokens > budget:
                    return None
        return "".join(kept)

    def _condense(self, text: str, budget: int) -> str:
        try:
            return _Job(self.counter, self.query, level=self.level + 1).run(text, budget, None).text
        except BudgetTooSmall:
            return "…"

    def _note(self, omitted: str) -> str:
        return f"[{omitted} omitted; {self.origin}]" if self.origin else f"[{omitted} omitted]"

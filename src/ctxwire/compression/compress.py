"""Compresses only as far as the budget demands: not at all, then by layout, then by leaving things out."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from ctxwire.compression.digest import Digest
from ctxwire.compression.hints import NO_HINTS, Hints, Outline
from ctxwire.compression.kinds import Payload, read_payload, read_plain
from ctxwire.compression.media import decode, describe_if_binary
from ctxwire.compression.page import LEAST_ROOM, Page, encodable
from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import TooDeep
from ctxwire.compression.text.excerpts import clip
from ctxwire.counting import Encoding, TokenCounter
from ctxwire.errors import BudgetTooSmall, InvalidInput, LimitExceeded
from ctxwire.model.binary import describe_binary, without_embedded_files
from ctxwire.model.compressors import Compressor, check_compressors, compressor_for
from ctxwire.model.values import check_count, check_text
from ctxwire.telemetry import metrics
from ctxwire.telemetry.spans import span

# This bounds the time and the memory that one payload can take.
MAX_CHARACTERS = 32 * 2**20
# A string in a payload may be a payload itself. Those nested more deeply than this are read as plain text.
_MOST_NESTED = 2
# A model's summary gets a third of the room, and none where a third would be less than a sentence or two.
_ROOM_PER_SUMMARY_TOKEN = 3
_LEAST_ROOM_FOR_SUMMARY = 91
# Data hardly has more characters to a token, so a longer layout is not even tried.
_MOST_CHARACTERS_PER_TOKEN = 7
# A layout is counted each time that it grows by this many characters, so that a hopeless one is given up early.
_BATCH_CHARACTERS = 4000
# Where two batches meet, tokens may merge. Allowing for that, no layout that fits is given up.
_MERGED_TOKENS = 2
# The cost of a clipped line, and of the note on it, is only estimated. If no line fitted, so many tokens are held back.
_MARGINS = (0, 6, 12)


@dataclass(frozen=True, slots=True)
class Compressed:
    """The result of `compress`.

    Attributes:
        text: The text that fits the budget. If the built-in compressor left anything out, its last line says so.
        tokens: The number of tokens in `text`.
        original_tokens: The number of tokens before compression. For binary bytes, it is that of their description.
    """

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
    """Makes a text fit a token budget, keeping what bears on a query.

    A text that already fits comes back untouched. Otherwise it is laid out more tightly, and only if that is not
    enough is anything left out. Records, tables, web pages, code, diffs, settings, logs and prose are each recognised
    and shortened in their own way. Binary content, also in base64 within a text, is always replaced by a description.

    Args:
        text: The payload. Bytes are decoded by the charset of `content_type`, their byte order mark, or else as UTF-8.
        budget: The most tokens that the result may have.
        query: The question that the result should still answer.
        content_type: The payload's media type, such as "text/csv". It settles only what the text leaves open.
        tool: The name of the tool that made the payload, by which one of `compressors` may be chosen.
        compressors: Your own compressors, by a tool's name or by content type. A tool's name comes first.
        model: The model whose tokens to count. An unknown model, or none, counts as o200k.
        encoding: A tokeniser to count with instead, such as a `tiktoken.Encoding`.

    Returns:
        The text, with its number of tokens before and after.

    Raises:
        BudgetTooSmall: There is no room even to say what was left out.
        InvalidInput: An argument has the wrong type, the text cannot be decoded, or a compressor returns no string.
        InvalidConfig: `compressors` is not a mapping of strings to functions.
        LimitExceeded: The payload has more than 33,554,432 characters or bytes, or is nested more than 100 levels deep.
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
        decoded = decode(text, content_type)
        if decoded is None:
            return _describe_bytes(text, content_type, budget, counter)
        text = decoded
    check_text("The text", text)
    return _Compression(counter, Query(query or ""), refuses_depth=True).run(text, budget, content_type, custom)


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
    """Compresses a stored payload, which must reach the prompt somehow: one nested too deeply is read as text.

    Args:
        text: The payload, which has been checked already.
        budget: The most tokens that the result may have.
        counter: What counts those tokens.
        query: The question that the result should still answer.
        content_type: The payload's media type.
        origin: Where the whole payload can be had. It is added to the note of what was left out.
        custom: A user's compressor, to be tried first.
        hints: What models have said about the payload's `outline`.

    Raises:
        BudgetTooSmall: There is no room even to say what was left out.
        InvalidInput: The user's compressor returns no string.
    """
    return _Compression(counter, Query(query), origin, hints).run(text, budget, content_type, custom)


def outline(text: str, content_type: str | None, query: str) -> Outline:
    """Returns what a model needs to see of a payload in order to give hints. Binary content has an empty outline."""
    if describe_if_binary(text, content_type):
        return Outline({}, [])
    payload = _Compression(TokenCounter(), Query(query)).read(without_embedded_files(text), content_type)
    return payload.digest().outline()


def _describe_bytes(payload: bytes, content_type: str | None, budget: int, counter: TokenCounter) -> Compressed:
    description = describe_binary(len(payload), content_type)
    tokens = counter.text(description)
    if tokens > budget:
        raise BudgetTooSmall(budget, tokens)
    return Compressed(description, tokens, tokens)


@dataclass(frozen=True, slots=True)
class _Compression:
    """A compression makes ever shorter attempts at a text, and returns the first that fits."""

    counter: TokenCounter
    query: Query
    origin: str = ""
    hints: Hints = NO_HINTS
    # Whether a payload that is nested too deeply is an error, rather than plain text.
    refuses_depth: bool = False
    # How many payloads this one is inside.
    level: int = 0

    def run(self, text: str, budget: int, content_type: str | None, custom: Compressor | None = None) -> Compressed:
        """Returns the text within the budget, and reports the work to telemetry."""
        started = time.perf_counter()
        original = self.counter.text(text)
        readable = without_embedded_files(text)
        tokens = original if readable is text else self.counter.text(readable)
        if tokens <= budget:
            return Compressed(readable, tokens, original)
        # A user's compressor may know what to do with a file.
        if not custom:
            text = readable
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

    def read(self, text: str, content_type: str | None) -> Payload:
        """Reads the text as whatever kind of payload it is."""
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        try:
            if self.level <= _MOST_NESTED:
                return read_payload(text, content_type, self.query, self._condense)
        except TooDeep:
            if self.refuses_depth:
                raise
        return read_plain(text, self.query)

    def attempts(self, text: str, budget: int, content_type: str | None, custom: Compressor | None) -> Iterable[str]:
        """Yields texts that may fit the budget, those that lose the least first."""
        if custom:
            yield from self._custom_attempts(text, budget, custom)
            return
        description = describe_if_binary(text, content_type)
        if description:
            yield f"{description}\n{self._note('content')}" if self.origin else description
            return
        payload = self.read(text, content_type)
        for layout in payload.layouts:
            if layout.least_length > _MOST_CHARACTERS_PER_TOKEN * budget:
                continue
            laid_out = self._join_unless_too_long(layout.pieces(), budget)
            if laid_out and layout.is_faithful():
                yield f"{laid_out}\n{self._note(layout.omitted)}" if layout.omitted else laid_out
        digest = payload.digest()
        for margin in _MARGINS:
            yield from self._lossy_attempts(digest, budget - margin)

    def _shorten(
        self, text: str, original: int, budget: int, content_type: str | None, custom: Compressor | None
    ) -> Compressed:
        last_resort = self._note(f"{original} tokens")
        for attempt in chain(self.attempts(text, budget, content_type, custom), [last_resort]):
            short = encodable(attempt)
            # Tokens can merge or split where lines meet, so only a count of the whole is proof.
            tokens = self.counter.text(short)
            if tokens <= budget:
                return Compressed(short, tokens, original)
        raise BudgetTooSmall(budget, min(self.counter.text(last_resort), original))

    def _custom_attempts(self, text: str, budget: int, custom: Compressor) -> Iterable[str]:
        note = f"\n{self._note('parts')}" if self.origin else ""
        room = budget - self.counter.text(note)
        if room <= 0:
            return
        short: object = custom(text, budget=room, query=self.query.original)
        if not isinstance(short, str):
            raise InvalidInput(f"A compressor must return a string, and {custom!r} returned {type(short).__name__}.")
        yield short + note
        # The hints are about the payload, and not about what the compressor made of it.
        yield from replace(self, hints=NO_HINTS).attempts(short, budget, None, None)

    def _lossy_attempts(self, digest: Digest, budget: int) -> Iterable[str]:
        longest_note = self._note(digest.omitted({}))
        line_break = 1
        page = Page(budget - self.counter.text(longest_note) - line_break, self.counter)
        if page.room < LEAST_ROOM:
            return
        summary = ""
        if self.hints.summary and page.room >= _LEAST_ROOM_FOR_SUMMARY:
            one_line = " ".join(self.hints.summary.split())
            clipped = clip(one_line, page.room / _ROOM_PER_SUMMARY_TOKEN, self.query, page)
            summary = f"summary by a model: {clipped}\n"
            page = Page(page.room - page.cost(summary), self.counter)
        digest.fill(page, self.hints)

        # If the whole turns out too long, the lines that were taken last go, twice as many each time.
        lines = page.lines
        to_drop = 1
        while lines:
            yield f"{summary}{digest.render(lines)}\n{self._note(digest.omitted(lines))}"
            for _ in range(min(to_drop, len(lines))):
                lines.popitem()
            to_drop *= 2

    def _join_unless_too_long(self, pieces: Iterable[str], budget: int) -> str | None:
        """Joins the pieces, unless counting them along the way shows that they cannot fit."""
        kept: list[str] = []
        tokens = 0
        batch_start = 0
        batch_size = 0
        for piece in pieces:
            kept.append(piece)
            batch_size += len(piece)
            if batch_size > _BATCH_CHARACTERS:
                batch = "".join(kept[batch_start:])
                tokens += self.counter.text(encodable(batch)) - _MERGED_TOKENS
                if tokens > budget:
                    return None
                batch_start = len(kept)
                batch_size = 0
        return "".join(kept)

    def _condense(self, text: str, budget: int) -> str:
        """Compresses a string within the payload, as a payload of its own."""
        try:
            return _Compression(self.counter, self.query, level=self.level + 1).run(text, budget, None).text
        except BudgetTooSmall:
            return "…"

    def _note(self, omitted: str) -> str:
        return f"[{omitted} omitted; {self.origin}]" if self.origin else f"[{omitted} omitted]"

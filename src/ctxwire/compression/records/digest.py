"""Chooses what to show of a payload of records: facts, the matches whole, and the others as rows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain, compress, islice
from typing import Any, NamedTuple

from ctxwire.compression.hints import MOST_PASSAGES, Hints, Outline, nearness, repeats
from ctxwire.compression.page import Lines, Page, Queue
from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import dump, quote
from ctxwire.compression.records.decomposition import Shredded
from ctxwire.compression.records.facts import Facts
from ctxwire.compression.records.layout import cell
from ctxwire.compression.records.likeness import Alike
from ctxwire.compression.records.matches import Matches
from ctxwire.compression.records.tables import Column, Record, Table
from ctxwire.compression.records.writer import Condense, Writer, field_name
from ctxwire.compression.scores import best_first, spread

# The sections of the output. The place of a record's line ends with its table's number and its row.
_FIELDS, _ASKED_FACTS, _MATCHES, _FACTS, _TABLES = range(5)
_MOST_TABLES, _MOST_FIELDS = 12, 200
_LEAST_ROW_TOKENS = 24

Ranking = list[tuple[Record, float]]


class _Offer(NamedTuple):
    place: tuple[int, ...]
    record: Record
    is_whole: bool


class Records:
    def __init__(self, value: Any, query: Query, condense: Condense, *, is_typed: bool) -> None:
        self._query, self._condense, self._is_typed = query, condense, is_typed
        shredded = Shredded(value)
        self._loose = shredded.loose
        self._tables = [shredded.loose, *shredded.tables]
        self._numbers = {table: number for number, table in enumerate(self._tables)}
        self._whole: set[Record] = set()
        self._shown: set[Record] = set()
        self._offered: _Offer | None = None

    @cached_property
    def _matches(self) -> Matches:
        return Matches(self._tables, self._query)

    @cached_property
    def _best(self) -> Ranking:
        return self._matches.best()

    @cached_property
    def _weights(self) -> dict[Table, float]:
        """How much each table matters, the most first: by its size, and by whether the query speaks of it."""
        weights = {}
        for table in sorted(self._tables[1:], key=lambda table: -len(table.records) * len(table.columns))[:200]:
            named = max(self._query.name_score(column.name) for column in table.columns[:200]) if table.columns else 0
            named += self._query.name_score(table.path.rpartition(".")[2] or table.path) + 0.3 * (not table.parent)
            spelled = any(column in self._matches.spelled for column in table.columns)
            weights[table] = math.log(1 + len(table.records)) ** 0.5 * (1.5 + named + 0.3 * spelled)
        top = max(weights.values(), default=1)
        return {table: weights[table] / top for table in sorted(weights, key=weights.__getitem__, reverse=True)}

    @cached_property
    def _listed(self) -> list[Record]:
        main = next(iter(self._weights), self._loose)
        others = (Record(main, row) for row in islice(spread(len(main.records)), MOST_PASSAGES))
        return list(dict.fromkeys(chain((record for record, _ in self._best[: MOST_PASSAGES // 2]), others)))[
            :MOST_PASSAGES
        ]

    def outline(self) -> Outline:
        columns = [column for table in self._tables[1:] for column in table.columns if not column.is_derived]
        fields = {field_name(column): str(column.values[0][:80]) for column in columns[:_MOST_FIELDS]}
        return Outline(fields, [_passage(record) for record in self._listed])

    def fill(self, page: Page, hints: Hints) -> None:
        query, self._page = self._query, page
        self._writer = Writer(page, query, self._matches, self._condense, hints.fields, is_typed=self._is_typed)
        same = repeats(hints, self._listed) if hints.same_as else {}
        self._alike = cache(
            lambda table: Alike(
                table, {one.row: first.row for one, first in same.items() if one.table is first.table is table}
            )
        )
        best = self._best
        if hints.similarity:
            scores = dict(best)
            for record, near in nearness(hints, self._listed).items():
                scores[record] = scores.get(record, 0) + near
            best = sorted(scores.items(), key=lambda match: -match[1])

        matches = Queue(1.5 if query.wants_facts else 6, self._match_offers(best, 0.3 if query.wants_facts else 0.85))
        facts = Queue(6 if query.wants_facts else 0.7, self._fact_offers(), handicap=10 * (not query.wants_facts))
        queues = [facts, matches] if query.wants_facts else [matches, facts]
        if query.wants_trouble:
            queues.insert(1, Queue(4, self._match_offers(self._matches.troubled(), 0.4)))
        queues.append(Queue(0.7, self._field_offers(), handicap=5))
        tables = [table for table in self._weights if table.columns][:_MOST_TABLES]
        shares = {table: self._weights[table] ** 2 * (0.4 if table.parent else 1) for table in tables}
        for at, (table, share) in enumerate(shares.items()):
            part = share / sum(shares.values())
            queues.append(Queue(2 * part, self._row_offers(table, part), handicap=80 if at else 30))
        page.fill(queues, marks_gaps=False)
        page.fill([Queue(1, self._remaining_offers(best))], marks_gaps=False)
        self._settle()

    def render(self, lines: Lines) -> str:
        return "\n".join(line for _, line in sorted(lines.items()))

    def omitted(self, lines: Lines) -> str:
        shown = {Record(self._tables[place[-2]], place[-1]) for place in lines if len(place) > 3}
        outermost = {record.lineage()[0] for record in shown}
        fields = sum(record.table is self._loose for record in outermost)
        records = sum(len(table.records) for table in self._tables[1:] if not table.parent)
        counts = [(len(outermost) - fields, records, "records"), (fields, len(self._loose.records), "fields")]
        if lines and counts[0][0] == records:
            counts[0] = (*self._inner_counts(shown), "inner records")
        parts = [f"{total - kept} of {total} {name}" for kept, total, name in counts if kept < total]
        if not lines or not outermost <= self._whole:
            parts.append("parts of others" if parts else "parts of values")
        return " and ".join(parts) or "markup"

    def _inner_counts(self, shown: set[Record]) -> tuple[int, int]:
        """Of the records that others hold: how many can be seen, and how many there are."""
        inside: dict[Table, set[int]] = defaultdict(set)
        for record in self._whole & shown:
            inside[record.table].add(record.row)
        inner = [table for table in self._tables if table.parent]
        for table in inner:
            if holders := inside[table.lineage[-2]]:
                inside[table].update(compress(range(len(table.records)), map(holders.__contains__, table.parent_rows)))
        for record in shown:
            inside[record.table].add(record.row)
        return sum(len(inside[table]) for table in inner), sum(len(table.records) for table in inner)

    def _match_offers(self, ranking: Ranking, share: float) -> Iterator[Lines]:
        """The closer the contest, the less room each has. The best gets at least half of the share."""
        close = islice((record for record, score in ranking if score > 0.8 * ranking[0][1]), 100)
        tokens = share * self._page.room / min(len({record.lineage()[0] for record in close}) or 1, 6)
        seen = set()
        for rank, (record, score) in enumerate(ranking):
            if score < 0.4 * ranking[0][1] and rank > 5:
                return
            if self._is_shown(record):
                continue
            alike = ""
            if record.table is not self._loose and rank < 2000:
                found = self._alike(record.table)
                if (kind := (record.table, found.kinds[record.row], score)) in seen:
                    continue
                seen.add(kind)
                alike = _alike_mark(found, record.row)
            if self._page.left < 15:
                return
            limit = max(tokens, share * self._page.room / 2) if not rank else tokens * (1 if score > 0.8 else 0.4)
            yield from self._record_offers(record, min(limit, self._page.left), alike)

    def _record_offers(self, record: Record, tokens: float, mark: str = "") -> Iterator[Lines]:
        """The outermost record around it that fits whole. Failing that, part of it."""
        if record.table is self._loose:
            yield from self._field_offer(record, tokens)
            return
        for shown in record.lineage():
            if text := self._writer.whole(shown, tokens if shown == record else min(tokens, 1200)):
                yield from self._offer(
                    shown, (_MATCHES, len(self._shown)), text + mark * (shown == record), is_whole=True
                )
                if shown in self._whole:
                    return
        if text := self._writer.part(record, min(tokens, self._page.left - 15)):
            yield from self._offer(record, (_MATCHES, len(self._shown)), text + mark, is_whole=False)

    def _fact_offers(self) -> Iterator[Lines]:
        # Otherwise a reader could not tell a record that is omitted from one that does not exist.
        if absent := self._matches.absent_ids():
            yield {(_ASKED_FACTS, -1): f"computed: no value contains {' or '.join(map(quote, absent))}"}
        winners, section = 2 * self._query.wants_extreme, _ASKED_FACTS if self._query.wants_facts else _FACTS
        for number, fact in enumerate(Facts(self._weights, self._matches, self._query)):
            brief = f" {self._writer.brief(fact.record, fact.column)}" if fact.record and fact.column else ""
            yield {(section, number): "computed: " + " ".join(f"{fact.text}{brief}".splitlines())}
            if fact.record and winners and not self._is_shown(fact.record):
                winners -= 1
                yield from self._record_offers(fact.record, self._page.room / (4 if winners else 8))

    def _field_offers(self) -> Iterator[Lines]:
        """The shallowest first. Long texts share the room by their length, as tables do."""
        if not self._loose.columns:
            return
        paths, texts = (column.values for column in self._loose.columns)
        size = sum(map(len, texts)) + 8 * sum(len(column.values) for table in self._tables for column in table.columns)
        for row in sorted(range(len(paths)), key=lambda row: (len(texts[row]) > 500, paths[row].count("."))):
            if not self._is_shown(record := Record(self._loose, row)):
                share = self._page.left * len(texts[row]) / size
                yield from self._field_offer(record, max(share, min(100, self._page.room / 8)))
            size -= len(texts[row])

    def _field_offer(self, record: Record, tokens: float) -> Iterator[Lines]:
        path, value = self._loose.columns[0].values[record.row], self._loose.records[record.row]
        label = f"{path if path.isprintable() else quote(path)}: " if path else ""
        is_whole = type(value) is not str or self._page.fits(value, tokens * 0.9)
        text = dump(value) if is_whole else self._writer.shortened(value, tokens - self._page.cost(label) - 2)
        yield from self._offer(record, (_FIELDS, 0), label + text, is_whole=is_whole)

    def _row_offers(self, table: Table, share: float) -> Iterator[Lines]:
        varying = [column for column in self._writer.columns(table) if not column.is_constant]
        columns = self._affordable(table, varying, 0.6 * share * self._page.room)
        number, alike = self._numbers[table], self._alike(table)
        names = [
            cell(column.name if column.table is table else f"(in) {column.name}", is_typed=False) for column in columns
        ]
        own = sum(not column.is_derived and not column.is_constant for column in table.columns)
        is_narrowed = sum(column.table is table for column in columns) < own
        title = f"[rows of {' '.join(table.path.splitlines()) or 'the records'}{', some fields only' * is_narrowed}]"
        heading: Lines = {(_TABLES, number, 1): f"{title}\n{','.join(names)}"}
        constants = {
            column.name: column.values[0] for column in table.columns if column.is_constant and not column.is_derived
        }
        is_whole = not is_narrowed and all(other.parent is not table for other in self._tables)

        seen, later = set(), []
        rows = chain(best_first(self._matches.scores[table]), spread(len(table.records)))
        for count, row in enumerate(dict.fromkeys(rows) if columns else ()):
            if count == 1 and constants:
                yield {(_TABLES, number, 0): f"in all of {table.path or 'the records'}: {dump(constants)}"}
            if alike.kinds[row] in seen:
                later.append(row)
            elif not self._is_shown(record := Record(table, row)):
                seen.add(alike.kinds[row])
                yield from self._row_offer(record, columns, heading, _alike_mark(alike, row), is_whole=is_whole)
        if constants and not columns:
            yield {(_TABLES, number, 0): f"in all of {table.path or 'the records'}: {dump(constants)}"}
        for row in later:
            if not self._is_shown(record := Record(table, row)):
                yield from self._row_offer(record, columns, heading, "", is_whole=is_whole)

    def _row_offer(
        self, record: Record, columns: list[Column], heading: Lines, mark: str, *, is_whole: bool
    ) -> Iterator[Lines]:
        text, number = self._writer.row(record, columns), self._numbers[record.table]
        self._settle()
        place = (_TABLES, number, 2, number, record.row)
        # A row that lacks something leaves the record free to be shown whole.
        if is_whole and "…" not in text:
            self._offered = _Offer(place, record, is_whole=True)
        yield heading | {place: text + mark}

    def _affordable(self, table: Table, ranked: list[Column], tokens: float) -> list[Column]:
        """As many columns as let every row fit, but never so few that a row says nothing. In the payload's order."""
        left, chosen = max(tokens / len(table.records), _LEAST_ROW_TOKENS), set[Column]()
        for column in ranked:
            is_rare = column.fill < 0.3 and self._query.name_score(column.name) < 0.6 and len(ranked) > 12
            if (is_rare and chosen) or any(column.values == other.values for other in chosen):
                continue
            sample = [value[:200] for value in column.sample[:6]]
            cost = 0.5 + column.fill * self._page.cost(",".join(sample)) / len(sample) * (3 if column.is_list else 1)
            if cost <= left or len(chosen) < 2 or (len(chosen) < 5 and self._query.name_score(column.name) > 0.6):
                chosen.add(column)
                left -= cost
            elif left < 1:
                break
        holder = table.parent.identities[:1] if table.parent and chosen else []
        return [*holder, *(column for column in table.columns if column in chosen)]

    def _remaining_offers(self, ranking: Ranking) -> Iterator[Lines]:
        outermost = (
            Record(table, row) for table in self._tables if not table.parent for row in range(len(table.records))
        )
        for record in chain((record for record, _ in ranking), outermost):
            if self._page.left < 45:
                return
            if not self._is_shown(record):
                yield from self._record_offers(record, self._page.left - 20)

    def _offer(self, record: Record, section: tuple[int, int], text: str, *, is_whole: bool) -> Iterator[Lines]:
        self._settle()
        self._offered = _Offer(place := (*section, self._numbers[record.table], record.row), record, is_whole)
        yield {place: text}
        self._settle()

    def _settle(self) -> None:
        """Notes whether the last offer was taken. Its own queue learns that only after the others have had a turn."""
        offer, self._offered = self._offered, None
        if offer and offer.place in self._page.lines:
            self._shown.add(offer.record)
            if offer.is_whole:
                self._whole.add(offer.record)

    def _is_shown(self, record: Record) -> bool:
        self._settle()
        return record in self._shown or not self._whole.isdisjoint(record.lineage())


def _alike_mark(alike: Alike, row: int) -> str:
    size = alike.sizes[alike.kinds[row]]
    return f" [1 of {size} alike]" if size > 2 else ""


def _passage(record: Record) -> str:
    columns = [column for column in record.table.columns[:_MOST_FIELDS] if not (column.is_opaque or column.is_derived)]
    cells = [f"{column.name}: {values[0][:300]}" for column in columns if (values := column.at(record.row))]
    return ", ".join(cells)[:1000]

"""The lines that records offer to a page: matches, facts, loose fields and rows."""

import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice

from ctxwire.compression.page import Lines, Page
from ctxwire.compression.query import Query
from ctxwire.compression.readers.values import dump, quote
from ctxwire.compression.records.facts import Facts
from ctxwire.compression.records.layout import cell
from ctxwire.compression.records.likeness import RecordLikeness
from ctxwire.compression.records.matches import Matches, Ranking
from ctxwire.compression.records.selection import Place, Selection
from ctxwire.compression.records.tables import Column, Record, Table
from ctxwire.compression.records.writer import NAMED, Writer
from ctxwire.compression.scores import best_first, spread
from ctxwire.compression.text.excerpts import GAP

_UNBROKEN = re.compile(r"[!-~]{1,4000}").fullmatch

# These are the sections of the output, in their order. Facts go above the matches if the query asks for them.
_FIELDS = 0
_ASKED_FACTS = 1
_MATCHES = 2
_FACTS = 3
_TABLES = 4
# These are the parts of each table's section.
_CONSTANTS = 0
_HEADING = 1
_ROWS = 2

# Matches that score more than this are close to the best, and up to six of them divide the room equally.
_CLOSE_SCORE = 0.8
_MOST_CLOSE_MATCHES = 6
# Any other match gets this part of such a share.
_DISTANT_MATCH_FACTOR = 0.4
# A match below this score is noise, unless it is among the first few.
_WEAK_SCORE = 0.4
_MATCHES_ALWAYS_OFFERED = 6
# Only so many of the best matches are looked at for closeness and for likeness, which bounds the time.
_MOST_CHECKED_FOR_CLOSENESS = 100
_MOST_CHECKED_FOR_LIKENESS = 2000
# The record around a match is shown in its place only up to this many tokens.
_MOST_HOLDER_TOKENS = 1200
# A record's label and marks take about this many tokens. What is left over is spent with a wider margin.
_RECORD_MARGIN = 15
_LEFTOVER_MARGIN = 20
_LEAST_LEFTOVER = 45
# Where the query asks for an extreme, the first two records that facts name are shown, in these shares of the page.
_WINNER_SHARES = (1 / 4, 1 / 8)

# An error beside the records, and a record with a rare value, may each take this share of the page.
_ERROR_SHARE = 0.3
_RARITY_SHARE = 0.3
_MOST_RARITIES = 8

# A loose field of more characters than this comes after the shorter ones.
_LONG_FIELD = 500
# In dividing the room between long fields and tables, a cell counts as this many characters.
_CHARACTERS_PER_CELL = 8
# However small its share by length, a field may take this many tokens, or this share of a small page.
_SHORT_FIELD_TOKENS = 100
_SHORT_FIELD_SHARE = 1 / 8
# Quotes and escapes make a string longer, so it is shown whole only within this share of its tokens.
_WHOLE_FIELD_SHARE = 0.9
_QUOTE_TOKENS = 2

# Columns are chosen so that all rows would fit in this part of their table's share, but a row gets at least so much.
_PLANNED_ROW_SHARE = 0.6
_LEAST_ROW_TOKENS = 24
# A row has at least two columns whatever they cost, and up to five for those that the query names.
_FEWEST_COLUMNS = 2
_MOST_NAMED_COLUMNS = 5
# A wide table leaves out the columns that would be mostly empty.
_WIDE_TABLE = 12
_RARE_COVERAGE = 0.3
# A cell's cost is estimated from the starts of a few values. A comma often shares a token, and a list has a few items.
_COST_SAMPLE = 6
_COST_SAMPLE_LENGTH = 200
_COMMA_TOKENS = 0.5
_ITEMS_PER_LIST = 3


class Offers:
    """Each public method yields the offers of one queue. They share a selection, so that no record is shown twice.

    `tables` begins with the table of loose fields. `same_as` maps records to earlier ones that a model found equal.
    """

    def __init__(
        self,
        page: Page,
        query: Query,
        tables: list[Table],
        matches: Matches,
        writer: Writer,
        selection: Selection,
        same_as: dict[Record, Record],
    ) -> None:
        self._page = page
        self._query = query
        self._tables = tables
        self._loose = tables[0]
        self._matches = matches
        self._writer = writer
        self._selection = selection
        self._same_as = same_as
        self._likeness = cache(self._find_likeness)

    def matches(self, ranking: Ranking, share: float) -> Iterator[Lines]:
        """Offers the ranked records within that share of the page. The closer the contest, the less room each has."""
        room = share * self._page.room
        best_score = ranking[0][1] if ranking else 0
        close = (record for record, score in ranking if score > _CLOSE_SCORE * best_score)
        contenders = len({record.lineage()[0] for record in islice(close, _MOST_CHECKED_FOR_CLOSENESS)}) or 1
        fair_share = room / min(contenders, _MOST_CLOSE_MATCHES)
        seen = set()
        for rank, (record, score) in enumerate(ranking):
            if score < _WEAK_SCORE * best_score and rank >= _MATCHES_ALWAYS_OFFERED:
                return
            if self._selection.is_shown(record, self._page.lines):
                continue
            mark = ""
            if record.table is not self._loose and rank < _MOST_CHECKED_FOR_LIKENESS:
                likeness = self._likeness(record.table)
                kind = (record.table, likeness.kinds[record.row], score)
                if kind in seen:
                    continue
                seen.add(kind)
                mark = likeness.mark(record.row)
            if self._page.left < _RECORD_MARGIN:
                return
            if rank == 0:
                tokens = max(fair_share, room / 2)
            elif score > _CLOSE_SCORE:
                tokens = fair_share
            else:
                tokens = fair_share * _DISTANT_MATCH_FACTOR
            yield from self._record(record, min(tokens, self._page.left), mark)

    def facts(self, facts: Facts, absent: list[str]) -> Iterator[Lines]:
        """Offers computed facts about the tables, and the records that win an extreme that the query asks for."""
        if absent:
            yield {(_ASKED_FACTS, -1): f"computed: no value contains {' or '.join(map(quote, absent))}"}
        section = _ASKED_FACTS if self._query.wants_facts else _FACTS
        winner_shares = list(_WINNER_SHARES) if self._query.wants_extreme else []
        for number, fact in enumerate(facts):
            text = fact.text
            if fact.record and fact.column:
                text += f" {self._writer.brief(fact.record, fact.column)}"
            yield {(section, number): "computed: " + " ".join(text.splitlines())}
            if fact.record and winner_shares and not self._selection.is_shown(fact.record, self._page.lines):
                yield from self._record(fact.record, self._page.room * winner_shares.pop(0))

    def bounds(self, records: list[Record]) -> Iterator[Lines]:
        """Offers the payload's cursors, totals, flags and errors. A field is never cut."""
        for record in records:
            if record.table is self._loose:
                yield from self._field(record, math.inf)
            else:
                yield from self._record(record, _ERROR_SHARE * self._page.room)

    def rarities(self, table: Table) -> Iterator[Lines]:
        """Offers the records that have a rare value among common ones."""
        for row, column in self._likeness(table).rare_rows[:_MOST_RARITIES]:
            record = Record(table, row)
            if not self._selection.is_shown(record, self._page.lines):
                whole = self._writer.whole(record, min(_RARITY_SHARE * self._page.room, self._page.left))
                text = whole or self._writer.glimpse(record, column)
                yield from self._offer(record, (_MATCHES, self._selection.size), text, is_whole=bool(whole))

    def fields(self) -> Iterator[Lines]:
        """Offers the loose fields, the shallowest first. Long texts share the room by their length, as tables do."""
        if not self._loose.columns:
            return
        paths, texts = (column.values for column in self._loose.columns)
        cells = sum(len(column.values) for table in self._tables for column in table.columns)
        characters_to_come = sum(map(len, texts)) + _CHARACTERS_PER_CELL * cells
        least_tokens = min(_SHORT_FIELD_TOKENS, self._page.room * _SHORT_FIELD_SHARE)
        for row in sorted(range(len(paths)), key=lambda row: (len(texts[row]) > _LONG_FIELD, paths[row].count("."))):
            record = Record(self._loose, row)
            if not self._selection.is_shown(record, self._page.lines):
                tokens = self._page.left * len(texts[row]) / characters_to_come
                yield from self._field(record, max(tokens, least_tokens))
            characters_to_come -= len(texts[row])

    def rows(self, table: Table, share: float) -> Iterator[Lines]:
        """Offers the table's records as rows: one of each kind, the matches before a spread, and then the repeats."""
        section = (_TABLES, self._selection.table_number(table))
        columns = self._affordable_columns(table, _PLANNED_ROW_SHARE * share * self._page.room)
        if not columns:
            yield from _constants(table, section)
            return
        varying = sum(not column.is_derived and not column.is_constant for column in table.columns)
        is_narrowed = sum(column.table is table for column in columns) < varying
        heading: Lines = {(*section, _HEADING): _heading(table, columns, is_narrowed=is_narrowed)}
        has_all_fields = not is_narrowed and all(other.parent is not table for other in self._tables)
        rows_section = (*section, _ROWS)

        def offer(record: Record, mark: str) -> Lines:
            text = self._writer.row(record, columns)
            place = self._selection.place(rows_section, record)
            # A row that lacks something leaves the record free to be shown whole.
            if has_all_fields and GAP not in text:
                self._selection.expect(place, record, is_whole=True)
            return heading | {place: text + mark}

        likeness = self._likeness(table)
        seen = set()
        repeats = []
        order = dict.fromkeys(chain(best_first(self._matches.scores[table]), spread(len(table.records))))
        for rank, row in enumerate(order):
            # What all records share is worth its tokens only after one of them.
            if rank == 1:
                yield from _constants(table, section)
            if likeness.kinds[row] in seen:
                repeats.append(row)
                continue
            record = Record(table, row)
            if not self._selection.is_shown(record, self._page.lines):
                seen.add(likeness.kinds[row])
                yield offer(record, likeness.mark(row))
        for row in repeats:
            record = Record(table, row)
            if not self._selection.is_shown(record, self._page.lines):
                yield offer(record, "")

    def leftovers(self, ranking: Ranking) -> Iterator[Lines]:
        """Offers whatever is not shown yet, the matches first, for the room that the other queues have left."""
        ranked = (record for record, _ in ranking)
        outer_tables = [table for table in self._tables if not table.parent]
        outermost = (Record(table, row) for table in outer_tables for row in range(len(table.records)))
        for record in chain(ranked, outermost):
            if self._page.left < _LEAST_LEFTOVER:
                return
            if not self._selection.is_shown(record, self._page.lines):
                yield from self._record(record, self._page.left - _LEFTOVER_MARGIN)

    def _record(self, record: Record, tokens: float, mark: str = "") -> Iterator[Lines]:
        """Offers the outermost record around this one that fits whole, and failing that a part of this one."""
        if record.table is self._loose:
            yield from self._field(record, tokens)
            return
        for candidate in record.lineage():
            is_holder = candidate != record
            text = self._writer.whole(candidate, min(tokens, _MOST_HOLDER_TOKENS) if is_holder else tokens)
            if text:
                line = text if is_holder else text + mark
                yield from self._offer(candidate, (_MATCHES, self._selection.size), line, is_whole=True)
                if self._selection.is_whole(candidate):
                    return
        text = self._writer.part(record, min(tokens, self._page.left - _RECORD_MARGIN))
        if text:
            yield from self._offer(record, (_MATCHES, self._selection.size), text + mark, is_whole=False)

    def _field(self, record: Record, tokens: float) -> Iterator[Lines]:
        path = self._loose.columns[0].values[record.row]
        value = self._loose.records[record.row]
        label = ""
        if path:
            label = f"{path}: " if path.isprintable() else f"{quote(path)}: "
        # A part of a link or of a cursor is worse than none, since a model might use it.
        can_be_cut = type(value) is str and not _UNBROKEN(value)
        is_whole = not can_be_cut or self._page.fits(value, tokens * _WHOLE_FIELD_SHARE)
        room = tokens - self._page.cost(label) - _QUOTE_TOKENS
        text = dump(value) if is_whole else self._writer.shortened(value, room)
        yield from self._offer(record, (_FIELDS, 0), label + text, is_whole=is_whole)

    def _offer(self, record: Record, section: Place, text: str, *, is_whole: bool) -> Iterator[Lines]:
        place = self._selection.place(section, record)
        self._selection.settle(self._page.lines)
        self._selection.expect(place, record, is_whole=is_whole)
        yield {place: text}
        self._selection.settle(self._page.lines)

    def _affordable_columns(self, table: Table, tokens: float) -> list[Column]:
        """Returns as many columns as let every row fit, but never so few that a row says nothing.

        They are chosen by importance and returned in the payload's order, after one that names the record around.
        """
        ranked = [column for column in self._writer.columns(table) if not column.is_constant]
        left = max(tokens / len(table.records), _LEAST_ROW_TOKENS)
        chosen = set[Column]()
        for column in ranked:
            named = self._query.name_score(column.name)
            is_rare = column.coverage < _RARE_COVERAGE and named < NAMED and len(ranked) > _WIDE_TABLE
            if (is_rare and chosen) or any(column.values == other.values for other in chosen):
                continue
            cost = self._cell_cost(column)
            is_needed = len(chosen) < (_MOST_NAMED_COLUMNS if named > NAMED else _FEWEST_COLUMNS)
            if cost <= left or is_needed:
                chosen.add(column)
                left -= cost
            elif left < 1:
                break
        holder = table.parent.identities[:1] if table.parent and chosen else []
        return [*holder, *(column for column in table.columns if column in chosen)]

    def _cell_cost(self, column: Column) -> float:
        """Estimates the tokens that the column adds to a row."""
        sample = [value[:_COST_SAMPLE_LENGTH] for value in column.sample[:_COST_SAMPLE]]
        items = _ITEMS_PER_LIST if column.is_list else 1
        return _COMMA_TOKENS + column.coverage * self._page.cost(",".join(sample)) / len(sample) * items

    def _find_likeness(self, table: Table) -> RecordLikeness:
        same_rows = {one.row: first.row for one, first in self._same_as.items() if one.table is first.table is table}
        return RecordLikeness(table, same_rows, holds_records=any(other.parent is table for other in self._tables))


def _heading(table: Table, columns: list[Column], *, is_narrowed: bool) -> str:
    name = " ".join(table.path.splitlines()) or "the records"
    caveat = ", some fields only" if is_narrowed else ""
    names = [column.name if column.table is table else f"(in) {column.name}" for column in columns]
    cells = [cell(name, is_typed=False) for name in names]
    return f"[rows of {name}{caveat}]\n{','.join(cells)}"


def _constants(table: Table, section: Place) -> Iterator[Lines]:
    """Offers the values that all of the table's records share, if there are any."""
    shared = {column.name: column.values[0] for column in table.columns if column.is_constant and not column.is_derived}
    if shared:
        yield {(*section, _CONSTANTS): f"in all of {table.path or 'the records'}: {dump(shared)}"}

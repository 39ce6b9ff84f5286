"""Shares a page among what a payload of records has to show: facts, the matches whole, and the others as rows."""

import math
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.hints import MOST_MATCHING_PASSAGES, MOST_PASSAGES, Hints, Outline, nearness, repeats
from ctxwire.compression.page import Lines, Page, Queue
from ctxwire.compression.query import Query
from ctxwire.compression.records.absence import absent_ids
from ctxwire.compression.records.bounds import bounds_of
from ctxwire.compression.records.decomposition import Decomposition
from ctxwire.compression.records.facts import Facts
from ctxwire.compression.records.matches import Matches, Ranking, ranked
from ctxwire.compression.records.offers import Offers
from ctxwire.compression.records.selection import Selection
from ctxwire.compression.records.tables import MOST_COLUMNS, Record, Table
from ctxwire.compression.records.writer import Condense, Writer, field_name
from ctxwire.compression.scores import spread

# The queues share the room by these weights. The lead goes to the facts if the query asks for any, else to the matches.
_LEAD_WEIGHT = 6
_MATCHES_BESIDE_FACTS_WEIGHT = 1.5
_UNASKED_FACTS_WEIGHT = 0.7
_TROUBLE_WEIGHT = 4
_RARITIES_WEIGHT = 1.5
_FIELDS_WEIGHT = 0.7
# All tables together have this weight.
_ROWS_WEIGHT = 2
# These handicaps, in tokens, keep a small budget for the answer. A row also needs a heading, so it starts last.
_FIELDS_HANDICAP = 5
_RARITIES_HANDICAP = 10
_UNASKED_FACTS_HANDICAP = 10
_MAIN_TABLE_HANDICAP = 30
_OTHER_TABLE_HANDICAP = 80
# The best records of a ranking are sized to fill these shares of the page.
_MATCHES_SHARE = 0.85
_MATCHES_BESIDE_FACTS_SHARE = 0.3
_TROUBLE_SHARE = 0.4

# A record that meets a condition such as "over 500" or "in March" gains this, where the best match of words has 1.
_DESCRIBED_BONUS = 0.5

# Only the largest tables are weighed, and only the weightiest get rows.
_MOST_WEIGHED_TABLES = 200
_MOST_TABLES_WITH_ROWS = 12
_MOST_TABLES_WITH_RARITIES = 2
# Size counts by the square root of its logarithm, so that a small table that is asked about can beat a large one.
_SIZE_POWER = 0.5
# A table's interest starts from this. It gains the scores of its own name and of its best column's, and these bonuses.
_BASE_INTEREST = 1.5
_OUTERMOST_BONUS = 0.3
_SPELLED_BONUS = 0.3
# Rows of an inner table say little without the records that hold them.
_INNER_ROWS_FACTOR = 0.4

# A model is paid for what it reads, so an outline has only so many fields, and texts of so many characters.
_MOST_FIELDS = 200
_LONGEST_EXAMPLE = 80
_LONGEST_CELL = 300
_LONGEST_PASSAGE = 1000


class Data(NamedTuple):
    """Data is the `value` that was read from a payload's `text`."""

    text: str
    value: Any
    # Whether the payload tells strings from numbers.
    is_typed: bool
    doubt: Doubt = Doubt.NONE


class Records:
    """This is the `Digest` of structured data."""

    def __init__(self, data: Data, query: Query, condense: Condense) -> None:
        self._text = data.text
        self._query = query
        self._condense = condense
        self._is_typed = data.is_typed
        decomposition = Decomposition(data.value)
        self._loose = decomposition.loose
        self._tables = decomposition.tables
        for table in self._tables:
            table.doubt |= data.doubt
        self._all_tables = [self._loose, *self._tables]
        self._selection = Selection(self._loose, self._tables)

    def least_length(self) -> int:
        """Returns how many characters any layout of all the records must have: those of each different value."""
        columns = [column for table in self._tables for column in table.columns if not column.is_derived]
        return sum(sum(map(len, column.counts)) + len(column.counts) for column in columns)

    def outline(self) -> Outline:
        """Returns the fields and the records that a model should see."""
        columns = [column for table in self._tables for column in table.columns if not column.is_derived]
        fields = {field_name(column): str(column.values[0][:_LONGEST_EXAMPLE]) for column in columns[:_MOST_FIELDS]}
        return Outline(fields, [_passage(record) for record in self._shortlist])

    def fill(self, page: Page, hints: Hints) -> None:
        """Gives the page the payload's bounds, then shares the rest among matches, facts, rarities, fields and rows."""
        query = self._query
        writer = Writer(page, query, self._matches, self._condense, hints.fields, is_typed=self._is_typed)
        same_as = repeats(hints, self._shortlist) if hints.same_as else {}
        offers = Offers(page, query, self._all_tables, self._matches, writer, self._selection, same_as)
        planned = Facts(self._weights, self._matches, query)
        ranking = self._ranking_with(hints, planned.described_records())

        bounds = bounds_of(self._loose, self._tables)
        page.fill([Queue(1, offers.bounds(bounds))])
        # Without the field that says that there is more, a count of what is here would pass for one of all.
        is_bounded = all(
            self._selection.is_shown(record, page.lines) for record in bounds if record.table is self._loose
        )
        facts = offers.facts(planned, absent_ids(self._text, query)) if is_bounded else iter(())

        if query.wants_facts:
            queues = [
                Queue(_LEAD_WEIGHT, facts),
                Queue(_MATCHES_BESIDE_FACTS_WEIGHT, offers.matches(ranking, _MATCHES_BESIDE_FACTS_SHARE)),
            ]
        else:
            queues = [
                Queue(_LEAD_WEIGHT, offers.matches(ranking, _MATCHES_SHARE)),
                Queue(_UNASKED_FACTS_WEIGHT, facts, _UNASKED_FACTS_HANDICAP),
            ]
        if query.wants_trouble:
            queues.insert(1, Queue(_TROUBLE_WEIGHT, offers.matches(self._matches.rank_troubled(), _TROUBLE_SHARE)))
        for table in islice(self._weights, _MOST_TABLES_WITH_RARITIES):
            is_beside_answer = (ranking or query.wants_facts) and not query.wants_trouble
            queues.append(
                Queue(_RARITIES_WEIGHT, offers.rarities(table), _RARITIES_HANDICAP if is_beside_answer else 0)
            )
        queues.append(Queue(_FIELDS_WEIGHT, offers.fields(), _FIELDS_HANDICAP))
        for rank, (table, share) in enumerate(self._row_shares().items()):
            handicap = _MAIN_TABLE_HANDICAP if rank == 0 else _OTHER_TABLE_HANDICAP
            queues.append(Queue(_ROWS_WEIGHT * share, offers.rows(table, share), handicap))

        page.fill(queues)
        page.fill([Queue(1, offers.leftovers(ranking))])
        self._selection.settle(page.lines)

    def render(self, lines: Lines) -> str:
        """Joins the lines section by section."""
        return "\n".join(line for _, line in sorted(lines.items()))

    def omitted(self, lines: Lines) -> str:
        """Says how many records and fields are left out."""
        return self._selection.omitted(lines)

    @cached_property
    def _matches(self) -> Matches:
        return Matches(self._all_tables, self._query)

    @cached_property
    def _ranking(self) -> Ranking:
        return self._matches.rank_matching()

    def _ranking_with(self, hints: Hints, described: list[Record]) -> Ranking:
        """Returns the ranking by words, raised for the records that the query describes or that a model finds near."""
        bonuses = nearness(hints, self._shortlist) if hints.similarity else {}
        for record in described:
            bonuses[record] = bonuses.get(record, 0) + _DESCRIBED_BONUS
        if not bonuses:
            return self._ranking
        scores = dict(self._ranking)
        for record, bonus in bonuses.items():
            scores[record] = scores.get(record, 0) + bonus
        return ranked(list(scores.items()))

    @cached_property
    def _shortlist(self) -> list[Record]:
        """The records of the outline: the best matches, then a spread of the main table."""
        matching = [record for record, _ in self._ranking[:MOST_MATCHING_PASSAGES]]
        main = next(iter(self._weights), self._loose)
        others = [Record(main, row) for row in islice(spread(len(main.records)), MOST_PASSAGES)]
        return list(dict.fromkeys(matching + others))[:MOST_PASSAGES]

    @cached_property
    def _weights(self) -> dict[Table, float]:
        """How much each table matters, from 1 down."""
        largest = sorted(self._tables, key=lambda table: -len(table.records) * len(table.columns))
        weights = {table: self._weigh(table) for table in largest[:_MOST_WEIGHED_TABLES]}
        top = max(weights.values(), default=1)
        return {table: weights[table] / top for table in sorted(weights, key=weights.__getitem__, reverse=True)}

    def _weigh(self, table: Table) -> float:
        """Returns how much the table matters: a little by its size, and mostly by whether the query speaks of it."""
        name_score = self._query.name_score
        own_name = name_score(table.path.rpartition(".")[2] or table.path)
        if not table.parent:
            own_name += _OUTERMOST_BONUS
        best_column = max((name_score(column.name) for column in table.columns[:MOST_COLUMNS]), default=0)
        interest = _BASE_INTEREST + (best_column + own_name)
        if any(column in self._matches.spelled for column in table.columns):
            interest += _SPELLED_BONUS
        size: float = math.log(1 + len(table.records)) ** _SIZE_POWER
        return size * interest

    def _row_shares(self) -> dict[Table, float]:
        """Divides the room for rows among the tables. Weights are squared, so that the main table gets most of it."""
        tables = [table for table in self._weights if table.columns][:_MOST_TABLES_WITH_ROWS]
        claims = {table: self._weights[table] ** 2 * (_INNER_ROWS_FACTOR if table.parent else 1) for table in tables}
        total = sum(claims.values())
        return {table: claim / total for table, claim in claims.items()}


def _passage(record: Record) -> str:
    """Returns the record as plain words for a model to read, without its links and hashes."""
    cells = []
    for column in record.table.columns[:_MOST_FIELDS]:
        if column.is_opaque or column.is_derived:
            continue
        values = column.values_at(record.row)
        if values:
            cells.append(f"{column.name}: {values[0][:_LONGEST_CELL]}")
    return ", ".join(cells)[:_LONGEST_PASSAGE]

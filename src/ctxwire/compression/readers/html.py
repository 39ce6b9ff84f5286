"""Reads the text and the tables of a web page."""

import re
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

from lxml import etree

from ctxwire.compression.doubts import Doubt
from ctxwire.compression.readers.sheets import sheet_from_rows

_UNSEEN = frozenset(["script", "style", "svg", "template"])
_STRUCK = frozenset(["del", "s", "strike"])
_BLOCKS = re.compile(
    r"p|div|h[1-6]|[uod]l|li|dt|pre|table|title|section|article|header|footer|nav|aside|main|blockquote|form|hr|"
    r"figure|figcaption|caption|details|summary|option"
).fullmatch
# A table with fewer rows is more likely layout than data.
_FEWEST_ROWS = 5
# More rows of <th> cells than this are not the levels of one heading.
_MOST_LEVELS = 4
# A cell that spans rows or columns is copied into each. These limits keep a small page from becoming a huge table.
_MOST_COLUMNS_SPANNED = 20
_MOST_COLUMNS_CARRIED_DOWN = 50
_LONGEST_LABEL = 200

_AMOUNT = re.compile(r"\W{0,3}\d[\d.,' ]*\W{0,2}").fullmatch

# Control characters mark places in the text while it is gathered.
# These stand for line breaks until the white space of the source has been collapsed.
_LINE = "\x00"
_PARAGRAPH = "\x01"
# These stand where tags may part two digits, which would otherwise read as one number.
_BETWEEN_ELEMENTS = "\x02"
_RAISED = "\x03"
_LOWERED = "\x04"
# This is a place in a heading that the cell to its left spans.
_AS_LEFT = "\x05"
_JOINTS = re.compile(r"[\x02-\x04]++")
_BREAKS = re.compile(r"[\x00\x01][\x00\x01 ]*")


class WebPage(NamedTuple):
    """A web page is read both as one text, and as tables with the text around them."""

    text: str
    # The tables that look like data, as "table1", "table2" and so on.
    tables: dict[str, list[dict[str, str]]]
    other_text: str
    doubt: Doubt


def read_html(text: str, *, links: bool) -> WebPage:
    """Returns what a reader of the page would see. With `links`, each link is followed by its address."""
    reader = _Reader(links)
    parser = etree.HTMLParser(target=reader, encoding="utf-8", no_network=True, huge_tree=True)  # type: ignore[arg-type]
    parser.feed(text.encode(errors="replace"))
    parser.close()
    whole = _joined(reader.parts)
    return WebPage(whole, reader.tables, _joined(reader.outside_tables()) if reader.tables else whole, reader.doubt)


class _Reader:
    """lxml calls this as it parses. A tree would have a limit on its depth, which unclosed tags can reach."""

    def __init__(self, links: bool) -> None:
        self.parts: list[str] = []
        self.tables: dict[str, list[dict[str, str]]] = {}
        self.doubt = Doubt.NONE
        self._links = links
        self._href = ""
        # How many elements are open that hide their text, and how many that keep its line breaks.
        self._hidden = 0
        self._verbatim = 0
        # Places among the parts: where the last element ended, and where each table of data starts and ends.
        self._last_end = -1
        self._data_tables: list[tuple[int, int]] = []

        # The rest is about the innermost table and its open cell.
        self._table_start = 0
        self._rows: list[list[str]] = []
        # How many of the first rows have only <th> cells.
        self._heading_rows = 0
        # By column, the cells that reach down from a row above: their texts, and the last row that they are in.
        self._reaching: dict[int, tuple[str, int]] = {}
        self._cell_start = 0
        self._cell_width = 1
        self._cell_height = 1

    def start(self, tag: str, attributes: dict[str, Any]) -> None:
        """Handles an opening tag."""
        self._hidden += tag in _UNSEEN
        self._verbatim += tag == "pre"
        if tag in ("td", "th"):
            self.parts.append(" | ")
            self._cell_start = len(self.parts)
            if tag == "td":
                rows_above = max(len(self._rows) - 1, 0)
                self._heading_rows = min(self._heading_rows, rows_above)
            self._cell_width = min(_span(attributes.get("colspan")), _MOST_COLUMNS_SPANNED)
            self._cell_height = _span(attributes.get("rowspan"))
        elif tag == "tr":
            self.parts.append(_LINE)
            # A row right under the heading is part of it, until a <td> shows otherwise.
            if self._heading_rows == len(self._rows):
                self._heading_rows += 1
            self._rows.append([])
        elif tag in ("br", "dd"):
            self.parts.append(_LINE)
        elif tag == "a" and self._links:
            self._href = attributes.get("href") or ""
        elif tag == "img":
            self.data(attributes.get("alt") or "")
        elif _BLOCKS(tag):
            self.parts.append(_PARAGRAPH)
            if tag == "table":
                self._start_table()
        elif tag in _STRUCK:
            self.data("~~")
        elif tag in ("sup", "sub"):
            self.parts.append(_RAISED if tag == "sup" else _LOWERED)
        elif self._last_end == len(self.parts):
            self.parts.append(_BETWEEN_ELEMENTS)

    def end(self, tag: str) -> None:
        """Handles a closing tag."""
        self._hidden -= tag in _UNSEEN
        self._verbatim -= tag == "pre"
        if tag in ("td", "th"):
            if self._rows and self._cell_start:
                self._end_cell()
            self._cell_start = 0
        elif tag == "tr" and self._rows and self._rows[-1]:
            self._carry_down()
        elif tag in _STRUCK:
            self.data("~~")
        elif tag == "a" and self._href:
            self.data(f" ({self._href})")
            self._href = ""
        elif tag != "dt" and _BLOCKS(tag):
            if tag == "table":
                self._end_table()
            self.parts.append(_PARAGRAPH)
        self._last_end = len(self.parts)

    def data(self, text: str) -> None:
        """Handles the text between tags."""
        if not self._hidden:
            self.parts.append(text.replace("\n", _LINE) if self._verbatim else text)

    def close(self) -> None:
        """Does nothing, but lxml requires it."""

    def outside_tables(self) -> list[str]:
        """Returns the parts that are in no table of data."""
        parts = []
        position = 0
        for start, end in self._data_tables:
            parts += self.parts[position:start]
            position = end
        return parts + self.parts[position:]

    def _start_table(self) -> None:
        self._table_start = len(self.parts)
        self._rows = []
        self._reaching = {}
        self._heading_rows = 0

    def _end_cell(self) -> None:
        self._carry_down()
        row = self._rows[-1]
        own_text = " ".join(_joined(self.parts[self._cell_start :]).split())
        filler = _AS_LEFT if self._heading_rows == len(self._rows) else ""
        for text in [own_text] + [filler] * (self._cell_width - 1):
            if self._cell_height > 1 and len(row) < _MOST_COLUMNS_CARRIED_DOWN:
                # An amount that came again in each row would be added as often. The first column holds labels.
                is_once = len(text) > _LONGEST_LABEL or (row and _AMOUNT(text))
                last_row = len(self._rows) + self._cell_height - 1
                self._reaching[len(row)] = ("" if is_once else text, last_row)
            row.append(text)

    def _carry_down(self) -> None:
        """Adds to the open row the cells that reach down into its next places."""
        row = self._rows[-1]
        while len(row) in self._reaching:
            text, last_row = self._reaching[len(row)]
            if last_row < len(self._rows):
                break
            row.append(text)

    def _end_table(self) -> None:
        if len(self._rows) >= _FEWEST_ROWS:
            heading = _merge_heading_levels(self._rows[: self._heading_rows])
            rows = list(map(tuple, heading + self._rows[self._heading_rows :]))
            sheet = sheet_from_rows(rows, is_certain=True)
            if sheet:
                self.tables[f"table{len(self.tables) + 1}"] = sheet.records
                self.doubt |= sheet.doubt
                self._data_tables.append((self._table_start, len(self.parts)))
                self.parts += [f"{_PARAGRAPH}{line}" for line in sheet.notes]
        self._rows = []


def _merge_heading_levels(rows: list[list[str]]) -> list[list[str]]:
    """Returns any titles, then the levels of the heading as one row: "sales" over "2023" is "sales 2023"."""
    plain = [[cell.replace(_AS_LEFT, "") for cell in row] for row in rows]
    titles = next((at for at, row in enumerate(plain) if len(row) - row.count("") > 1), len(rows))
    if not 1 < len(rows) - titles <= _MOST_LEVELS:
        return plain
    levels = [accumulate(row, _spanning) for row in rows[titles:]]
    names = [" ".join(dict.fromkeys(filter(None, column))) for column in zip_longest(*levels, fillvalue="")]
    return [*plain[:titles], names]


def _spanning(left: str, cell: str) -> str:
    return left if cell == _AS_LEFT else cell


def _span(attribute: str | None) -> int:
    return int(attribute) if attribute and re.fullmatch(r"[1-9][0-9]{0,3}", attribute) else 1


def _joint(marks: re.Match[str]) -> str:
    """Returns what to put where tags stood: nothing, unless they parted two numbers."""
    before = marks.string[marks.start() - 1 : marks.start()]
    after = marks.string[marks.end() : marks.end() + 1]
    if not (before.isdigit() and (after.isdigit() or after in ("-", "−"))):
        return ""
    if _RAISED in marks[0]:
        return "^"
    return "_" if _LOWERED in marks[0] else " "


def _joined(parts: list[str]) -> str:
    """Joins the parts, collapses their white space, and turns the marks in them into text."""
    text = _JOINTS.sub(_joint, "".join(parts))
    text = " ".join(text.split())
    text = _BREAKS.sub(lambda marks: "\n\n" if _PARAGRAPH in marks[0] else "\n", text)
    return text.replace(" \n", "\n").strip()

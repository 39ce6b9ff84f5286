"""Reads the text and the tables of a web page."""

import re
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

from lxml import etree

from ctxwire.compression.readers.delimited import records_of

_UNSEEN = frozenset(["script", "style", "svg", "template"])
_BLOCKS = re.compile(
    r"p|div|h[1-6]|[uod]l|li|dt|pre|table|title|section|article|header|footer|nav|aside|main|blockquote|form|hr|"
    r"figure|figcaption|caption|details|summary|option"
).fullmatch
_LEAST_ROWS, _WIDEST_SPANNED, _MOST_LEVELS, _LONGEST_LABEL = 5, 50, 4, 200
_AMOUNT = re.compile(r"\W{0,3}\d[\d.,' ]*\W{0,2}").fullmatch
# A place in a heading that the cell to its left spans.
_AS_LEFT = "\x05"
# Stand for line breaks until the white space of the source has been collapsed.
_LINE, _PARAGRAPH = "\x00", "\x01"
# Where tags part two digits, which would otherwise read as one number.
_BETWEEN_ELEMENTS, _RAISED, _LOWERED = "\x02", "\x03", "\x04"
_JOINTS = re.compile(r"[\x02-\x04]++")
_STRUCK = frozenset(["del", "s", "strike"])
_BREAKS = re.compile(r"[\x00\x01][\x00\x01 ]*")


class WebPage(NamedTuple):
    text: str
    # Those that look like data, by caption or number, and the text that is outside them.
    tables: dict[str, list[dict[str, str]]]
    other_text: str


def read_html(text: str, *, links: bool) -> WebPage:
    reader = _Reader(links)
    parser = etree.HTMLParser(target=reader, encoding="utf-8", no_network=True, huge_tree=True)  # type: ignore[arg-type]
    parser.feed(text.encode(errors="replace"))
    parser.close()
    whole = _joined(reader.parts)
    return WebPage(whole, reader.tables, _joined(reader.outside_tables()) if reader.tables else whole)


class _Reader:
    """A parser target, since a tree would have a limit on its depth that unclosed tags can reach."""

    def __init__(self, links: bool) -> None:
        self.parts: list[str] = []
        self.tables: dict[str, list[dict[str, str]]] = {}
        self._links = links
        self._hidden = self._verbatim = 0
        self._href = ""
        # Of the innermost table: where it and its open cell start among the parts, and its rows.
        self._table = self._cell = 0
        self._rows: list[list[str]] = []
        self._width = self._height = 1
        # By column, the cells that reach down from a row above: their texts, and the last row that they are in.
        self._reaching: dict[int, tuple[str, int]] = {}
        self._last_end = -1
        # How many of the first rows have only <th> cells.
        self._headings = 0
        self._data_tables: list[tuple[int, int]] = []

    def start(self, tag: str, attributes: dict[str, Any]) -> None:
        self._hidden += tag in _UNSEEN
        self._verbatim += tag == "pre"
        if tag in ("td", "th"):
            self.parts.append(" | ")
            self._cell = len(self.parts)
            if tag == "td":
                self._headings = min(self._headings, max(len(self._rows) - 1, 0))
            self._width, self._height = min(_span(attributes.get("colspan")), 20), _span(attributes.get("rowspan"))
        elif tag == "tr":
            self.parts.append(_LINE)
            self._headings += self._headings == len(self._rows)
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
                self._table, self._rows, self._reaching, self._headings = len(self.parts), [], {}, 0
        elif tag in _STRUCK:
            self.data("~~")
        elif tag in ("sup", "sub"):
            self.parts.append(_RAISED if tag == "sup" else _LOWERED)
        elif self._last_end == len(self.parts):
            self.parts.append(_BETWEEN_ELEMENTS)

    def end(self, tag: str) -> None:
        self._hidden -= tag in _UNSEEN
        self._verbatim -= tag == "pre"
        if tag in ("td", "th"):
            if self._rows and self._cell:
                self._end_cell()
            self._cell = 0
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
        if not self._hidden:
            self.parts.append(text.replace("\n", _LINE) if self._verbatim else text)

    def close(self) -> None:
        pass

    def outside_tables(self) -> list[str]:
        edges = [0, *(edge for table in self._data_tables for edge in table), len(self.parts)]
        return [part for start, end in zip(edges[::2], edges[1::2], strict=True) for part in self.parts[start:end]]

    def _end_cell(self) -> None:
        self._carry_down()
        row, own = self._rows[-1], " ".join(_joined(self.parts[self._cell :]).split())
        for text in [own, *[_AS_LEFT if self._headings == len(self._rows) else ""] * (self._width - 1)]:
            if self._height > 1 and len(row) < _WIDEST_SPANNED:
                # An amount that came again in each row would be added as often. The first column holds labels.
                is_once = len(text) > _LONGEST_LABEL or (row and _AMOUNT(text))
                self._reaching[len(row)] = "" if is_once else text, len(self._rows) + self._height - 1
            row.append(text)

    def _carry_down(self) -> None:
        row = self._rows[-1]
        while (above := self._reaching.get(len(row))) and above[1] >= len(self._rows):
            row.append(above[0])

    def _end_table(self) -> None:
        rows = list(map(tuple, [*_one_heading(self._rows[: self._headings]), *self._rows[self._headings :]]))
        if len(self._rows) >= _LEAST_ROWS and (found := records_of(rows, is_certain=True)):
            self.tables[f"table{len(self.tables) + 1}"] = found.records
            self._data_tables.append((self._table, len(self.parts)))
            self.parts += [f"{_PARAGRAPH}{line}" for line in found.notes]
        self._rows = []


def _one_heading(rows: list[list[str]]) -> list[list[str]]:
    """Any titles, then the levels of the heading as one row: "sales" over "2023" is "sales 2023"."""
    plain = [[cell.replace(_AS_LEFT, "") for cell in row] for row in rows]
    first = next((at for at, row in enumerate(plain) if len(row) - row.count("") > 1), len(rows))
    if not 1 < len(rows) - first <= _MOST_LEVELS:
        return plain
    levels = [accumulate(row, _spanning) for row in rows[first:]]
    columns = zip_longest(*levels, fillvalue="")
    return [*plain[:first], [" ".join(dict.fromkeys(filter(None, column))) for column in columns]]


def _spanning(left: str, cell: str) -> str:
    return left if cell == _AS_LEFT else cell


def _span(attribute: str | None) -> int:
    return int(attribute) if attribute and re.fullmatch(r"[1-9][0-9]{0,3}", attribute) else 1


def _joint(found: re.Match[str]) -> str:
    before, after = found.string[found.start() - 1 : found.start()], found.string[found.end() : found.end() + 1]
    if not (before.isdigit() and (after.isdigit() or after in ("-", "−"))):
        return ""
    return "^" if _RAISED in found[0] else "_" if _LOWERED in found[0] else " "


def _joined(parts: list[str]) -> str:
    text = " ".join(_JOINTS.sub(_joint, "".join(parts)).split())
    return _BREAKS.sub(lambda found: "\n\n" if _PARAGRAPH in found[0] else "\n", text).replace(" \n", "\n").strip()

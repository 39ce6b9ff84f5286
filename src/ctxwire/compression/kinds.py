"""Recognises what kind of payload a text is, and reads it."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ctxwire.compression.digest import Digest
from ctxwire.compression.nested.dialects import read_nested
from ctxwire.compression.nested.digest import Nested
from ctxwire.compression.query import Query
from ctxwire.compression.readers.aligned import read_aligned
from ctxwire.compression.readers.delimited import read_delimited
from ctxwire.compression.readers.html import read_html
from ctxwire.compression.readers.literals import read_literals
from ctxwire.compression.readers.sheets import Sheet
from ctxwire.compression.readers.values import dump, minified, one_or_list, read_framed, read_json
from ctxwire.compression.readers.vertical import read_vertical
from ctxwire.compression.readers.xml import is_plain_data, read_xml, without_indentation
from ctxwire.compression.records.digest import Data, Records
from ctxwire.compression.records.layout import tabulated
from ctxwire.compression.records.writer import Condense
from ctxwire.compression.text.log_lines import without_colours, without_repeats
from ctxwire.compression.text.logs import Log
from ctxwire.compression.text.prose import Prose
from ctxwire.compression.text.sentences import is_prose
from ctxwire.model.values import media_type

_HTML = re.compile(r"<!doctype html|<(?:html|head|body|div|p|table|article|h[1-6]|ul|section|main)[\s>]", re.IGNORECASE)
# A README may begin with a block of HTML.
_MARKDOWN_HEADING = re.compile(r"\n\n## \w[^\n<]*\n\n")
_LINKS = re.compile(r"\b(?:links?|urls?|href|download)\b|链接|网址")
# Markup and JSON show themselves within this many characters.
_START_LENGTH = 1000


class Layout(NamedTuple):
    """A layout is all of a payload's content in fewer tokens. It is written lazily, since most often it won't fit."""

    pieces: Callable[[], Iterable[str]]
    # What it leaves out that is not content, such as "markup".
    omitted: str = ""
    # This is asked only if the layout fits, since it takes another pass over the payload.
    is_faithful: Callable[[], bool] = lambda: True
    # It has at least so many characters, which may show at a glance that it is hopeless.
    least_length: int = 0


class Payload(NamedTuple):
    """A payload that has been read has layouts to try in order, and a digest for when none of them fits."""

    layouts: list[Layout]
    digest: Callable[[], Digest]


def read_payload(text: str, content_type: str | None, query: Query, condense: Condense) -> Payload:
    """Reads the text as the first kind that it can be: JSON, a literal, markup, nested text, a table or plain text.

    Tools often send the wrong content type, so that only settles what the text itself leaves open.

    Raises:
        TooDeep: The payload is nested too deeply.
    """
    media = media_type(content_type)
    start = text[:_START_LENGTH].lstrip()

    values = read_json(text)
    if values:
        return _json_payload(text, values, query, condense)

    values = read_literals(text)
    if values:
        return _literal_payload(Data(text, one_or_list(values), is_typed=True), query, condense)

    markup = None
    if ("html" in media and "<" in text) or (_starts_as_html(start, media) and not _MARKDOWN_HEADING.search(text)):
        markup = _html_payload(text, query, condense)
    elif start.startswith("<"):
        markup = _xml_payload(text, query, condense)
    if markup:
        return markup

    framed = read_framed(text, lambda inside: read_json(inside) or read_literals(inside))
    if framed:
        return _literal_payload(Data(text, framed, is_typed=True), query, condense)

    text = without_colours(text if "\n" in text else text.replace("\r", "\n"))
    is_declared_a_table = media.endswith(("csv", "tab-separated-values", "tsv"))
    sheet = read_vertical(text) or read_aligned(text)
    nested = None if sheet else read_nested(text, media)
    if nested:
        # No layout is tighter and keeps every line's place and indentation.
        return Payload([], lambda: Nested(nested, query))
    if not sheet and not start.startswith(("{", "[{", "<")):
        sheet = read_delimited(text, is_certain=is_declared_a_table)
    return _sheet_payload(text, sheet, query, condense) if sheet else read_plain(text, query)


def read_plain(text: str, query: Query) -> Payload:
    """Reads the text as prose or as a log, whatever structure it may have."""
    kind = Prose if is_prose(text) else Log
    return Payload([Layout(lambda: without_repeats(text))], lambda: kind(text, query))


def _json_payload(text: str, values: list[Any], query: Query, condense: Condense) -> Payload:
    def has_no_repeated_key() -> bool:
        # A repeated key is lost in parsing, and the minified text still has it.
        return "".join(map(dump, values)) == "".join(minified(text)).replace("\n", "")

    value = one_or_list(values)
    layouts = [
        Layout(lambda: minified(text.strip()), least_length=_least_minified_length(text)),
        Layout(lambda: tabulated(value, is_typed=True), is_faithful=has_no_repeated_key),
    ]
    return _records_payload(Data(text, value, is_typed=True), layouts, query, condense)


def _literal_payload(data: Data, query: Query, condense: Condense) -> Payload:
    layouts = [Layout(lambda: [dump(data.value)]), Layout(lambda: tabulated(data.value, is_typed=True))]
    return _records_payload(data, layouts, query, condense)


def _html_payload(text: str, query: Query, condense: Condense) -> Payload | None:
    page = read_html(text, links=bool(_LINKS.search(query.lower)))
    layouts = [Layout(lambda: [page.text], "markup")]
    is_mostly_tables = len(page.other_text) * 2 < len(page.text)
    if page.tables and (query.wants_facts or is_mostly_tables):
        value = {"text": page.other_text, **page.tables} if page.other_text else page.tables
        return _records_payload(Data(text, value, is_typed=False, doubt=page.doubt), layouts, query, condense)
    if page.text:
        return Payload(layouts, lambda: Prose(page.text, query, also_omitted=" and markup"))
    return None


def _xml_payload(text: str, query: Query, condense: Condense) -> Payload | None:
    tree = read_xml(text)
    if not tree:
        return None
    layouts = [
        Layout(lambda: [without_indentation(text)]),
        Layout(lambda: tabulated(tree, is_typed=False), "markup and comments", lambda: is_plain_data(text)),
    ]
    return _records_payload(Data(text, tree, is_typed=False), layouts, query, condense)


def _sheet_payload(text: str, sheet: Sheet, query: Query, condense: Condense) -> Payload:
    value = {"notes": "\n".join(sheet.notes), "records": sheet.records} if sheet.notes else sheet.records
    omitted = "the places of notes" if sheet.notes else ""
    layouts = [Layout(lambda: tabulated(value, is_typed=False), omitted)]
    return _records_payload(Data(text, value, is_typed=False, doubt=sheet.doubt), layouts, query, condense)


def _records_payload(data: Data, layouts: list[Layout], query: Query, condense: Condense) -> Payload:
    # The digest is made at once, so that a value nested too deeply is refused while it is being read.
    digest = Records(data, query, condense)
    length = digest.least_length()
    layouts = [layout._replace(least_length=max(layout.least_length, length)) for layout in layouts]
    return Payload(layouts, lambda: digest)


def _least_minified_length(text: str) -> int:
    # An escape such as \u00e9 may become one character.
    return len(text) - sum(map(text.count, " \t\n")) - (len("\\u00e9") - 1) * text.count("\\")


def _starts_as_html(start: str, media: str) -> bool:
    tag = _HTML.search(start) if start.startswith("<") else None
    if not tag:
        return False
    # XML may have a <table> or a <section> too, so such a tag counts only if it comes first.
    return "html" in tag[0].lower() or (tag.start() == 0 and "xml" not in media)

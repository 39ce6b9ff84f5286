"""Recognises what kind of payload a text is, and reads it."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ctxwire.compression.digest import Digest
from ctxwire.compression.query import Query
from ctxwire.compression.readers.aligned import read_aligned
from ctxwire.compression.readers.delimited import read_delimited
from ctxwire.compression.readers.html import read_html
from ctxwire.compression.readers.sheets import Sheet
from ctxwire.compression.readers.values import dump, minified, one_or_list, read_framed_json, read_json
from ctxwire.compression.readers.xml import is_plain_data, read_xml, without_indentation
from ctxwire.compression.records.digest import Records
from ctxwire.compression.records.layout import tabulated
from ctxwire.compression.records.writer import Condense
from ctxwire.compression.text.log_lines import without_repeats
from ctxwire.compression.text.logs import Log
from ctxwire.compression.text.prose import Prose
from ctxwire.compression.text.sentences import is_prose
from ctxwire.model.values import media_type

_HTML = re.compile(r"<!doctype html|<(?:html|head|body|div|p|table|article|h[1-6]|ul|section|main)[\s>]", re.IGNORECASE)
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


class Payload(NamedTuple):
    """A payload that has been read has layouts to try in order, and a digest for when none of them fits."""

    layouts: list[Layout]
    digest: Callable[[], Digest]


def read_payload(text: str, content_type: str | None, query: Query, condense: Condense) -> Payload:
    """Reads the text as the first kind that it can be: JSON, HTML, XML, framed JSON, a table or plain text.

    Tools often send the wrong content type, so that only settles what the text itself leaves open.

    Raises:
        TooDeep: The payload is nested too deeply.
    """
    media = media_type(content_type)
    start = text[:_START_LENGTH].lstrip()

    values = read_json(text)
    if values:
        return _json_payload(text, values, query, condense)

    markup = None
    if ("html" in media and "<" in text) or _starts_as_html(start, media):
        markup = _html_payload(text, query, condense)
    elif start.startswith("<"):
        markup = _xml_payload(text, query, condense)
    if markup:
        return markup

    framed = read_framed_json(text)
    if framed:
        return _records_payload(framed, [Layout(lambda: [dump(framed)])], query, condense, is_typed=True)

    if not start.startswith(("{", "[{", "<")):
        is_declared_a_table = media.endswith(("csv", "tab-separated-values", "tsv"))
        sheet = read_aligned(text) or read_delimited(text, is_certain=is_declared_a_table)
        if sheet:
            return _sheet_payload(sheet, query, condense)
    return read_plain(text, query)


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
        Layout(lambda: minified(text.strip())),
        Layout(lambda: tabulated(value, is_typed=True), is_faithful=has_no_repeated_key),
    ]
    return _records_payload(value, layouts, query, condense, is_typed=True)


def _html_payload(text: str, query: Query, condense: Condense) -> Payload | None:
    page = read_html(text, links=bool(_LINKS.search(query.lower)))
    layouts = [Layout(lambda: [page.text], "markup")]
    is_mostly_tables = len(page.other_text) * 2 < len(page.text)
    if page.tables and (query.wants_facts or is_mostly_tables):
        value = {"text": page.other_text, **page.tables} if page.other_text else page.tables
        return _records_payload(value, layouts, query, condense, is_typed=False)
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
    return _records_payload(tree, layouts, query, condense, is_typed=False)


def _sheet_payload(sheet: Sheet, query: Query, condense: Condense) -> Payload:
    value = {"notes": "\n".join(sheet.notes), "records": sheet.records} if sheet.notes else sheet.records
    omitted = "the places of notes" if sheet.notes else ""
    layouts = [Layout(lambda: tabulated(value, is_typed=False), omitted)]
    return _records_payload(value, layouts, query, condense, is_typed=False)


def _records_payload(value: Any, layouts: list[Layout], query: Query, condense: Condense, *, is_typed: bool) -> Payload:
    # The digest is made at once, so that a value nested too deeply is refused while it is being read.
    digest = Records(value, query, condense, is_typed=is_typed)
    return Payload(layouts, lambda: digest)


def _starts_as_html(start: str, media: str) -> bool:
    tag = _HTML.search(start) if start.startswith("<") else None
    if not tag:
        return False
    # XML may have a <table> or a <section> too, so such a tag counts only if it comes first.
    return "html" in tag[0].lower() or (tag.start() == 0 and "xml" not in media)

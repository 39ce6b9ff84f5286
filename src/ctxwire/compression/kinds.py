"""Recognises what kind of payload a text is, and reads it."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ctxwire.compression.page import Digest
from ctxwire.compression.query import Query
from ctxwire.compression.readers.delimited import read_aligned, read_delimited
from ctxwire.compression.readers.html import read_html
from ctxwire.compression.readers.values import dump, minified, only, read_framed_json, read_json
from ctxwire.compression.readers.xml import is_data, read_xml, without_indentation
from ctxwire.compression.records.digest import Records
from ctxwire.compression.records.layout import tabulated
from ctxwire.compression.records.writer import Condense
from ctxwire.compression.text.logs import Log, without_repeats
from ctxwire.compression.text.prose import Prose, is_prose
from ctxwire.model.values import media_type

_HTML = re.compile(r"<!doctype html|<(?:html|head|body|div|p|table|article|h[1-6]|ul|section|main)[\s>]", re.IGNORECASE)
_LINKS = re.compile(r"\b(?:links?|urls?|href|download)\b|链接|网址")


class Layout(NamedTuple):
    """All of a payload's content in fewer tokens. It is written lazily, since most often it will not fit."""

    pieces: Callable[[], Iterable[str]]
    omitted: str = ""
    # Asked only if it fits.
    is_faithful: Callable[[], bool] = lambda: True


class Payload(NamedTuple):
    layouts: list[Layout]
    digest: Callable[[], Digest]


def read(text: str, content_type: str | None, query: Query, condense: Condense) -> Payload:
    """Tools often send the wrong content type, so it only settles what the text itself leaves open."""
    media, start = media_type(content_type), text[:1000].lstrip()

    def records(value: Any, *layouts: Layout, is_typed: bool = False) -> Payload:
        digest = Records(value, query, condense, is_typed=is_typed)
        return Payload(list(layouts), lambda: digest)

    if values := read_json(text):
        value = only(values)
        # A repeated key is lost in parsing, and the minified text still has it.
        table = Layout(
            lambda: tabulated(value, is_typed=True),
            is_faithful=lambda: "".join(map(dump, values)) == "".join(minified(text)).replace("\n", ""),
        )
        return records(value, Layout(lambda: minified(text.strip())), table, is_typed=True)
    if ("html" in media and "<" in text) or (start.startswith("<") and _is_html(start, media)):
        page = read_html(text, links=bool(_LINKS.search(query.lower)))
        layout = Layout(lambda: [page.text], "markup")
        if page.tables and (query.wants_facts or len(page.other_text) * 2 < len(page.text)):
            return records({"text": page.other_text, **page.tables} if page.other_text else page.tables, layout)
        if page.text:
            return Payload([layout], lambda: Prose(page.text, query, also_omitted=" and markup"))
    elif start.startswith("<") and (tree := read_xml(text)):
        table = Layout(lambda: tabulated(tree, is_typed=False), "markup and comments", lambda: is_data(text))
        return records(tree, Layout(lambda: [without_indentation(text)]), table)
    if framed := read_framed_json(text):
        return records(framed, Layout(lambda: [dump(framed)]), is_typed=True)
    is_table = media.endswith(("csv", "tab-separated-values", "tsv"))
    if not start.startswith(("{", "[{", "<")) and (
        sheet := read_aligned(text) or read_delimited(text, is_certain=is_table)
    ):
        value = {"notes": "\n".join(sheet.notes), "records": sheet.records} if sheet.notes else sheet.records
        return records(
            value, Layout(lambda: tabulated(value, is_typed=False), "the places of notes" * bool(sheet.notes))
        )
    return read_plain(text, query)


def read_plain(text: str, query: Query) -> Payload:
    kind = Prose if is_prose(text) else Log
    return Payload([Layout(lambda: without_repeats(text))], lambda: kind(text, query))


def _is_html(start: str, media: str) -> bool:
    found = _HTML.search(start)
    return bool(found and ("html" in found[0].lower() or (found.start() == 0 and "xml" not in media)))

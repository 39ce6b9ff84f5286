"""An entry or a document, beside what a model call got of it."""

import asyncio
from collections.abc import Sequence
from functools import partial

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from ctxwire.inspector import answers, sent_texts
from ctxwire.inspector.calls import fate_of
from ctxwire.inspector.comparisons import NotOnRecord
from ctxwire.inspector.long_texts import Part, part_of
from ctxwire.inspector.pages.opened import Opened, number_in, search_in
from ctxwire.inspector.rows import Row
from ctxwire.inspector.tool_names import with_tools


async def entry(request: Request) -> Response:
    opened = await Opened.of(request)
    source = opened.rows
    version = number_in(request, "version") or 0
    found = await source.between(version, version, whole=True)
    if not found:
        raise NotOnRecord(f"There is no version {version}: the conversation is at version {source.latest}.")
    [row] = await with_tools(found, source)
    passages = row.passages
    originals = [passage.text for passage in passages]
    if "raw" in request.query_params:
        return _whole_text(request, originals)

    named = opened.call_if_named()
    reading = answers.Reading(named, None)
    if row.is_message and not named:
        reading = await answers.first_reading(row, opened.calls, source)
    chosen = reading.call
    shortened = {}
    if chosen and version in chosen.snapshot.compressed:
        shortened = sent_texts.shortened_texts(await opened.replayer(chosen), row)
    since = [one for one in reversed(opened.calls) if row.is_message and one.snapshot.version >= version]
    values = {
        "row": row,
        "passages": list(zip(passages, await _parts_of(request, originals), strict=True)),
        "search": search_in(request),
        "named": named,
        "call": chosen,
        "unexplained": reading.unexplained,
        "fate": chosen and fate_of(row, chosen.snapshot, source),
        "shortened": shortened,
        "behind": await answers.call_behind(row, opened.calls, source) if row.is_answer else None,
        "fates": [(one, fate_of(row, one.snapshot, source)) for one in since],
        "rest": _beside_text(row),
    }
    return opened.render("entry.html", values)


async def document(request: Request) -> Response:
    opened = await Opened.of(request)
    chosen = opened.call()
    name = request.query_params.get("name", "")
    is_sent = name in chosen.snapshot.documents
    replayer = await opened.replayer(chosen)
    original = await sent_texts.original_document(replayer, name, opened.rows)
    if original is None and not is_sent and name not in chosen.snapshot.omitted_documents:
        raise NotOnRecord(f"That model call had no document {name!r:.80}.")
    originals = [] if original is None else [original]
    if "raw" in request.query_params:
        return _whole_text(request, originals)
    values = {
        "call": chosen,
        "name": name,
        "search": search_in(request),
        "originals": await _parts_of(request, originals),
        "is_sent": is_sent,
        "sent": sent_texts.document_as_sent(replayer, name) if is_sent else None,
    }
    return opened.render("document.html", values)


async def _parts_of(request: Request, texts: Sequence[str]) -> list[Part]:
    may_indent = "stored" not in request.query_params
    lay_out = partial(part_of, number=number_in(request, "part"), search=search_in(request), may_indent=may_indent)
    # A result may have many megabytes.
    return await asyncio.to_thread(lambda: [lay_out(text) for text in texts])


def _whole_text(request: Request, texts: Sequence[str]) -> Response:
    index = number_in(request, "raw") or 0
    if index >= len(texts):
        raise NotOnRecord("There is no such text.")
    return PlainTextResponse(texts[index])


def _beside_text(row: Row) -> dict[str, object]:
    """Returns the entry without its content, if the page's text shows all of that already."""
    described = row.to_dict()
    if not row.is_message:
        return described
    body = described["message"]
    if isinstance(body.get("content"), str):
        described["message"] = {name: value for name, value in body.items() if name != "content"}
    return described

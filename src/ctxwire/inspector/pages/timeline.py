"""A conversation's entries and model calls, or those that match a search."""

from starlette.requests import Request
from starlette.responses import Response

from ctxwire.conversation.catalog.family import children_of
from ctxwire.conversation.catalog.listing import to_header
from ctxwire.inspector import charts
from ctxwire.inspector.calls import fate_of, with_calls
from ctxwire.inspector.markup import link
from ctxwire.inspector.pages.opened import Opened, number_in, search_in
from ctxwire.inspector.text_search import search_conversation
from ctxwire.inspector.tool_names import with_tools

_ENTRIES_A_PAGE = 100


async def timeline(request: Request) -> Response:
    opened = await Opened.of(request)
    source = opened.rows
    search = search_in(request)
    end = source.latest + 1
    before = min(number_in(request, "before") or end, end)
    chosen = opened.call_if_named()

    matches = None
    if search:
        matches = await search_conversation(source, opened.calls, search, before, _ENTRIES_A_PAGE)
        rows = matches.rows
        calls = matches.calls
    else:
        rows = await source.between(before - _ENTRIES_A_PAGE, before - 1)
        calls = [one for one in opened.calls if before - len(rows) <= one.snapshot.version < before]
    rows = await with_tools(rows, source)

    snapshots = [one.snapshot for one in opened.calls]
    values = {
        "header": await to_header(source.log, source.page),
        "children": sorted(await children_of(source.log.store, source.log.address)),
        "rows": rows,
        "events": with_calls(rows, calls),
        "call": chosen,
        "fates": {row.version: fate_of(row, chosen.snapshot, source) for row in rows} if chosen else {},
        "off_record": opened.on_record.answers_before(rows),
        "rolled_back": opened.on_record.rolled_back,
        "per_turn": charts.per_turn(rows),
        "per_call": charts.per_call(snapshots, lambda one: link("/call", source.log.address, call=one.id)),
        "search": search,
        "matches": matches,
        "before": before,
        "page_size": _ENTRIES_A_PAGE,
    }
    return opened.render("timeline.html", values)

"""The pages that span conversations."""

from starlette.requests import Request
from starlette.responses import Response

from ctxwire.conversation.prompts import snapshots
from ctxwire.inspector import id_search, lookup
from ctxwire.inspector.arms import arms_of
from ctxwire.inspector.markup import render
from ctxwire.inspector.pages.opened import filter_in, search_in

_CONVERSATIONS_A_PAGE = 50
# The policies page reads the recorded prompts of each, so it takes only the newest.
_CONVERSATIONS_SAMPLED = 200


async def conversations(request: Request) -> Response:
    store = request.app.state.store
    wanted = filter_in(request)
    search = search_in(request)
    cursor = request.query_params.get("cursor")
    # The search for ids goes on in older conversations apart from the list of those that have the name.
    ids_cursor = request.query_params.get("ids_cursor")
    if search:
        listing = await lookup.named(store, wanted, search, _CONVERSATIONS_A_PAGE, cursor)
    else:
        listing = await lookup.newest(store, wanted, _CONVERSATIONS_A_PAGE, cursor)
    values = {
        "wanted": wanted,
        "search": search,
        "items": [(lookup.address_of(one), one) for one in listing.items],
        "cursor": listing.cursor,
        "ids": await id_search.search_ids(store, wanted, search, ids_cursor) if search and not cursor else None,
        "is_continued": bool(ids_cursor),
        "entries_searched": id_search.ENTRIES_SEARCHED,
    }
    return render("conversations.html", values)


async def policies(request: Request) -> Response:
    store = request.app.state.store
    wanted = lookup.Filter(*((part or "").strip() or None for part in filter_in(request)))
    sample = (await lookup.newest(store, wanted, _CONVERSATIONS_SAMPLED)).items
    recorded = [await snapshots.snapshots(lookup.log_of(store, lookup.address_of(one))) for one in sample]
    return render("policies.html", {"wanted": wanted, "sampled": len(sample), "arms": arms_of(recorded)})

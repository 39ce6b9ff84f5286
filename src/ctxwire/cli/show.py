"""`ctxwire show`."""

import shutil
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any

import typer

from ctxwire.cli.addresses import App, AsJson, Scenario, Tenant, User, locate, options_for
from ctxwire.cli.stores import ArchiveUrl, StoreOrObject, open_for_looking, working_on
from ctxwire.cli.terminal import count_of, outcomes_of, progress, say, say_block, say_json
from ctxwire.conversation.catalog.listing import to_header
from ctxwire.conversation.log.reader import of_one_history
from ctxwire.conversation.store import Store
from ctxwire.inspector import lookup
from ctxwire.inspector.calls import Call, calls_on_record, with_calls
from ctxwire.inspector.rows import Row, Rows
from ctxwire.inspector.safe_text import one_line
from ctxwire.model.header import Listing, Overview

_LISTED = 50
_COLOURS = {"user": "blue", "assistant": "green", "tool": "yellow", "function": "yellow"}
_WRITER_WIDTH, _LEAST_TEXT_WIDTH = 24, 60


def show(
    conversation: Annotated[str | None, typer.Argument(help="Its id. Without one, conversations are listed.")] = None,
    *,
    store: StoreOrObject,
    archive: ArchiveUrl = None,
    user: User = None,
    tenant: Tenant = None,
    app: App = None,
    scenario: Scenario = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest entries.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Print every text whole.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a conversation as a timeline: which service wrote what, and each model call."""
    wanted = lookup.Filter(tenant, user, app, scenario, conversation)
    opened = open_for_looking(store, archive)
    if conversation is None:
        _print_list(working_on(opened, lambda _: lookup.newest(opened, wanted, last or _LISTED)), as_json=as_json)
        return

    header, rows, calls = working_on(opened, lambda _: _read(opened, wanted, last, whole=full or as_json))
    if as_json:
        made = [{**call.snapshot.to_dict(), "service": call.record["service"]} for call in calls]
        say_json({**_described(header), "entries": [row.to_dict() for row in rows], "calls": made})
    else:
        _print_timeline(header, rows, calls, full=full)


@of_one_history
async def _read(
    store: Store, wanted: lookup.Filter, last: int | None, *, whole: bool
) -> tuple[Overview, list[Row], list[Call]]:
    log = await locate(store, wanted)
    source, rows = Rows(log, await log.existing_head(fields=None)), []
    count = min(last or source.latest, source.latest)
    with progress("Reading", count) as advance:
        async for batch in source.batches(source.latest - count + 1, source.latest, whole=whole):
            rows += batch
            advance(len(batch))
    calls = [call for call in await calls_on_record(source) if call.snapshot.version > source.latest - count]
    return to_header(log.address, source.page), rows, calls


def _described(overview: Overview) -> dict[str, Any]:
    described = {**lookup.address_of(overview)._asdict(), **asdict(overview)}
    del described["owner"]
    return {name: part.isoformat() if isinstance(part, datetime) else part for name, part in described.items()}


def _print_list(listing: Listing, *, as_json: bool) -> None:
    overviews, has_more = listing.items, listing.cursor is not None
    if as_json:
        say_json({"conversations": list(map(_described, overviews)), "more": has_more})
        return
    for one in overviews:
        changed = f"{one.updated_at:%Y-%m-%d %H:%M:%S}  {count_of(one.turn_count, 'turn'):>12}  "
        say(
            (changed, "bright_black"),
            (one.conversation_id, "cyan"),
            " ",
            one_line(options_for(lookup.address_of(one))),
        )
    if has_more or not overviews:
        typer.echo(
            "There are more. Raise --last, or pass --user." if has_more else "No conversation matches.", err=True
        )


def _print_timeline(header: Overview, rows: list[Row], calls: list[Call], *, full: bool) -> None:
    say((header.conversation_id, "cyan"), " ", one_line(options_for(lookup.address_of(header))))
    counts = f"{count_of(header.turn_count, 'turn')}, {count_of(header.tokens_used, 'token')}"
    say((f"{header.status.capitalize()} at version {header.version:,}: {counts}. Times are UTC.", "bright_black"))

    writers = [*(row.writer for row in rows), *(call.service for call in calls)]
    digits, width, day = len(str(header.version)), min(max(map(len, writers)), _WRITER_WIDTH), None
    room = max(shutil.get_terminal_size((160, 0)).columns - digits - width - 27, _LEAST_TEXT_WIDTH)
    for event in with_calls(rows, calls):
        at = event.at if isinstance(event, Row) else event.snapshot.at
        if at.date() != day:
            say((f"\n{(day := at.date())}", "bright_black"))
        version, writer = (event.version, event.writer) if isinstance(event, Row) else ("", event.service)
        lead = (
            (f"{version:>{digits}}  {at:%H:%M:%S}  ", "bright_black"),
            (f"{one_line(writer, width):{width}}  ", "cyan"),
        )
        if isinstance(event, Call):
            say(*lead, (f"{'model call':10}  {_about(event)}", "magenta"))
            continue
        label = f"{one_line(event.label, 10):10}  ", _COLOURS.get(event.label, "bright_black")
        notes = "".join(f"({note}) " for note in event.notes)
        say(*lead, label, (notes, "red"), "" if full else one_line(event.text, room - len(notes)))
        if full:
            say_block(event.text, digits + 2)


def _about(call: Call) -> str:
    snapshot = call.snapshot
    request = f"; request {snapshot.request_id}" if snapshot.request_id else ""
    return f"{sum(snapshot.tokens.values()):,} of {snapshot.budget:,} tokens; {outcomes_of(snapshot)}{request}"

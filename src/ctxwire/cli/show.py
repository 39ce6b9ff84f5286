"""`ctxwire show`."""

import shutil
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any

import typer

from ctxwire.cli.addresses import App, AsJson, ConversationId, Scenario, Tenant, User, locate, options_for
from ctxwire.cli.stores import ArchiveUrl, StoreOrObject, open_for_looking, run_and_close
from ctxwire.cli.terminal import count_of, outcomes_of, progress, say, say_block, say_json, waiting
from ctxwire.conversation.catalog.listing import to_header
from ctxwire.conversation.log.reader import retry_if_history_changed
from ctxwire.conversation.store import Store
from ctxwire.inspector import lookup
from ctxwire.inspector.calls import Call, OnRecord, calls_on_record, with_calls
from ctxwire.inspector.rows import Row, Rows
from ctxwire.inspector.safe_text import one_line
from ctxwire.inspector.tool_names import with_tools
from ctxwire.model.header import Listing, Overview

_LISTED_BY_DEFAULT = 50
_COLOURS = {"user": "blue", "assistant": "green", "tool": "yellow", "function": "yellow"}
# The widths of a timeline's columns, in characters.
_MOST_WRITER_WIDTH = 24
_LABEL_WIDTH = len("model call")
# The time of day, the label, the four gaps between columns, and one to spare so that no line wraps.
_FIXED_WIDTH = len("00:00:00") + _LABEL_WIDTH + 4 * 2 + 1
# In a narrow terminal, a line that wraps is better than a text too short to recognise.
_LEAST_TEXT_WIDTH = 60
_WIDTH_WITHOUT_TERMINAL = 160


def show(
    store: StoreOrObject,
    archive: ArchiveUrl = None,
    *,
    conversation: ConversationId = None,
    user: User = None,
    tenant: Tenant = None,
    app: App = None,
    scenario: Scenario = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest entries.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Print every text whole.")] = False,
    as_json: AsJson = False,
) -> None:
    """List conversations, or with --conversation print one: which service wrote what, and each model call."""
    wanted = lookup.Filter(tenant, user, app, scenario, conversation)
    opened = open_for_looking(store, archive)
    if conversation is None:
        with waiting("Listing"):
            listing = run_and_close(opened, lambda _: lookup.newest(opened, wanted, last or _LISTED_BY_DEFAULT))
        _print_list(listing, as_json=as_json)
        return

    header, rows, on_record = run_and_close(opened, lambda _: _read(opened, wanted, last, whole=full or as_json))
    calls = [call for call in on_record.calls if call.snapshot.version >= rows[0].version]
    if as_json:
        made = [{**call.snapshot.to_dict(), "service": call.record["service"]} for call in calls]
        say_json({**_described(header), "entries": [row.to_dict() for row in rows], "calls": made})
    else:
        _print_heading(header, rows, on_record)
        _print_timeline(header, rows, calls, full=full)


@retry_if_history_changed
async def _read(
    store: Store, wanted: lookup.Filter, last: int | None, *, whole: bool
) -> tuple[Overview, list[Row], OnRecord]:
    log = await locate(store, wanted)
    source = Rows(log, await log.existing_head(fields=None))
    rows = []
    count = min(last or source.latest, source.latest)
    with progress("Reading", count) as advance:
        async for batch in source.batches(source.latest - count + 1, source.latest, whole=whole):
            rows += batch
            advance(len(batch))
    return await to_header(log, source.page), await with_tools(rows, source), await calls_on_record(source)


def _described(overview: Overview) -> dict[str, Any]:
    described = {**lookup.address_of(overview)._asdict(), **asdict(overview)}
    del described["owner"]
    return {name: part.isoformat() if isinstance(part, datetime) else part for name, part in described.items()}


def _print_list(listing: Listing, *, as_json: bool) -> None:
    overviews = listing.items
    has_more = listing.cursor is not None
    if as_json:
        say_json({"conversations": list(map(_described, overviews)), "more": has_more})
        return
    for one in overviews:
        changed = f"{one.updated_at:%Y-%m-%d %H:%M:%S}  {count_of(one.turn_count, 'turn'):>12}  "
        say((changed, "bright_black"), *_as_options(one))
    if has_more:
        typer.echo("There are more. Raise --last, or pass --user.", err=True)
    elif not overviews:
        typer.echo("No conversation matches.", err=True)


def _as_options(overview: Overview) -> list[str | tuple[str, str]]:
    """Returns the options that name a conversation, ready to be pasted after any command."""
    owner = one_line(options_for(lookup.address_of(overview)))
    return ["--conversation ", (overview.conversation_id, "cyan"), " ", owner]


def _print_heading(header: Overview, rows: list[Row], on_record: OnRecord) -> None:
    say(*_as_options(header))
    counts = f"{count_of(header.turn_count, 'turn')}, {count_of(header.tokens_used, 'token')}"
    say((f"{header.status.capitalize()} at version {header.version:,}: {counts}. Times are UTC.", "bright_black"))
    answers = on_record.answers_before(rows)
    if answers:
        say((f"No model call is on record for the answers up to version {answers[-1].version:,}.", "yellow"))
    if on_record.rolled_back:
        say((f"Left out: {count_of(on_record.rolled_back, 'model call')} from before a rollback.", "yellow"))


def _print_timeline(header: Overview, rows: list[Row], calls: list[Call], *, full: bool) -> None:
    writers = [*(row.writer for row in rows), *(call.service for call in calls)]
    version_width = len(str(header.version))
    writer_width = min(max(map(len, writers)), _MOST_WRITER_WIDTH)
    line_width = shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns
    text_width = max(line_width - version_width - writer_width - _FIXED_WIDTH, _LEAST_TEXT_WIDTH)

    def lead(version: int | str, at: datetime, writer: str) -> list[tuple[str, str]]:
        return [
            (f"{version:>{version_width}}  {at:%H:%M:%S}  ", "bright_black"),
            (f"{one_line(writer, writer_width):{writer_width}}  ", "cyan"),
        ]

    day = None
    for event in with_calls(rows, calls):
        at = event.at if isinstance(event, Row) else event.snapshot.at
        if at.date() != day:
            day = at.date()
            say((f"\n{day}", "bright_black"))
        if isinstance(event, Call):
            say(*lead("", at, event.service), (f"model call  {_call_summary(event)}", "magenta"))
            continue
        label = f"{one_line(event.label, _LABEL_WIDTH):{_LABEL_WIDTH}}  "
        colour = _COLOURS.get(event.label, "bright_black")
        notes = "".join(f"({note}) " for note in event.notes)
        text = _with_tool_names(event)
        preview = "" if full else one_line(text, text_width - len(notes))
        say(*lead(event.version, at, event.writer), (label, colour), (notes, "red"), preview)
        if full:
            say_block(text, version_width + 2)


def _with_tool_names(row: Row) -> str:
    if not row.is_result:
        return row.text
    lines = []
    for passage in row.passages:
        asked = passage.asked
        lines.append(f"{asked.call.name} ({passage.call_id}): {passage.text}" if asked else passage.text)
    return "\n".join(lines)


def _call_summary(call: Call) -> str:
    snapshot = call.snapshot
    request = f"; request {snapshot.request_id}" if snapshot.request_id else ""
    return f"{sum(snapshot.tokens.values()):,} of {snapshot.budget:,} tokens; {outcomes_of(snapshot)}{request}"

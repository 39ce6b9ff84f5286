"""`ctxwire replay`."""

import difflib
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import typer

from ctxwire.assembly.prompt import Prompt
from ctxwire.cli.addresses import App, AsJson, ConversationId, Scenario, Tenant, User, candidates, locate
from ctxwire.cli.stores import ArchiveUrl, StoreOrObject, open_for_looking, run_and_close
from ctxwire.cli.terminal import count_of, outcomes_of, progress, say, say_block, say_json, waiting
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import retry_if_history_changed
from ctxwire.conversation.prompts import prompt_records, snapshots
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.errors import InvalidInput
from ctxwire.formats.neutral import Format
from ctxwire.inspector import comparisons, prompt_forms
from ctxwire.inspector.calls import Call, calls_on_record, fate_for
from ctxwire.inspector.comparisons import Difference, NotOnRecord, Replayer
from ctxwire.inspector.lookup import Filter, log_of
from ctxwire.inspector.rows import Rows
from ctxwire.inspector.safe_text import one_line

_COLOURS = {"kept": "blue", "recalled": "green", "summarised": "magenta", "dropped": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_PREVIEW_WIDTH = 80


class Asked(NamedTuple):
    """The options that choose a prompt, and those that change it."""

    request: str | None
    version: int | None
    policy: str | None
    budget: int | None


class Replayed(NamedTuple):
    """A prompt, and the `other` that a changed policy or budget gives."""

    prompt: Prompt
    is_recorded: bool = True
    other: Prompt | None = None
    differences: tuple[Difference, ...] = ()
    tools: Sequence[Any] = ()


def replay(
    store: StoreOrObject,
    archive: ArchiveUrl = None,
    *,
    conversation: ConversationId = None,
    request: Annotated[str | None, typer.Option(metavar="ID", help="A request, trace or snapshot id.")] = None,
    version: Annotated[int | None, typer.Option(min=1, metavar="N", help="The version that it was made from.")] = None,
    policy: Annotated[str | None, typer.Option(metavar="NAME", help="Show what this policy would change.")] = None,
    budget: Annotated[int | None, typer.Option(min=1, metavar="N", help="Show what this budget would change.")] = None,
    format: Annotated[str, typer.Option(metavar="API", help="chat, responses or anthropic.")] = "chat",
    user: User = None,
    tenant: Tenant = None,
    app: App = None,
    scenario: Scenario = None,
    as_json: AsJson = False,
) -> None:
    """Print a past prompt, by default the last, or how it differs under another policy or budget."""
    if conversation is None and request is None:
        raise InvalidInput("Name a conversation with --conversation ID, or a request with --request ID.")
    api = prompt_forms.check_format(format)
    wanted = Filter(tenant, user, app, scenario, conversation)
    asked = Asked(request, version, policy, budget)
    found = run_and_close(open_for_looking(store, archive), lambda opened: _replay(opened, wanted, asked))
    if as_json:
        say_json(_as_json(found, api))
    elif found.other:
        _print_change(found.prompt, found.other, found.differences, api)
    else:
        _print_prompt(found, api)


@retry_if_history_changed
async def _replay(store: Store, wanted: Filter, asked: Asked) -> Replayed:
    # Several users may have a conversation of one id, and a request's id tells those apart.
    if wanted.conversation_id and (wanted.user_id or not asked.request):
        log = await locate(store, wanted)
    else:
        log = await _log_that_served(store, wanted, asked.request or "")
    rows = Rows(log, await log.existing_head())
    calls, _ = await calls_on_record(rows)
    fitting = [call for call in calls if _is_asked_for(call, asked)]
    if not fitting and asked.version and asked.budget and not asked.request:
        policy = comparisons.policy_named(tenants_of(store).prompts, asked.policy) if asked.policy else None
        conversation = store.conversation(**log.address._asdict(), renew=False)
        with waiting("Assembling"):
            prompt = await conversation.assemble(budget=asked.budget, policy=policy, version=asked.version)
        return Replayed(prompt, is_recorded=False)
    if not fitting:
        versions = ", ".join(str(version) for version in sorted({call.snapshot.version for call in calls}))
        known = f"Those on record are of the versions {versions}" if calls else "The conversation has none"
        raise NotOnRecord(f"No such prompt is on record. {known}; --version N --budget N assembles any version anew.")
    if len(fitting) > 1 and (asked.request or asked.version):
        others = ", ".join(call.snapshot.id for call in fitting[:-1])
        typer.echo(
            f"This is the last of {len(fitting)} such prompts. For another, pass --request with: {others}", err=True
        )

    with waiting("Replaying"):
        replayer = await Replayer.of(store, log, fitting[-1])
        prompt = await replayer.prompt()
    caveat = replayer.caveat(prompt)
    if caveat:
        typer.echo(caveat, err=True)
    if asked.policy is None and asked.budget is None:
        return Replayed(prompt, tools=replayer.tools)
    doubt = None
    with waiting("Assembling"):
        other = await replayer.prompt(asked.policy, asked.budget)
        if other.snapshot.policy == prompt.snapshot.policy:
            doubt = await replayer.doubt(other if asked.budget is None else None)
        differences = await comparisons.differences([prompt.snapshot, other.snapshot], rows)
    if doubt:
        typer.echo(one_line(doubt), err=True)
    return Replayed(prompt, other=other, differences=tuple(differences), tools=replayer.tools)


def _is_asked_for(call: Call, asked: Asked) -> bool:
    has_id = asked.request is None or call.is_known_as(asked.request.strip())
    return has_id and asked.version in (None, call.snapshot.version)


async def _log_that_served(store: Store, wanted: Filter, request: str) -> Log:
    addresses = await candidates(store, wanted)
    with progress("Searching conversations", len(addresses)) as advance:
        for address in addresses:
            log = log_of(store, address)
            records = await snapshots.records(log)
            if any(prompt_records.is_known_as(record, request.strip()) for record in records):
                return log
            advance(1)
    raise NotOnRecord(
        f"None of {count_of(len(addresses), 'conversation')} has a prompt of the request {request} on record. "
        "`ctxwire show --conversation ID` lists those of one; an old one needs --archive."
    )


def _as_json(found: Replayed, format: Format) -> dict[str, Any]:
    def described(prompt: Prompt) -> dict[str, Any]:
        body = prompt_forms.body_of(prompt, format, found.tools)
        return {**body, "tokens": prompt.tokens, "snapshot": prompt.snapshot.to_dict()}

    result = {**described(found.prompt), "recorded": found.is_recorded}
    if found.other:
        changes = [
            {"version": row.version, "was": was.reason, "now": now.reason} for row, (was, now) in found.differences
        ]
        result |= {"other": described(found.other), "changes": changes}
    return result


def _print_figures(prompt: Prompt, title: str) -> None:
    snapshot = prompt.snapshot
    used = f"{sum(snapshot.tokens.values()):,} of {snapshot.budget:,} tokens"
    say(
        (title, "cyan"),
        f": {snapshot.conversation_id} at version {snapshot.version:,}, policy {one_line(snapshot.policy)}",
    )
    say(f"  {used}: ", ", ".join(f"{part} {count:,}" for part, count in snapshot.tokens.items() if count))
    say("  messages: ", outcomes_of(snapshot))
    if snapshot.compressed:
        say("  compressed versions: ", ", ".join(map(str, snapshot.compressed)))
    if snapshot.omitted_documents:
        say("  omitted documents: ", one_line(", ".join(snapshot.omitted_documents)))


def _print_prompt(found: Replayed, format: Format) -> None:
    prompt = found.prompt
    body = prompt_forms.body_of(prompt, format, found.tools)
    _print_figures(prompt, "As it was sent" if found.is_recorded else "Not on record, so assembled now")
    say()
    for decision in prompt.snapshot.decisions:
        fate = fate_for(decision.reason)
        versions = f"{decision.first}-{decision.last}" if decision.count > 1 else str(decision.first)
        say(f"{versions:>13}  ", (f"{fate.outcome:10}  ", _COLOURS[fate.outcome]), (fate.why, "bright_black"))
    for message in prompt_forms.outline(body):
        say("\n", (one_line(message.name), "cyan"))
        say_block("\n".join(prompt_forms.lines_of(message)), 0)


def _print_change(prompt: Prompt, other: Prompt, differences: tuple[Difference, ...], format: Format) -> None:
    _print_figures(prompt, "As it was sent")
    _print_figures(other, "Assembled again")
    say()
    for row, (was, now) in differences:
        change = f"{was.reason:>10} → {now.reason:10}  ", _COLOURS[now.outcome]
        say(f"{row.version:>6}  ", change, f"{row.label}: {one_line(row.text, _PREVIEW_WIDTH)}")
    before = _lines(prompt, format)
    after = _lines(other, format)
    lines = list(difflib.unified_diff(before, after, "as it was sent", "assembled again", lineterm=""))
    say("" if lines else "The prompts are the same.")
    for line in lines:
        say((line, _DIFF_COLOURS.get(line[0], "reset")))


def _lines(prompt: Prompt, format: Format) -> list[str]:
    messages = prompt_forms.outline(prompt_forms.body_of(prompt, format))
    return [f"{one.name:9} │ {line}" for one in messages for line in prompt_forms.lines_of(one)]

"""The commands that look after a store."""

import asyncio
import json
import logging
import sys
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ctxwire.cli.addresses import App, ConversationId, Scenario, Tenant, User
from ctxwire.cli.stores import ArchiveUrl, Replicas, StoreUrl, load_object, refuse_unused, until_signalled, with_store
from ctxwire.cli.telemetry import MetricsListen, observed
from ctxwire.cli.terminal import count_of, progress, waiting
from ctxwire.conversation.store import Store, tenants_of
from ctxwire.errors import InvalidConfig, InvalidInput
from ctxwire.inspector.safe_text import visible
from ctxwire.model.identity import DEFAULT_TENANT
from ctxwire.redaction.redactor import Redactor
from ctxwire.storage.factory import is_sqlite, open_redis

commands = typer.Typer()

_LEVEL_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@commands.command("archive")
def run_archiver(
    store: StoreUrl,
    archive: ArchiveUrl = None,
    *,
    retention: Annotated[
        str | None, typer.Option(metavar="RULE", help="Days, forever, or an async function as module:name.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Archive and sweep what is due, then exit.")] = False,
    review: Annotated[bool, typer.Option("--review", help="Apply a stricter rule to old conversations too.")] = False,
    metrics_listen: MetricsListen = None,
) -> None:
    """Copy what is written from Redis to the archive, and apply retention. Several may run at once."""
    if archive is None:
        raise InvalidConfig("Name the archive, with --archive or CTXWIRE_ARCHIVE.")
    logging.basicConfig(format="%(asctime)s %(message)s")

    async def work(opened: Store) -> None:
        [tiers] = tenants_of(opened).tiers
        if once:
            with progress("Archiving", 2) as advance:
                await tiers.adopt()
                advance(1)
                deleted = await opened.sweep(review=review)
            typer.echo(f"All is archived. Deleted {_conversations(deleted)} past retention.")
            return
        async with observed("archiver", opened, metrics_listen):
            archiving = tiers.archiver.run(first=[tiers.adopt, partial(tiers.sweep, review=review)])
            await until_signalled(archiving, "Archiving")
            await opened.flush()

    with_store(store, archive, work, retention=_retention_rule(retention))


@commands.command()
def erase(
    store: StoreUrl,
    archive: ArchiveUrl = None,
    *,
    conversation: ConversationId = None,
    user: Annotated[str, typer.Option(metavar="ID", help="The user who owns it.")],
    tenant: Annotated[str, typer.Option(metavar="ID", help="The user's tenant.")] = DEFAULT_TENANT,
    app: App = None,
    scenario: Scenario = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase all of the user's conversations.")] = False,
    replicas: Replicas = None,
) -> None:
    """Remove a conversation, or all that a user has, from every tier. This cannot be undone."""
    names_one = conversation is not None and not everything
    names_all = everything and conversation is None and app is None and scenario is None
    if not (names_one or names_all):
        raise InvalidInput("Pass either --conversation ID, with any --app and --scenario that it has, or --all.")

    async def work(opened: Store) -> int:
        await refuse_unused(store, archive)
        if conversation is None:
            return await opened.erase_user(user_id=user, tenant_id=tenant)
        one = opened.conversation(conversation, user_id=user, tenant_id=tenant, app_id=app, scenario_id=scenario)
        return await one.erase()

    with waiting("Erasing"):
        count = with_store(store, archive, work, replicas=replicas)
    tiers = "the store and the archive." if archive else "the store. No archive was named."
    typer.echo(f"Erased {_conversations(count)} from {tiers}")
    if not count:
        _say_where_it_looked(user, tenant)


@commands.command()
def export(
    store: StoreUrl,
    archive: ArchiveUrl = None,
    *,
    conversation: ConversationId = None,
    user: User = None,
    tenant: Tenant = None,
    app: App = None,
    scenario: Scenario = None,
) -> None:
    """Print the conversations that match as JSON Lines, one a line. With no option, print all."""
    options = {"user_id": user, "tenant_id": tenant, "conversation_id": conversation}
    filters = {name: value for name, value in options.items() if value is not None}

    async def work(opened: Store) -> int:
        await refuse_unused(store, archive)
        count = 0
        with progress("Exporting", wanted=not sys.stdout.isatty()) as advance:
            async for line in opened.export_lines(**filters):
                if not _is_within(line, app, scenario):
                    continue
                sys.stdout.buffer.write(visible(line).encode() if sys.stdout.isatty() else line.encode())
                count += 1
                advance(1)
        sys.stdout.buffer.flush()
        return count

    exported = with_store(store, archive, work)
    typer.echo(f"Exported {_conversations(exported)}.", err=True)
    if user and not exported:
        _say_where_it_looked(user, tenant or DEFAULT_TENANT)


@commands.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="What `ctxwire export` printed.")],
    store: StoreUrl,
    archive: ArchiveUrl = None,
    *,
    redact: Annotated[bool, typer.Option("--redact", help="Redact the built-in kinds of personal data.")] = False,
    ttl: Annotated[float | None, typer.Option(metavar="SECONDS", help="The ttl that your services use.")] = None,
) -> None:
    """Add the conversations of an export. Running it again adds only what is missing."""
    redactor = Redactor() if redact else None

    def lines() -> Generator[str]:
        with file.open(encoding="utf-8-sig") as text, progress("Importing bytes", file.stat().st_size) as advance:
            for line in text:
                yield line
                advance(len(line.encode()))

    try:
        with closing(lines()) as read:
            count = with_store(store, archive, lambda opened: opened.import_lines(read), redactor=redactor, ttl=ttl)
    except UnicodeDecodeError:
        raise InvalidInput(f"{file} is not UTF-8. Save it as UTF-8, and import it again.") from None
    typer.echo(f"Imported {_conversations(count)}.")


@commands.command()
def reindex(store: StoreUrl) -> None:
    """List each user's conversations in Redis again. Run it once after the last process of 0.1.0 has stopped."""
    from ctxwire.storage.redis.directory import Directory

    async def work() -> int:
        client = open_redis(store, timeout=30, replicas=0)
        try:
            return await Directory(client, replicated=False).rebuild()
        finally:
            await client.close()

    if is_sqlite(store):
        raise InvalidConfig("reindex is for Redis. SQLite keeps its own index.")
    with waiting("Listing"):
        count = asyncio.run(work())
    typer.echo(f"Listed {_conversations(count)}.")


@commands.command()
def doctor(store: StoreUrl, archive: ArchiveUrl = None, *, replicas: Replicas = None) -> None:
    """Check the servers' settings and the tables, and say what to change. Exits with 1 if there is a problem."""
    from ctxwire.storage.doctor import examine

    with waiting("Checking"):
        findings = asyncio.run(examine(store, archive, replicas or 0))
    last_subject = None
    for subject, level, text in findings:
        if subject != last_subject:
            typer.secho(subject, bold=True)
            last_subject = subject
        typer.echo(f"  {typer.style(level.ljust(8), fg=_LEVEL_COLOURS[level])} {text}")
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)


def _is_within(line: str, app: str | None, scenario: str | None) -> bool:
    """Says whether a line of an export is of this app and this scenario. None stands for any."""
    if app is None and scenario is None:
        return True
    exported = json.loads(line)
    return app in (None, exported.get("app_id")) and scenario in (None, exported.get("scenario_id"))


def _say_where_it_looked(user: str, tenant: str) -> None:
    """Names the tenant. One id in two tenants is two users, so only `show` and `replay` look in others."""
    advice = "`ctxwire show` lists conversations with the options that name them."
    typer.echo(f"Nothing matched for the user {user!r} of the tenant {tenant!r}. {advice}", err=True)


def _retention_rule(text: str | None) -> object:
    if text is None:
        return None
    if ":" in text:
        return load_object("retention rule", text)
    return int(text) if text.isdecimal() else text


def _conversations(count: int) -> str:
    return count_of(count, "conversation")

"""The commands for the context server and the queue of tool results."""

import asyncio
import logging
from typing import Annotated

import typer

from ctxwire.cli.stores import ArchiveUrl, Replicas, StoreUrl, until_signalled
from ctxwire.cli.telemetry import MetricsKey, MetricsListen, observed
from ctxwire.cli.terminal import waiting
from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import Store
from ctxwire.errors import InvalidInput
from ctxwire.propagation.keyring import Keyring
from ctxwire.redaction.redactor import Redactor
from ctxwire.server import create_context_server
from ctxwire.telemetry.exporters import start_exporting

commands = typer.Typer()

Audience = Annotated[str | None, typer.Option(metavar="NAME", help="The audience that tokens must name.")]
Redact = Annotated[bool, typer.Option("--redact", help="Redact personal data before it is stored.")]
WriteThrough = Annotated[
    bool | None,
    typer.Option(
        "--write-through/--write-behind", help="Whether a write waits for the archive, as it does by default."
    ),
]
Ttl = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How long an idle conversation stays: for good, or with an archive a day."),
]

# The seconds that open requests have to finish once the server is told to stop.
_SHUTDOWN_TIMEOUT = 70


@commands.command()
def serve(
    store: StoreUrl,
    archive: ArchiveUrl = None,
    *,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT")] = "127.0.0.1:8081",
    grpc_listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve gRPC too.")] = None,
    audience: Audience = None,
    redact: Redact = False,
    write_through: WriteThrough = None,
    replicas: Replicas = None,
    ttl: Ttl = None,
    log_prompts: Annotated[bool, typer.Option("--log-prompts", help="Log the figures of each prompt.")] = False,
    metrics_key: MetricsKey = None,
    metrics_listen: MetricsListen = None,
) -> None:
    """Run the context server, through which a service in any language shares the conversation."""
    from ctxwire.asgi.server import free_address, run_server

    free_address("--listen", listen)
    if grpc_listen:
        free_address("--grpc-listen", grpc_listen)
    if metrics_listen:
        free_address("--metrics-listen", metrics_listen)
    start_exporting("context-server")
    opened = _open(store, archive, redact, write_through, replicas, ttl)
    app = create_context_server(
        opened,
        keyring=Keyring.from_env(),
        audience=audience,
        grpc_listen=grpc_listen,
        metrics_key=metrics_key,
        metrics_listen=metrics_listen,
    )
    run_server("context server", app, listen, log_prompts=log_prompts, timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT)


@commands.command()
def worker(
    store: StoreUrl,
    archive: ArchiveUrl = None,
    *,
    reclaim_after: Annotated[float, typer.Option(metavar="SECONDS", help="When a worker counts as dead.")] = 30,
    audience: Audience = None,
    redact: Redact = False,
    write_through: WriteThrough = None,
    replicas: Replicas = None,
    ttl: Ttl = None,
    metrics_listen: MetricsListen = None,
) -> None:
    """Record the tool results that services publish. Several may run at once."""
    logging.basicConfig(format="%(asctime)s %(message)s")

    async def work() -> None:
        opened = _open(store, archive, redact, write_through, replicas, ttl)
        async with observed("worker", opened, metrics_listen), opened:
            recording = ResultQueue(opened).work(Keyring.from_env(), audience=audience, reclaim_after=reclaim_after)
            await until_signalled(recording, "Recording")

    asyncio.run(work())


@commands.command()
def dead_letters(
    store: StoreUrl,
    ids: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None,
    *,
    retry: Annotated[bool, typer.Option("--retry", help="Queue them again.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Delete them.")] = False,
) -> None:
    """List the tool results that could not be recorded, and why."""
    if retry and discard:
        raise InvalidInput("Pass --retry or --discard, not both.")

    async def work() -> None:
        async with Store.from_url(store) as opened:
            queue = ResultQueue(opened)
            with waiting("Reading"):
                letters = [letter for letter in await queue.dead_letters() if not ids or letter.id in ids]
            letter_ids = [letter.id for letter in letters]
            if retry:
                with waiting("Queueing"):
                    count = await queue.retry(*letter_ids)
                typer.echo(f"Queued {count:,}.")
            elif discard:
                with waiting("Deleting"):
                    count = await queue.discard(*letter_ids)
                typer.echo(f"Deleted {count:,}.")
            else:
                for letter in letters:
                    whose = f"{letter.owner.tenant_id!r} {letter.owner.user_id!r} {letter.conversation_id}"
                    typer.echo(f"{letter.id} {letter.published_at.isoformat()} {whose}: {letter.reason!r}")

    asyncio.run(work())


def _open(
    url: str, archive: str | None, redact: bool, write_through: bool | None, replicas: int | None, ttl: float | None
) -> Store:
    redactor = Redactor() if redact else None
    return Store.from_url(
        url, archive=archive, redactor=redactor, write_through=write_through, replicas=replicas, ttl=ttl
    )

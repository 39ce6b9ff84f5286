"""`ctxwire inspect`."""

import os
import secrets
from typing import Annotated

import typer

from ctxwire.cli.stores import ArchiveUrl, StoreOrObject, open_for_looking


def inspect(
    store: StoreOrObject,
    archive: ArchiveUrl = None,
    *,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT")] = "127.0.0.1:8082",
) -> None:
    """Serve read-only pages that show what each model call was given, and why. The key is CTXWIRE_INSPECT_KEY."""
    from ctxwire.asgi.server import announce, free_address, run_and_report
    from ctxwire.inspector.app import create_inspector

    host, _ = free_address("--listen", listen)
    given = os.environ.get("CTXWIRE_INSPECT_KEY")
    key = given or secrets.token_urlsafe(24)
    app = create_inspector(open_for_looking(store, archive), key)
    if host not in ("127.0.0.1", "::1", "localhost"):
        typer.echo("The key opens every conversation. Beyond loopback, put TLS in front of the inspector.", err=True)

    def invite() -> None:
        announce("inspector", listen)
        # A key that was set may be in use for long, so it stays out of logs.
        typer.echo(f"Open http://{listen}/ and enter the key." if given else f"Open http://{listen}/?key={key}")

    run_and_report(invite, app, listen)

"""The `ctxwire` command."""

import os
import secrets
import sys
from enum import StrEnum
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from ctxwire.cli import servers, storage
from ctxwire.cli.compress import compress_file
from ctxwire.cli.inspect import inspect
from ctxwire.cli.replay import replay
from ctxwire.cli.show import show
from ctxwire.errors import CtxwireError, StoreUnavailable
from ctxwire.inspector.safe_text import one_line
from ctxwire.propagation.keys import generate_keys

app = typer.Typer(
    help="Share one LLM conversation among the services behind an API gateway.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Algorithm(StrEnum):
    HS256 = "hs256"
    ED25519 = "ed25519"


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ctxwire {metadata.version('ctxwire')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def keygen(
    algorithm: Annotated[Algorithm, typer.Option(case_sensitive=False)] = Algorithm.HS256,
    key_id: Annotated[str | None, typer.Option("--id", help="The key's id. Random if not given.")] = None,
) -> None:
    """Print a new key for CTXWIRE_KEYS. For ed25519: the gateway's line, then the services' line."""
    for entry in generate_keys(key_id or f"k{secrets.token_hex(3)}", algorithm.value):
        typer.echo(entry)
    if algorithm is Algorithm.ED25519:
        typer.echo("The first line is private, for the gateway. The second is for the services.", err=True)


@app.command()
def demo(
    *,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 unless every check passes.")] = False,
    replay: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Play recorded conversations: JSON Lines, one a line.")
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Default: a private redis-server if installed, else SQLite.")
    ] = None,
    model_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible base URL. Its key is MODEL_API_KEY.")
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help="The model to ask for at --model-url.")] = "gpt-4o-mini",
    chat: Annotated[bool, typer.Option("--chat", help="Stay up afterwards, for typing.")] = False,
) -> None:
    """Start the sample gateway and five services, and carry a conversation through them."""
    from ctxwire.cli.demo import run_demo

    passed = run_demo(replay=replay, store_url=store, model_url=model_url, model=model, chat=chat)
    if check and not passed:
        raise typer.Exit(1)


@app.command()
def gateway(
    *,
    config: Annotated[Path, typer.Option(metavar="FILE", help="Routes, callers and the model, as TOML.")],
    check: Annotated[bool, typer.Option("--check", help="Only check the config and the keys.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Also log why each JWT is refused.")] = False,
) -> None:
    """Run the standalone gateway: a reverse proxy, and a server-side memory for any OpenAI client."""
    from ctxwire.proxy import server as proxy

    if check:
        proxy.check(config)
        typer.echo(f"{config} is valid.")
    else:
        proxy.run(config, verbose=verbose)


app.command("compress")(compress_file)
for command in show, replay, inspect:
    app.command()(command)
app.add_typer(servers.commands)
app.add_typer(storage.commands)


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="ctxwire", standalone_mode=False))
    except Exception as error:
        if os.environ.get("CTXWIRE_DEBUG"):
            raise
        typer.echo(f"ctxwire: {one_line(_advice(error))}", err=True)
        sys.exit(getattr(error, "exit_code", 1))


def _advice(error: Exception) -> str:
    if isinstance(error, StoreUnavailable) and error.__cause__:
        return f"{str(error).rstrip('.')}. Check the URL and the server; `ctxwire doctor` can help."
    if isinstance(error, CtxwireError | OSError):
        return str(error)
    # By its methods: typer has raised Click's classes, and now raises its own.
    format_message = getattr(error, "format_message", None)
    if format_message:
        context = getattr(error, "ctx", None)
        command = getattr(context, "command_path", "ctxwire")
        return f"{format_message().rstrip('.')}. See `{command} --help`."
    return f"Unexpected {error!r}. Set CTXWIRE_DEBUG=1 for the traceback, and report it."

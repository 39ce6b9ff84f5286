"""The options that name a store or a conversation, and how a command opens those."""

import asyncio
import pkgutil
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import typer

from ctxwire.conversation.store import Store, tenants_of
from ctxwire.errors import InvalidConfig
from ctxwire.storage.factory import is_sqlite, open_database

T = TypeVar("T")

# As in "app.main:store". A URL has slashes after its colon, and host:port a digit.
_OBJECT_NAME = re.compile(r"[\w.]+:[^\W\d][\w.]*")
# In seconds. A wrong host should fail while someone still watches.
_PROBE_TIMEOUT = 4

# From the environment too, since a password on the command line shows in the list of processes.
StoreUrl = Annotated[str, typer.Option("--store", metavar="URL", envvar="CTXWIRE_STORE", help="Redis or SQLite.")]
StoreOrObject = Annotated[
    str,
    typer.Option(
        "--store", metavar="URL", envvar="CTXWIRE_STORE", help="Redis, SQLite, or your own Store as module:name."
    ),
]
ArchiveUrl = Annotated[
    str | None, typer.Option("--archive", metavar="URL", envvar="CTXWIRE_ARCHIVE", help="The archive behind Redis.")
]
Replicas = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="The replicas that a write waits for. With no archive: one, if there is one."
    ),
]


def with_store(url: str, archive: str | None, work: Callable[[Store], Awaitable[T]], **options: Any) -> T:
    """Opens the store at `url` with no archiver, and returns the result of `work` on it."""
    return run_and_close(Store.from_url(url, archive=archive, archiver=False, **options), work)


def run_and_close(store: Store, work: Callable[[Store], Awaitable[T]]) -> T:
    """Runs `work` in a new event loop, closes the store, and returns the result."""

    async def run() -> T:
        async with store:
            return await work(store)

    return asyncio.run(run())


def open_for_looking(url: str, archive: str | None) -> Store:
    """Returns a store that runs no archiver, for a command that only reads.

    `url` may name the application's own Store, which brings its policies, compressors and routed tenants.
    """
    if not _OBJECT_NAME.fullmatch(url):
        store = Store.from_url(url, archive=archive, archiver=False)
        asyncio.run(refuse_unused(url, archive))
        return store
    own = load_object("store", url)
    if not isinstance(own, Store):
        raise InvalidConfig(f"{url} is no Store. Name one that Store.from_url() made, or give a URL.")
    # Its first read would start its archiver, whose sweeps delete conversations.
    for tiers in tenants_of(own).tiers:
        tiers.archiver.chores.clear()
    return own


async def refuse_unused(url: str, archive: str | None) -> None:
    """Raises InvalidConfig if the SQL database has no tables.

    A mistyped name would otherwise become a new, empty database, and the command would seem to have worked.
    """
    database_url = url if is_sqlite(url) else archive
    if not database_url:
        return
    database = open_database(database_url, timeout=_PROBE_TIMEOUT)
    try:
        if not await database.has_tables():
            raise InvalidConfig(f"{database.title} has no ctxwire tables. Its URL is wrong, or it is still unused.")
    finally:
        await database.close()


def load_object(what: str, name: str) -> object:
    # As for `python -m`, so that it can be in the working folder.
    sys.path.insert(0, "")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise InvalidConfig(f"Could not load the {what} {name}: {error}.") from error


async def until_signalled(work: Awaitable[None], doing: str) -> None:
    running = asyncio.ensure_future(work)
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
    typer.echo(f"{doing}. Stop with Ctrl-C.", err=True)
    with suppress(asyncio.CancelledError):
        await running

"""The options that name a conversation, and how a command finds it."""

import shlex
from typing import Annotated

import typer

from ctxwire.cli.terminal import waiting
from ctxwire.conversation.log.log import Log
from ctxwire.conversation.store import Store
from ctxwire.errors import ConversationNotFound, InvalidInput
from ctxwire.inspector.lookup import Filter, log_of, matching
from ctxwire.model.identity import DEFAULT_TENANT, Address
from ctxwire.storage.names import parse_address

# An option and not an argument: clients choose the ids, and a script that erases one may be given the id "--all".
ConversationId = Annotated[str | None, typer.Option("--conversation", metavar="ID", help="The conversation's id.")]
User = Annotated[str | None, typer.Option("--user", metavar="ID", help="The user who owns it.")]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="ID", help="The user's tenant.")]
App = Annotated[str | None, typer.Option("--app", metavar="ID", help="Its app, if it has one.")]
Scenario = Annotated[str | None, typer.Option("--scenario", metavar="ID", help="Its scenario, if it has one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_OPTIONS = ("--tenant", "--user", "--app", "--scenario")


async def candidates(store: Store, wanted: Filter) -> list[Address]:
    """Returns the addresses that match, the last changed first."""
    with waiting("Searching"):
        found = [one async for one in matching(store, wanted)]
    found.sort(key=lambda one: one.place, reverse=True)
    return [parse_address(one.address) for one in found]


async def locate(store: Store, wanted: Filter) -> Log:
    """Returns the log of the one conversation that matches, or raises an error that says how to name it."""
    tenant, user, app, scenario, conversation = wanted
    if user and conversation:
        log = log_of(store, Address(tenant or DEFAULT_TENANT, user, app, scenario, conversation))
        if await log.head():
            return log
    found = await candidates(store, wanted)
    if not found:
        raise ConversationNotFound(
            f"No conversation {conversation} matches. `ctxwire show` lists them; an old one needs --archive."
        )
    if len(found) > 1:
        raise InvalidInput(f"{len(found):,} conversations have this id. Choose one, as in {options_for(found[0])}")
    return log_of(store, found[0])


def options_for(address: Address) -> str:
    """Returns the options that name the address's owner, as they are typed in a shell."""
    words = []
    for option, part in zip(_OPTIONS, address, strict=False):
        if part:
            words += [option, part]
    return shlex.join(words)

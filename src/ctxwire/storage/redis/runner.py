"""Runs the scripts that work on one conversation, and deals with the replies that they all share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pydantic_core

from ctxwire.errors import InvalidConfig
from ctxwire.storage.backend import Timing
from ctxwire.storage.redis.client import RedisClient, Script
from ctxwire.storage.redis.directory import Directory
from ctxwire.storage.redis.keys import UNARCHIVED_PROMPTS, conversation_keys, key_in
from ctxwire.storage.redis.lane import Word

# A script's arguments by name, or as the members of a JSON object.
Call = Mapping[str, Any] | str

_MEND = Script("mend")


class PromptScript(Script):
    """A script that deals with recorded prompts. Writes and reads are spared its prelude and its further key."""

    def __init__(self, name: str) -> None:
        super().__init__(name, ["prelude", "prompts_prelude"])


class Ticket(NamedTuple):
    """Lets its holder make a conversation that Redis lacks, unless anyone makes or erases it first."""

    text: str
    # What the holder has learned meanwhile of the conversation's last erasure, or 0.
    erased_at: int = 0


class Detour(Exception):
    """The caller must ask elsewhere first.

    With a ticket, Redis lacks the conversation. Without one, Redis may have rolled back.
    """

    def __init__(self, ticket: Ticket | None) -> None:
        self.ticket = ticket


class ScriptRunner:
    def __init__(self, client: RedisClient, directory: Directory, timing: Timing, *, tiered: bool) -> None:
        self._client = client
        self._directory = directory
        self._timing = timing
        settings = {
            "ttl": timing.ttl,
            "retention": timing.retention,
            "suspend_after": timing.suspend_after,
            "tiered": tiered or None,
        }
        self._settings = json_members(settings)

    async def run(
        self, script: Script, name: str, call: Call, values: Sequence[Word] = (), *, replicated: bool = False
    ) -> Any:
        """Returns the script's reply, or raises Detour. A conversation that lacks a part is mended first."""
        bucket, keys = conversation_keys(name)
        if isinstance(script, PromptScript):
            keys = (*keys, key_in(bucket, UNARCHIVED_PROMPTS).encode())
        while True:
            reply = await self._client.run(script, bucket, keys, (self.encode(call), *values), replicated=replicated)
            outcome = reply and reply[0]
            if outcome == b"absent":
                raise Detour(Ticket(reply[1].decode()))
            if outcome == b"unchecked":
                raise Detour(None)
            if outcome != b"incomplete":
                return reply
            await self._mend(name)

    def encode(self, call: Call) -> str:
        """Returns a script's first argument, which is the call and the store's settings as JSON."""
        members = call if isinstance(call, str) else json_members(call)
        now = f',"now":{self._timing.now()}' if self._timing.clock else ""
        return f"{{{members},{self._settings}{now}}}"

    async def _mend(self, name: str) -> None:
        # 0.1.0 enrols nothing.
        await self._directory.enrol(name)
        [outcome] = await self.run(_MEND, name, {"name": name})
        if outcome == b"archived":
            raise needs_archive()


def json_members(call: Mapping[str, Any]) -> str:
    """Returns a JSON object without its braces. None is left out, since Lua would read null as true."""
    given = {name: value for name, value in call.items() if value is not None}
    return pydantic_core.to_json(given)[1:-1].decode()


def needs_archive() -> InvalidConfig:
    return InvalidConfig("A part of this conversation is in an archive alone. Pass archive= to Store.from_url().")

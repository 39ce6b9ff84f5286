"""Finds out whether a primary has a replica to wait for."""

import time

from redis import exceptions

from ctxwire.storage.redis.topology import Ask
from ctxwire.storage.redis.url import Server

# Seconds for which an answer holds. Shorter than a replica takes to attach.
_ROLE_HOLDS = 0.1
# A probe that finds no replica takes all its time, so it is made seldom.
_PROBE_HOLDS = 5
# Long enough for a healthy replica to answer.
_PROBE_MILLISECONDS = 50


class Replicas:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._answers: dict[Server, tuple[float, int]] = {}

    def known(self, server: Server) -> int | None:
        """Returns how many to wait for, which is 0 or 1, or None if the server must be asked again."""
        until, wanted = self._answers.get(server, (0, 0))
        return wanted if time.monotonic() < until else None

    async def find(self, server: Server) -> int:
        try:
            role = await self._ask(server, ("ROLE",))
            has_one = role[0] == b"master" and bool(role[2])
            holds = _ROLE_HOLDS
        except exceptions.ResponseError:
            # ROLE is among the commands that Redis calls dangerous, which many users may not run.
            has_one = await self._ask(server, ("WAIT", 1, _PROBE_MILLISECONDS)) > 0
            holds = _PROBE_HOLDS
        self._answers[server] = time.monotonic() + holds, int(has_one)
        return int(has_one)

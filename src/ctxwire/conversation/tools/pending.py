"""Waits for the results that other services and workers write."""

import asyncio
import time
from collections.abc import Sequence

from ctxwire.conversation.log.log import Log
from ctxwire.conversation.log.reader import read_messages, read_tail
from ctxwire.conversation.tools.results import UnknownCall
from ctxwire.model.tools import ToolCall, lasting_part, pair_calls, version_of
from ctxwire.model.values import check_number

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1


async def wait_for_results(log: Log, calls: Sequence[ToolCall | str], timeout: float) -> list[ToolCall]:
    check_number("timeout", timeout)
    deadline, pause = time.monotonic() + timeout, _SHORTEST_PAUSE
    refs = [call.ref if isinstance(call, ToolCall) else call for call in calls] or await _of_newest_turn(log)
    while refs:
        _, messages = await read_messages(log, after=min(map(version_of, refs)) - 1)
        known = {lasting_part(call.ref): call for made in pair_calls(messages).values() for call in made}
        if unknown := [ref for ref in refs if lasting_part(ref) not in known]:
            raise UnknownCall(unknown[0])
        found = [known[lasting_part(ref)] for ref in refs]
        if all(call.result for call in found) or (left := deadline - time.monotonic()) <= 0:
            return found
        await asyncio.sleep(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE)
    return []


async def _of_newest_turn(log: Log) -> list[str]:
    turn = await read_tail(log, lambda message: message.role == "user")
    return [call.ref for made in pair_calls(turn).values() for call in made]

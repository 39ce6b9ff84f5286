"""One run, from starting the servers to its result."""

import asyncio
import random
import time

from benchmarks.faults import faults
from benchmarks.faults.result import Result
from benchmarks.faults.rig import Rig
from benchmarks.faults.workload import USER
from ctxwire import Store

# However far behind the schedule is, so many writes pass after each fault.
WRITES_AFTER_A_FAULT = 100
STALL_SECONDS = 60


def run(plan, folder):
    """Writers go on during a fault and after the last, so they make somewhat more than `plan.writes`."""
    began = time.monotonic()
    with Rig(folder, plan) as rig:
        for number, (due, fault) in enumerate(plan.schedule()):
            _wait_for_writes(rig, due)
            getattr(faults, fault)(rig, random.Random(f"{plan.seed} {number}"))
            rig.settle()
            rig.journal.record("fault", fault)
        _wait_for_writes(rig, plan.writes)
        rig.stop_processes()
        histories, archived = asyncio.run(_read_back(rig))
        seconds = time.monotonic() - began
        return Result(plan, rig.journal.events(), histories, archived, rig.proxies.dropped, rig.evicted, seconds)


def _wait_for_writes(rig, due):
    count, moved = rig.journal.acknowledged(), time.monotonic()
    due = max(due, count + WRITES_AFTER_A_FAULT)
    while count < due:
        time.sleep(0.02)
        rig.check_processes()
        if (latest := rig.journal.acknowledged()) > count:
            count, moved = latest, time.monotonic()
        elif time.monotonic() - moved > STALL_SECONDS:
            raise RuntimeError(f"No write was acknowledged for {STALL_SECONDS} seconds.")
    rig.settle()


async def _read_back(rig):
    """The histories as the store gives them, and as the archive does once Redis is empty."""
    events, options = rig.journal.events(), rig.store_options(archiver=False)
    async with Store.from_url(rig.redis.url, **options) as store:
        histories = await read_histories(store, events)
        if not rig.archive:
            return histories, None
        await store.flush()
    for primary in rig.primaries():
        primary.call("FLUSHALL")
    async with Store.from_url(rig.redis.url, **options) as store:
        return histories, await read_histories(store, events)


async def read_histories(store, events):
    names = sorted({event.conversation for event in events if event.kind == "sent"})
    return {
        name: [message.content for message in await store.conversation(name, user_id=USER).messages()] for name in names
    }

"""What it costs to have each write in the archive before it is acknowledged."""

import asyncio
import json
from functools import partial
from time import perf_counter

import psycopg

from benchmarks import report
from benchmarks.store.contestant import entered, new_id
from benchmarks.store.messages import fresh
from benchmarks.store.ours import Archived, WrittenBehind
from benchmarks.timing import interleave

INSERT = "a bare committed INSERT"
ALONE = 200
# Long enough that a round of write-behind includes its archiver's work.
TASKS, APPENDS = 64, 150


async def run(url, postgres, rounds, title):
    through = Archived(f"{url}/1", postgres.new_database())
    behind = WrittenBehind(f"{url}/2", postgres.new_database())
    async with entered([through, behind]) as contestants:
        with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
            connection.execute("CREATE TABLE messages (id bigserial PRIMARY KEY, conversation text, body text)")
            turns = {each.name: await _prepared(each, 1, ALONE) for each in contestants}
            alone = await interleave({**turns, INSERT: partial(_insert, connection)}, rounds=rounds, budget=60)
        turns = {each.name: await _prepared(each, TASKS, APPENDS) for each in contestants}
        together = await interleave(turns, rounds=rounds, budget=60)

    rows = [
        [name, f"{1000 / rate:.2f}", f"{together[name]:,.0f}" if name in together else ""]
        for name, rate in alone.items()
    ]
    report.table(title, ["", "one writer, ms", f"{TASKS} tasks, appends/s"], rows)
    cost = alone[INSERT] / alone[through.name]
    share = together[through.name] / together[behind.name]
    report.target(f"one writer at most 2x {INSERT}", met=cost <= 2, measured=f"{cost:.2f}x")
    report.target(f"{TASKS} tasks at least 0.6x write-behind", met=share >= 0.6, measured=f"{share:.2f}x")


async def _prepared(contestant, tasks, appends):
    """A round on conversations that exist already. It returns appends a second."""
    written = {new_id(): fresh(1) for _ in range(tasks)}
    for conversation_id, [first] in written.items():
        await contestant.append(contestant.open(conversation_id), first)

    async def write(conversation_id, messages):
        handle = contestant.open(conversation_id)
        for message in messages:
            await contestant.append(handle, message)

    async def one_round():
        batches = {conversation_id: fresh(appends) for conversation_id in written}
        start = perf_counter()
        await asyncio.gather(*map(write, batches, batches.values()))
        seconds = perf_counter() - start
        # Or what is left of its archiving would slow the next contestant.
        await contestant.flush()
        for conversation_id, batch in batches.items():
            contestant.check(await contestant.last(contestant.open(conversation_id), appends), batch)
        return tasks * appends / seconds

    return one_round


async def _insert(connection):
    conversation_id = new_id()
    bodies = list(map(json.dumps, fresh(ALONE)))
    start = perf_counter()
    for body in bodies:
        connection.execute("INSERT INTO messages (conversation, body) VALUES (%s, %s)", (conversation_id, body))
    return ALONE / (perf_counter() - start)

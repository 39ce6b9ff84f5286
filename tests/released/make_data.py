"""Stores one story in every kind of store, and saves what each then holds in a new folder:

.venv/bin/python -m tests.released.make_data tests/released/data/VERSION
"""

import asyncio
import re
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import httpx
from langchain_core.messages import AIMessage

from ctxwire import Budget, Document, Entity, ResultQueue, Settings, Store, use_token
from ctxwire.integrations.langchain import ChatMessageHistory
from ctxwire.integrations.openai_agents import AgentsSession
from tests.proxy.chat.provider import Provider
from tests.proxy.support import ALICE, gateway
from tests.released.dumps import KEYRING, NOW, OWNER, as_json, dump_redis, dump_sqlite
from tests.support.chat import assistant, calling, user
from tests.support.deployments import Postgres, RedisServer
from tests.support.formats import (
    THINKING,
    claude,
    function_call,
    function_output,
    pdf,
    reasoning_item,
    text,
    tool_result,
    tool_use,
)
from tests.support.servers import eventually, serve


class Summariser:
    async def summarise(self, text, *, budget, focus):
        return "Orders A0 to A199."

    async def summarise_conversation(self, text, *, previous, budget):
        return {"goal": "a refund", "confirmed": ["it leaks"], "open": ["the address"], "objects": ["order A7"]}


async def load_profile(owner):
    return {"tier": "gold"}


open_store = partial(
    Store.from_url, clock=lambda: NOW, service="support", profile_loader=load_profile, summariser=Summariser()
)


async def tell_story(store):
    """Returns the prompts that it recorded, by the names of their files."""
    first = await tell_of_a_refund(store)
    await tell_of_a_long_chat(store)
    mixed = await tell_in_three_formats(store)
    await tell_of_an_agent(store)
    await tell_of_an_early_stop(store)
    renderings = {"chat": mixed.messages, "anthropic": mixed.to_anthropic(), "responses": mixed.to_responses()}
    return {"prompt.json": first.messages, "renderings.json": renderings}


async def tell_of_a_refund(store):
    """Returns the prompt that it recorded."""
    conversation = store.conversation("c1", **OWNER)
    question = user("My kettle leaks. 水壶漏水。") | {"vendor": {"weight": 1e-7, "id": 2**70}}
    with use_token(KEYRING.mint("c1", **OWNER, request_id="r1")):
        await conversation.append(
            question, key="k1", metadata={"intent": "refund"}, at=datetime(2024, 5, 6, tzinfo=UTC)
        )
    await conversation.append(assistant("Withdrawn."))
    orders, photo, weather = (await conversation.append(calling("a", "b", "c"), rewind_to=1)).tool_calls
    await conversation.add_tool_result(orders, "timed out", status="error")
    await conversation.add_tool_result(
        orders, [{"id": f"A{n}", "total": n} for n in range(200)], duration=0.5, key="k2"
    )
    await conversation.add_tool_result(photo, b"\x89PNG\x00\xff", content_type="image/png")
    await conversation.add_tool_result(weather, "sunny", transient=True)
    await store.conversation("c1", **OWNER, actor_id="bob").append(assistant("We are sorry. " * 100))
    await conversation.append(*(say(f"Remark {n}.") for n in range(4) for say in (user, assistant)))
    await conversation.summarise()

    await conversation.mark(1, pinned=True, feedback=1)
    await conversation.pin(Settings(prompt_id="support", prompt_version=3, model="gpt-4o", temperature=0.2))
    await conversation.set_state("goal", "a refund")
    await conversation.set_state("step", 2, short_lived=True)
    await conversation.set_state("deleted", 1)
    await conversation.set_state("deleted", None)
    await conversation.set_preference("language", "zh")
    await conversation.add_entities(Entity("order", "A7", expires_at=datetime(2025, 2, 1, tzinfo=UTC)))
    await conversation.add_documents(Document("policy", "Refunds take five days.", {"page": 2}, kind="live"))
    await conversation.load_profile()
    await conversation.set_retention(90)
    await conversation.append(user("What was the total of A7?"))
    prompt = await conversation.assemble(budget=Budget(900, 100), system="Be brief. " * 30, profile=True)

    closed = store.conversation("c2", **OWNER)
    await AgentsSession(closed).add_items([user("Hello"), {"type": "reasoning", "id": "rs_1", "summary": []}])
    await ChatMessageHistory(closed).aadd_messages([AIMessage("Goodbye", id="lc_1")])
    await closed.close()
    return prompt


async def tell_of_a_long_chat(store):
    """Since 0.2.0. An index is stored from 32,000 tokens on, and digits reach that in the fewest bytes."""
    conversation = store.conversation("long", **OWNER)
    await conversation.append(user("My locker is 8421."), assistant("0 " * 16_500))
    await conversation.append(*(say(f"Aside {n}.") for n in range(17) for say in (user, assistant)))
    await conversation.assemble(budget=200)


async def tell_in_three_formats(store):
    """Since 0.2.0. Returns the prompt that it recorded, which quotes the long chat."""
    conversation = store.conversation("mixed", **OWNER)
    await conversation.append(user([text("Here is my receipt."), pdf()]))
    await conversation.assemble(budget=8_000, model="claude-opus-4-6")
    await conversation.append(claude(THINKING, tool_use("toolu_1", order="A7"), input_tokens=2_000, output_tokens=9))
    await conversation.append(user([tool_result("toolu_1", "paid")]))
    output = [reasoning_item(1), function_call("call_1", order="A7")]
    await conversation.append({"object": "response", "model": "gpt-5", "status": "completed", "output": output})
    await conversation.append(function_output("call_1", "shipped"))

    async with conversation.reply() as reply:
        reply.add({"choices": [{"index": 0, "delta": {"role": "assistant", "content": "It was"}}]})
        await store.conversation("mixed", **OWNER).stop()
    await conversation.append(user("Which is my locker?"))
    prompt = await conversation.assemble(budget=8_000, system="Be brief.", memory=True)

    await conversation.set_title("Order A7")
    await conversation.add_labels("urgent", "withdrawn")
    await conversation.remove_labels("withdrawn")
    await conversation.child("research").append(user("Find the refund rules."))
    return prompt


async def tell_of_an_agent(store):
    """Since 0.2.0."""
    conversation = store.conversation("agent", **OWNER)
    call = [reasoning_item(2), function_call("call_2"), function_output("call_2", "9000")]
    await AgentsSession(conversation).add_items(
        [user("My locker was 9000."), *call, {"type": "item_reference", "id": "x"}]
    )
    await conversation.set_memory(False)


async def tell_of_an_early_stop(store):
    """Since 0.2.0. The answer is stopped before its first word, so only a field says that there was one."""
    began = asyncio.Event()

    async def think_for_ever():
        began.set()
        await asyncio.Event().wait()

    asking = asyncio.create_task(
        store.conversation("stopped", **OWNER).respond(user("Well?"), think_for_ever, key="k3")
    )
    await began.wait()
    await store.conversation("stopped", **OWNER).stop()
    await (await asking).message()


async def ask_the_gateway(store):
    """Since 0.2.0. Returns the second response of a chain, whose ids are random."""
    with serve(Provider().app) as model_url:
        config = {"model": {"base_url": f"{model_url}/v1", "context_window": 8192}}
        with gateway(config, store=store) as url:
            async with httpx.AsyncClient(base_url=url, headers=ALICE, trust_env=False, timeout=30) as client:
                first = await client.post("/v1/responses", json={"model": "m", "input": "One."})
                request = {"model": "m", "input": "Two.", "previous_response_id": first.json()["id"]}
                second = await client.post("/v1/responses", json=request)
    return second.raise_for_status().json()


async def end_story(store):
    return (await store.conversation("c1", **OWNER).append(calling("d"))).tool_calls[0]


async def publish_events(store, call):
    """One that dies, since its call does not exist, and one that waits."""
    queue = ResultQueue(store)
    with use_token(KEYRING.mint("c1", **OWNER, request_id="r2")):
        await queue.publish("99.none.0", "lost")
        worker = asyncio.create_task(queue.work(KEYRING))
        await eventually(queue.dead_letters)
        worker.cancel()
        await asyncio.wait([worker])
        await queue.publish(call, {"total": 7}, duration=1.5, metadata={"cached": True})


def dump_postgres(url):
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    dump = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    # Without comments, psql's commands, and the settings that only some versions know.
    return re.sub(r"^(--.*|\\.*|SET .*|SELECT pg_catalog.*|)\n", "", dump, flags=re.M)


async def make(scratch, redis, postgres):
    files = {}
    prompts = []
    responses = {}

    async with open_store(f"sqlite:///{scratch}/store.db") as store:
        prompts.append(await tell_story(store))
        responses["sqlite"] = responses["export"] = await ask_the_gateway(store)
        await end_story(store)
        files["export.jsonl"] = "".join([line async for line in store.export_lines()])
    files["store.sqlite.sql"] = dump_sqlite(scratch / "store.db")

    async with open_store(redis.url) as store:
        prompts.append(await tell_story(store))
        responses["redis"] = await ask_the_gateway(store)
        await publish_events(store, await end_story(store))
    files["store.redis.json"] = dump_redis(redis)

    redis.call("FLUSHALL")
    async with open_store(redis.url, archive=f"sqlite:///{scratch}/archive.db") as store:
        prompts.append(await tell_story(store))
        responses["sqlite archive"] = await ask_the_gateway(store)
        await end_story(store)
    files["archive.sqlite.sql"] = dump_sqlite(scratch / "archive.db")

    # The story's end is in Redis alone.
    redis.call("FLUSHALL")
    url = postgres.new_database()
    async with open_store(redis.url, archive=url, archiver=False, write_through=False) as store:
        prompts.append(await tell_story(store))
        responses["postgres archive"] = await ask_the_gateway(store)
        await store.flush()
        await end_story(store)
        files["archive.postgres.sql"], files["archive.redis.json"] = dump_postgres(url), dump_redis(redis)

    for name in prompts[0]:
        # Every kind of store gives the same prompts.
        [files[name]] = {as_json(of_store[name]) for of_store in prompts}
    files["responses.json"] = as_json(responses)
    return files


def main(folder):
    if folder.exists():
        sys.exit(f"{folder} exists. Stored data is never made again: name a new folder.")
    with tempfile.TemporaryDirectory() as scratch, RedisServer(scratch) as redis, Postgres(scratch) as postgres:
        files = asyncio.run(make(Path(scratch), redis, postgres))
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Programs written from what the docs of release 0.2.0 newly show. Each change since is marked "Upgrade"."""

import asyncio

from ctxwire import HISTORY_TOOL, Item, fit, history_tool
from ctxwire.testing import temporary_store
from tests.support.chat import assistant, calling, small_talk, text_in, user
from tests.support.formats import claude, function_call, text, tool_use

ALICE = {"user_id": "alice", "tenant_id": "acme"}


async def test_two_providers_take_turns_in_one_conversation():
    async with temporary_store() as store:
        conversation = store.conversation("conv_1", **ALICE)
        await conversation.append(user("Where is order A7?"))
        for answer in claude(tool_use("toolu_1", order="A7")), function_call("call_1", order="A7"):
            for call in (await conversation.append(answer)).tool_calls:
                await conversation.add_tool_result(call, "shipped")
        await conversation.append(claude(text("It has shipped.")), user("Thanks."))

        answer, _ = await conversation.messages(last=2)
        assert (answer.format, answer.text) == ("anthropic", "It has shipped.")
        assert answer.body["content"] == [text("It has shipped.")]
        prompt = await conversation.assemble(budget=8_000, system="Be brief.")
        assert prompt.to_anthropic()["system"] == "Be brief."
        outputs = [item for item in prompt.to_responses()["input"] if item.get("type") == "function_call_output"]
        assert [item["output"] for item in outputs] == ["shipped", "shipped"]


async def test_an_answer_is_followed_stopped_and_not_made_twice():
    async def answer():
        async with conversation.reply() as reply:
            reply.add({"choices": [{"index": 0, "delta": {"content": "Once upon"}}]})
            await asyncio.Event().wait()

    async with temporary_store() as store:
        conversation = store.conversation("conv_1", **ALICE)
        exchange = await conversation.respond(user("Tell a story."), answer, key="m1", background=True)
        assert await store.conversation("conv_1", **ALICE).stop()
        stored = await exchange.message()
        assert (stored.text, stored.metadata["stopped"]) == ("Once upon", True)

        assert (await conversation.respond(user("Tell a story."), answer, key="m1")).replayed
        events = [event async for event in conversation.follow(after=0, until_idle=True)]
        assert [event.message.text for event in events if event.kind == "message"] == ["Tell a story.", "Once upon"]
        assert [each.text for each in await conversation.answers_to(stored)] == ["Once upon"]


async def test_a_list_of_chats_has_titles_and_labels_and_no_children():
    async with temporary_store() as store:
        conversation = store.conversation("conv_1", **ALICE)
        await conversation.append(user("My kettle leaks."))
        await conversation.set_title("Refund for order A17")
        await conversation.add_labels("waiting for a human")
        await conversation.child("research").append(user("Find the refund rules."))

        page = await store.conversations(tenant_id="acme", label="waiting for a human")
        assert [(each.title, *each.labels) for each in page.items] == [("Refund for order A17", "waiting for a human")]
        assert len((await store.conversations(**ALICE)).items) == 1


async def test_memory_and_the_history_tool_find_what_was_said():
    async with temporary_store() as store:
        earlier = store.conversation("conv_1", **ALICE)
        await earlier.append(user("My locker is 8421."), *small_talk(3), user("Which is my locker?"))
        name = HISTORY_TOOL["function"]["name"]
        assert name == history_tool("anthropic")["name"] == "search_history"
        [call] = (await earlier.append(calling("a", name=name, arguments='{"query": "locker"}'))).tool_calls
        assert "8421" in await earlier.run_history_tool(call.arguments)

        conversation = store.conversation("conv_2", **ALICE)
        await conversation.append(user("Which is my locker?"))
        prompt = await conversation.assemble(budget=8_000, memory=True)
        assert {each.conversation_id for each in prompt.snapshot.memory} == {"conv_1"}
        assert "8421" in text_in(prompt)
        await earlier.set_memory(False)
        assert "8421" not in text_in(await conversation.assemble(budget=8_000, memory=True))


async def test_an_adapter_gets_its_own_items_back():
    async with temporary_store() as store:
        items = store.conversation("conv_1", **ALICE).items("my_framework")
        await items.append(Item(message=assistant("Hello"), native={"kind": "greeting"}))
        version, [item] = await items.read()
        assert (version, item.message, item.native) == (1, assistant("Hello"), {"kind": "greeting"})


def test_a_plain_list_is_fitted_with_no_store():
    prompt = fit([user("My locker is 8421."), *small_talk(100), user("Which is my locker?")], budget=400)
    assert prompt.tokens <= 400
    assert "8421" in text_in(prompt)

import asyncio

import pytest

from ctxwire import ConversationClosed, ConversationNotFound, ConversationSuspended, TurnLost
from tests.support.chat import alice, calling, contents, fill, user


async def status(conversation):
    return (await conversation.header()).status


async def take_a_turn(conversation):
    async with conversation.turn():
        pass


@pytest.mark.parametrize("resume", [take_a_turn, lambda conversation: conversation.append(user("back"))])
async def test_thirty_idle_minutes_suspend_it_until_a_turn_or_a_message(conversation, clock, resume):
    await conversation.set_state("goal", "refund")
    await conversation.set_state("order", "A1", short_lived=True)
    await conversation.update_state("order", lambda old: old + "7")
    clock.advance(minutes=29)
    assert (await status(conversation), await conversation.state()) == ("active", {"goal": "refund", "order": "A17"})

    clock.advance(minutes=2)
    await conversation.set_state("by_a_job", 1)
    await conversation.assemble(budget=100)
    assert await status(conversation) == "suspended"
    assert "order" not in await conversation.state()

    await resume(conversation)
    assert (await status(conversation), await conversation.state()) == ("active", {"goal": "refund", "by_a_job": 1})
    assert await conversation.update_state("order", lambda old: old + "B2", default="") == "B2"


async def test_a_strict_store_makes_no_prompt_until_it_is_resumed(open_store, clock):
    async with open_store(strict_suspension=True, suspend_after=60) as store:
        await alice(store).append(user("a"))
        clock.advance(61)
        with pytest.raises(ConversationSuspended, match="Take a turn"):
            await alice(store).assemble(budget=100)
        async with alice(store).turn():
            assert (await alice(store).assemble(budget=100)).messages == [user("a")]


async def test_a_closed_conversation_is_read_only(conversation):
    with pytest.raises(ConversationNotFound):
        await conversation.close()
    await conversation.append(user("a"), key="k")
    await conversation.close()
    await conversation.close()
    for refused in conversation.append(user("b")), conversation.set_state("a", 1), take_a_turn(conversation):
        with pytest.raises(ConversationClosed):
            await refused
    assert (await conversation.append(user("a"), key="k")).replayed
    await conversation.set_retention("forever")
    assert (await status(conversation), await contents(conversation), await conversation.version()) == (
        "closed",
        ["a"],
        3,
    )


async def test_erasing_takes_one_conversation_or_one_user_and_nothing_else(store):
    handles = [
        alice(store),
        alice(store, app_id="shop"),
        alice(store, "c2"),
        alice(store, tenant_id="acme"),
        store.conversation("c1", user_id="bob"),
    ]
    for handle in handles:
        await fill(handle)
    assert [await handles[0].erase(), await handles[0].erase()] == [True, False]
    assert [await handle.version() > 0 for handle in handles] == [False, True, True, True, True]
    assert await store.erase_user(user_id="alice") == 2
    assert [await handle.version() > 0 for handle in handles] == [False, False, False, True, True]
    assert not (await handles[0].append(user("anew"), key="k")).replayed


@pytest.mark.parametrize("whole_user", [False, True])
async def test_erasing_takes_the_cached_profile_and_the_turn(open_store, whole_user):
    loads = []

    async def load(owner):
        loads.append(owner)
        return {"name": "Alice"}

    async with open_store(profile_loader=load) as store:
        await alice(store).load_profile()
        async with (writer := alice(store)).turn():
            await (store.erase_user(user_id="alice") if whole_user else alice(store).erase())
            with pytest.raises(TurnLost):
                await writer.append(user("late"))
        await alice(store, "c2").load_profile()
    assert len(loads) == 2


@pytest.mark.parametrize("meanwhile", ["append", "erase"])
async def test_while_a_summary_is_written_an_append_stays_and_an_erasure_holds(conversation, rival, meanwhile):
    await conversation.append(user("a"))
    backend, between = (
        conversation._log.backend,
        [rival.erase if meanwhile == "erase" else lambda: rival.append(user("b"))],
    )
    write = backend.write

    async def write_late(*arguments):
        if between:
            await between.pop()()
        return await write(*arguments)

    backend.write = write_late
    [outcome] = await asyncio.gather(conversation.update_state("summary", lambda _: "said a"), return_exceptions=True)
    if meanwhile == "append":
        assert (await contents(conversation), await conversation.state()) == (["a", "b"], {"summary": "said a"})
    else:
        assert isinstance(outcome, ConversationNotFound)
        assert await conversation.version() == 0


async def test_a_tool_that_finishes_after_an_erasure_stores_nothing(conversation):
    [call] = (await conversation.append(calling("c"))).tool_calls
    await conversation.erase()
    with pytest.raises(ValueError, match="no tool call"):
        await conversation.add_tool_result(call, "personal")
    assert await conversation.version() == 0


async def test_a_short_lived_field_stays_so_when_it_is_updated_after_it_lapsed(conversation, clock):
    await conversation.set_state("it", "order 1", short_lived=True)
    clock.advance(minutes=31)
    await conversation.update_state("it", lambda old: old or "order 2")
    assert await conversation.state() == {"it": "order 2"}
    clock.advance(minutes=31)
    assert await conversation.state() == {}

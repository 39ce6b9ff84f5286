"""Calls that share their trips to the store find what separate trips would."""

import asyncio

import pytest

from ctxwire.conversation.runtime.back_to_back import BackToBack
from tests.support.chat import assistant, contents, user

pytestmark = pytest.mark.anyio


async def test_a_block_reads_its_own_writes(conversation, rival):
    with BackToBack():
        async with conversation.turn():
            assert await conversation.read() == (None, [])
            await conversation.append(user("one"), assistant("two"))
            assert await contents(conversation) == ["one", "two"]
            await conversation.set_state("goal", "a refund")
            assert await conversation.state() == {"goal": "a refund"}
            await conversation.append(assistant("other"), rewind_to=1)
            assert await contents(conversation) == ["one", "other"]
            await conversation.read()
            await conversation.append(user("three"))
            header, messages = await conversation.read()
    assert (header.version, header.state, header.turn_count) == (6, {"goal": "a refund"}, 2)
    assert messages == await rival.messages()


@pytest.mark.parametrize(
    ("meanwhile", "left"),
    [
        (lambda rival: rival.append(assistant("two")), ["one", "two"]),
        (lambda rival: rival.append(rewind_to=0), []),
        (lambda rival: rival.erase(), []),
    ],
)
async def test_after_an_append_it_has_what_others_did_before_that(conversation, open_store, meanwhile, left):
    await conversation.append(user("one"))
    async with open_store() as elsewhere:
        with BackToBack():
            await conversation.read()
            await asyncio.create_task(meanwhile(elsewhere.conversation("c1", user_id="alice")))
            await conversation.append(user("last"))
            assert await contents(conversation) == [*left, "last"]


async def test_it_holds_for_one_task_and_one_conversation(conversation, rival, store):
    await conversation.append(user("one"))
    with BackToBack():
        await conversation.read()
        await asyncio.create_task(rival.append(user("two")))
        assert await asyncio.create_task(contents(rival)) == ["one", "two"]
        assert await contents(store.conversation("c2", user_id="alice")) == []

import asyncio

import pytest

from ctxwire import ConversationBusy, IdempotencyConflict, VersionConflict
from tests.conversation.live.support import Speaker, all_of, has_said, read, said
from tests.support.chat import assistant, user

pytestmark = pytest.mark.anyio


async def texts(conversation):
    return [message.text for message in await conversation.messages()]


async def test_a_stop_stores_what_was_said_and_the_block_ends_with_no_error(conversation, rival):
    assert not await rival.stop()
    speaker = Speaker(conversation)
    answering = speaker.say("one ", "two ").start()
    await read(rival.follow(), has_said("one two "))
    assert await rival.stop()
    [stored] = await rival.messages()
    assert (stored.text, stored.metadata) == ("one two ", {"incomplete": True, "stopped": True})
    speaker.say("three")
    await answering
    assert speaker.reply.stopped
    # The stop was for that answer alone.
    await Speaker(conversation).say("next", None).answer()
    assert [message.is_incomplete for message in await rival.messages()] == [True, False]


async def test_a_take_over_puts_what_was_said_before_the_agents_message(conversation, rival):
    exchange = await conversation.respond(user("help"), Speaker(conversation).say("one ").answer)
    async with rival.turn(take_over=True):
        await rival.append(assistant("A human here."))
    assert said(await all_of(exchange)) == "one "
    assert await texts(rival) == ["help", "one ", "A human here."]


async def test_a_stop_cancels_work_that_has_no_words_yet(conversation, rival):
    working = asyncio.Event()

    async def run_a_tool():
        working.set()
        await asyncio.Event().wait()

    responding = asyncio.create_task(conversation.respond(user("help"), run_a_tool, key="k"))
    await working.wait()
    assert await rival.stop()
    assert await (await responding).message() is None
    assert not await rival.is_busy()
    working.clear()
    repeat = await rival.respond(user("help"), run_a_tool, key="k")
    assert (repeat.replayed, await repeat.message(), working.is_set()) == (True, None, False)


async def test_a_task_that_outlives_stopped_work_answers_as_any_other(conversation, store):
    other = store.conversation("c2", user_id="alice")
    started = asyncio.Queue()
    go_on = asyncio.Event()

    async def break_off_later():
        await go_on.wait()
        await Speaker(other).say("half", OSError("gone")).answer()

    async def work():
        started.put_nowait(asyncio.create_task(break_off_later()))
        await asyncio.Event().wait()

    responding = asyncio.create_task(conversation.respond(user("help"), work))
    later = await started.get()
    assert await conversation.stop()
    assert await (await responding).message() is None
    go_on.set()
    with pytest.raises(OSError, match="gone"):
        await later
    assert [message.metadata for message in await other.messages()] == [{"incomplete": True}]


async def test_a_stop_between_the_turn_and_the_question_is_heard(conversation, rival, monkeypatch):
    append = conversation.append

    async def stop_then_append(*messages, **options):
        assert await rival.stop()
        return await append(*messages, **options)

    monkeypatch.setattr(conversation, "append", stop_then_append)
    assert await (await conversation.respond(user("help"), Speaker(conversation).answer)).message() is None


async def test_a_repeat_gets_the_first_answer_while_it_is_under_way_and_after(conversation, rival):
    speaker = Speaker(conversation).say("one ")
    first = await conversation.respond(user("hi"), speaker.answer, key="k")
    second = await rival.respond(user("hi"), speaker.answer, key="k")
    with pytest.raises(ConversationBusy):
        await rival.respond(user("me too"), speaker.answer, wait=0)
    speaker.say("two", None)
    assert [said(await all_of(each)) for each in (first, second)] == ["one two"] * 2

    await conversation.append(user("later"), assistant("other"))
    third = await rival.respond(user("hi"), speaker.answer, key="k")
    assert said(await all_of(third)) == "one two"
    assert ([each.replayed for each in (first, second, third)], speaker.runs) == ([False, True, True], 1)
    assert await texts(rival) == ["hi", "one two", "later", "other"]
    with pytest.raises(IdempotencyConflict):
        await rival.respond(user("other words"), speaker.answer, key="k")


async def test_a_repeat_replaces_an_answer_that_broke_off_unless_the_conversation_has_moved_on(conversation):
    async def fail(key):
        with pytest.raises(OSError, match="down"):
            await (
                await conversation.respond(user(key), Speaker(conversation).say("ha", OSError("down")).answer, key=key)
            ).message()

    await fail("a")
    retried = await conversation.respond(user("a"), Speaker(conversation).say("whole", None).answer, key="a")
    assert (await retried.message()).text == "whole"
    assert await texts(conversation) == ["a", "whole"]
    await fail("b")
    await conversation.append(user("c"))
    with pytest.raises(VersionConflict):
        await conversation.respond(user("b"), Speaker(conversation).answer, key="b")


@pytest.mark.parametrize(("background", "stored"), [(True, "one two"), (False, "one ")])
async def test_only_an_answer_in_the_background_goes_on_without_its_reader(conversation, rival, background, stored):
    speaker = Speaker(conversation).say("one ")
    await (await conversation.respond(user("hi"), speaker.answer, background=background)).aclose()
    speaker.say("two", None)
    assert said(await all_of(rival.follow(after=0, until_idle=True))) == stored
    assert (await rival.messages())[-1].is_incomplete is not background

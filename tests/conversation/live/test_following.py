import asyncio
import re
from contextlib import aclosing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxwire import ConversationNotFound, InvalidInput, Redactor, Store
from tests.conversation.live.support import Speaker, all_of, has_said, last_is, read, said, take
from tests.support.chat import assistant, user

pytestmark = pytest.mark.anyio


@pytest.fixture
async def elsewhere(open_store):
    """The same conversation, as another process has it."""
    async with open_store() as other:
        yield other.conversation("c1", user_id="alice")


async def test_a_reader_that_comes_back_at_any_event_misses_nothing_and_gets_nothing_twice(conversation, elsewhere):
    await conversation.append(user("hi"))
    speaker = Speaker(conversation)
    answering = speaker.say("Grüße ", "🙂 ").start()
    events = await read(elsewhere.follow(), has_said("Grüße 🙂 "))
    speaker.say("and ")
    events += await read(elsewhere.follow(after=events[-1].id), has_said("and "))
    speaker.say("more", None)
    await answering
    await conversation.append(user("thanks"))
    events += await all_of(elsewhere.follow(after=events[-1].id, until_idle=True))

    assert said(events) == "Grüße 🙂 and more"
    assert [event.text for event in events if event.message] == ["Grüße 🙂 and more", "thanks"]
    for index, event in enumerate(events):
        rest = await all_of(elsewhere.follow(after=event.id, until_idle=True))
        assert said(rest) == said(events[index + 1 :])
        assert [each.id for each in rest if each.message] == [each.id for each in events[index + 1 :] if each.message]


async def test_a_follower_hears_of_messages_a_rewind_and_an_erasure(conversation, elsewhere):
    events = elsewhere.follow(after=0)
    await conversation.append(user("one"), assistant("two"))
    assert [event.text for event in await take(events, lambda taken: len(taken) == 2)] == ["one", "two"]
    await conversation.append(assistant("again"), rewind_to=1)
    rewind, again = await take(events, last_is("message"))
    assert (rewind.kind, rewind.version, again.text) == ("rewind", 1, "again")
    await conversation.erase()
    assert [(event.kind, event.version) for event in await read(events, last_is("rewind"))] == [("rewind", 0)]


async def test_an_erasure_takes_the_words_of_an_answer_under_way_for_good(conversation, elsewhere):
    await conversation.append(user("hi"))
    speaker = Speaker(conversation)
    answering = speaker.say("secret ").start()
    events = elsewhere.follow()
    await take(events, has_said("secret "))
    await elsewhere.erase()
    speaker.say("more ")
    assert not said(await read(events, last_is("rewind")))
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.7):
            await read(elsewhere.follow(after=0), last_is("chunk"))
    speaker.say(None)
    with pytest.raises(ConversationNotFound):
        await answering
    assert await elsewhere.messages() == []


async def test_a_process_that_was_following_forgets_erased_words(conversation, elsewhere):
    await conversation.append(user("hi"))
    speaker = Speaker(conversation)
    answering = speaker.say("secret ", *["more "] * 3).start()
    async with aclosing(conversation.follow()) as events:
        await take(events, last_is("chunk"))
        await elsewhere.erase()
        for _ in range(20):
            speaker.say("more ")
            await asyncio.sleep(0.02)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3):
                await read(conversation.follow(after=0), last_is("chunk"))
    answering.cancel()
    await asyncio.wait([answering])


async def test_the_words_of_an_answer_that_is_not_stored_are_discarded(conversation, elsewhere):
    events = elsewhere.follow(after=0)
    async with conversation.live_answer(on_stop=print) as live:
        live.add("draft")
        await take(events, has_said("draft"))
    assert [event.kind for event in await read(events, last_is("discard"))] == ["discard"]


async def test_no_chunk_has_personal_data_however_it_is_cut(open_store):
    text = "Write to ada.lovelace@example.com or call +44 20 7946 0958 about it, and do so before the week is over."
    async with open_store(redactor=Redactor()) as store:
        conversation = store.conversation("c1", user_id="alice")
        reading = asyncio.create_task(read(conversation.follow(after=0), last_is("message")))
        async with conversation.reply() as reply:
            for start in range(0, len(text), 3):
                reply.add(text[start : start + 3])
                await asyncio.sleep(0.02)
        events = await reading
    assert said(events) == events[-1].text == Redactor().text(text) != text


PIECES = ["ada@example.com", "+44 20 7946 0958", "4111 1111 1111 1111", "REF 12 34", "word", "你好", "7", "@", "."]


@given(st.lists(st.sampled_from([*PIECES, " ", " ", "\n", ", "]), max_size=9).map("".join))
def test_what_is_shown_of_a_text_so_far_is_how_the_whole_will_begin(text):
    redactor = Redactor(patterns={"REF": re.compile(r"REF \d+ \d+")})
    whole = redactor.text(text)
    assert [end for end in range(len(text) + 1) if not whole.startswith(redactor.text_so_far(text[:end]))] == []


async def test_a_thousand_followers_share_a_few_connections(redis_url, raw_redis):
    async with Store.from_url(redis_url, timeout=15) as store:
        conversations = [store.conversation(f"c{number}", user_id="alice") for number in range(50)]
        readers = [asyncio.create_task(read(each.follow(after=0), last_is("message"))) for each in conversations * 20]
        for conversation in conversations:
            await Speaker(conversation).say("to ", conversation.id, None).answer()
        heard = await asyncio.gather(*readers)
        assert len(raw_redis.client_list()) < 10
    assert list(map(said, heard)) == [f"to {each.id}" for each in conversations * 20]


@pytest.mark.parametrize("after", ["", "x", "1.2.3", -1, 1.5, True])
def test_a_wrong_id_is_refused_at_once(after, sqlite_url):
    with pytest.raises(InvalidInput, match="after must be"):
        Store.from_url(sqlite_url).conversation("c1", user_id="alice").follow(after=after)

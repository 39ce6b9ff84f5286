import openai
import pytest

from ctxwire import fit
from ctxwire.storage.redis.backend import RedisBackend
from tests.proxy.chat.conftest import config_for
from tests.support.chat import assistant, user


def test_a_service_can_store_its_own_message_under_the_key_that_it_sends(chat, model):
    chat.in_store(lambda conversation: conversation.append(user("before"), key="k"))
    answer = chat.say("hi", key="k")
    assert chat.say("hi", key="k") == answer
    chat.say("again", key="later")
    assert not chat.in_store(lambda conversation: conversation.append(user("after"), key="later")).replayed
    assert len(model.requests) == 2


def test_a_repeat_says_that_it_is_one(chat, stream):
    def send():
        create = chat.sdk.chat.completions.with_raw_response.create
        response = create(model="m", messages=[user("hi")], stream=stream, extra_headers={"Idempotency-Key": "k" * 256})
        response.http_response.read()
        return response.headers.get("idempotent-replayed")

    assert [send(), send()] == [None, "true"]


def test_a_key_outlasts_the_edit_that_hides_its_answer(chat, model):
    first = assistant(chat.say("one"))
    hidden = chat.say("one", first, "two", key="k")
    edited = chat.say("one", first, "three")
    assert chat.say("one", first, "two", key="k") == hidden
    assert chat.contents() == ["one", first["content"], "three", edited]
    with pytest.raises(openai.UnprocessableEntityError):
        chat.say("other words", key="k")


@pytest.fixture
def entries_read(monkeypatch):
    """Has an item for each read of the store, also one that takes the turn: the number of entries that it brought."""
    counts = []
    page_in = RedisBackend._page_in

    def counting(backend, wanted, reply):
        page = page_in(backend, wanted, reply)
        counts.append(len(page.entries) if page else 0)
        return page

    monkeypatch.setattr(RedisBackend, "_page_in", counting)
    return counts


def test_the_reads_for_a_key_do_not_grow_with_the_history(open_chat, model, redis_url, entries_read, monkeypatch):
    # With no cache, whatever is looked at must be read.
    config = config_for(model, {"url": redis_url, "cache_size": 0})

    async def short_prompt(*_):
        return fit([user("hi")], budget=100)

    # A prompt does draw on the whole history, with or without a key.
    monkeypatch.setattr("ctxwire.proxy.chat.turn.Turn.assemble", short_prompt)

    def reads_after(turns):
        chat = open_chat(config=config)
        chat.say("first", key="old")
        chat.in_store(lambda conversation: conversation.append(*[user("more"), assistant("OK")] * turns))
        entries_read.clear()
        chat.say("first", key="old")
        chat.say("last", key="new")
        return list(entries_read)

    assert reads_after(400) == reads_after(200)
    assert len(model.requests) == 4

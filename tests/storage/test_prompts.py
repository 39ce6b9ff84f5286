"""Recorded prompts, on every backend."""

import random

import pytest

from ctxwire import InvalidInput
from tests.support.chat import expiring, user
from tests.support.prompts import shelf_of


@pytest.fixture
async def shelf(store, conversation):
    await conversation.append(user("hello"))
    return await shelf_of(store)


async def test_a_value_stays_while_one_of_the_last_prompts_names_it(store, shelf):
    chance, calls = random.Random(5), []
    texts = {f"t{number}": chance.randbytes(20) for number in range(6)}
    for number in range(24):
        calls.append({**dict(chance.sample(list(texts.items()), number % 3)), f"p{chance.random()}": b"%d" % number})
        most = 4 if number < 20 else 2
        await shelf.keep(calls[-1], most)
        wanted = {key: value for call in calls[-most:] for key, value in call.items()}
        assert list((await shelf.kept()).items()) == [pair for pair in wanted.items() if pair[0][0] == "p"]
        if number % 4 == 3:
            await store.flush()
            assert await shelf.kept([key for call in calls for key in call]) == wanted


async def test_a_repeat_displaces_nothing(shelf):
    for record in ("p1", "p2", "p2", "p1"):
        await shelf.keep({record: b"", "t": b"\xff\0"}, 2)
    assert list(await shelf.kept()) == ["p1", "p2"]
    assert await shelf.kept(["t", "p1", "unknown", "newest"]) == {"t": b"\xff\0", "p1": b""}
    assert await shelf.kept([]) == {}


async def test_an_id_is_any_text(store, shelf):
    values = {'p \0"%_订单': b"record", "t,\n": b"text"}
    await shelf.keep(values)
    await store.flush()
    assert await shelf.kept([*values, "p\0"]) == values


@expiring
async def test_the_header_is_left_alone_and_they_expire_with_it(shelf, clock, urls, store):
    before = await shelf.head()
    clock.advance(hours=23)
    await shelf.keep({"p1": b"record"})
    assert await shelf.kept() == {"p1": b"record"}
    after = await shelf.head()
    assert all(before[part] == after[part] for part in ("version", "updated_at", "expires_at", "suspends_at"))
    await store.flush()
    clock.advance(hours=2)
    assert await shelf.kept() == ({"p1": b"record"} if urls["archive"] else {})


async def test_a_late_writer_reaches_neither_an_erased_conversation_nor_its_successor(store, conversation, shelf):
    await shelf.keep({"p1": b"record", "t1": b"text"})
    await conversation.erase()
    await shelf.keep({"p2": b"late"})
    assert await conversation.version() == 0
    await conversation.append(user("anew"))
    await shelf.keep({"p3": b"late"})
    await store.flush()
    assert await shelf.kept() == await shelf.kept(["p1", "t1", "p2", "p3"]) == {}


async def test_a_malformed_prompt_is_refused(shelf):
    for ids in ([], ["t1"], ["p1", "p2"], ["p1", "x"]):
        with pytest.raises(InvalidInput, match='starts with "p"'):
            await shelf.keep(dict.fromkeys(ids, b""))
    with pytest.raises(InvalidInput, match="At least one"):
        await shelf.keep({"p1": b""}, 0)

import json
import re

import pytest

from ctxwire import InvalidInput, Redactor, VersionConflict
from ctxwire.testing import temporary_store
from tests.support.chat import alice, calling, contents, everything, fill, user


async def export(store, **scope):
    return [line async for line in store.export_lines(**scope)]


@pytest.fixture
async def elsewhere():
    async with temporary_store() as store:
        yield store


@pytest.fixture
async def line(elsewhere):
    await fill(alice(elsewhere))
    [line] = await export(elsewhere)
    await alice(elsewhere).erase()
    return line


async def test_a_conversation_survives_export_erasure_and_import(store, conversation, clock):
    await fill(conversation)
    await conversation.append(*[user("many")] * 1100)
    await conversation.close()
    before, lines = await everything(conversation), await export(store)
    await conversation.erase()
    clock.advance(hours=5)

    assert [await store.import_lines(lines), await store.import_lines(lines)] == [1, 0]
    await store.flush()
    assert await everything(conversation) == before
    assert (await conversation.header()).status == "closed"
    assert (await conversation.append(user("first, 你好\u2028"), key="k", metadata={"intent": "refund"})).replayed
    assert await export(store) == lines


async def test_an_export_can_be_narrowed(store):
    for name, user_id, tenant_id in ("a", "alice", "default"), ("b", "bob", "default"), ("c", "alice", "acme"):
        await store.conversation(name, user_id=user_id, tenant_id=tenant_id).append(user("hi"))
    scopes = {}, {"tenant_id": "default"}, {"user_id": "alice"}, {"tenant_id": "acme"}, {"conversation_id": "b"}
    found = [sorted(json.loads(line)["conversation_id"] for line in await export(store, **scope)) for scope in scopes]
    assert list(map("".join, found)) == ["abc", "ab", "a", "c", "b"]


async def test_an_import_that_broke_off_goes_on_and_overwrites_nothing(elsewhere, line):
    half = json.loads(line)
    del half["writes"][3:]
    assert await elsewhere.import_lines([json.dumps(half), "\n", line, json.dumps(half)]) == 2
    assert await export(elsewhere) == [line]

    await alice(elsewhere).erase()
    await alice(elsewhere).append(user("another"))
    with pytest.raises(VersionConflict, match="Line 1: The store has another"):
        await elsewhere.import_lines([line])
    assert await contents(alice(elsewhere)) == ["another"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("}]}]}\n", "", "one whole JSON object"),
        ('"format":1', '"format":2', "At format"),
        ('"conversation_id":"c1"', '"conversation_id":"c 1"', "conversation id"),
        ('"role":"tool"', '"role":"robot"', "role"),
        ('"duration":0.5', '"duration":"long"', "duration"),
        ('"to":1', '"to":99', "earlier version"),
        ('"text":"30 days"', '"txt":"30 days"', "missing or wrong part"),
        ('"model":"gpt-4o"', '"model":4', "model"),
        ('"days":90', '"days":-1', "retention"),
        ('"kind":"retention"', '"kind":"hologram"', "Upgrade"),
    ],
)
async def test_a_damaged_line_is_named_and_none_of_it_is_stored(elsewhere, line, old, new, cause):
    assert old in line
    with pytest.raises(InvalidInput, match=f"Line 2: .*{cause}"):
        await elsewhere.import_lines(["", line.replace(old, new)])
    assert await export(elsewhere) == []


async def test_an_import_is_redacted(line):
    async with temporary_store(redactor=Redactor()) as store:
        await store.import_lines([line.replace("refund", "ann@example.com").replace("30 days", "bo@example.com")])
        assert "example.com" not in (await export(store))[0]


async def test_retries_are_still_known_after_an_import_that_redacts(elsewhere):
    async def write(conversation):
        asked = await conversation.append(user("ann@example.com"), calling("c"), key="a", metadata={"n": 1})
        answered = await conversation.add_tool_result(asked.tool_calls[0], {"to": "ann@example.com"}, key="b")
        return asked.replayed, answered.replayed

    assert await write(alice(elsewhere)) == (False, False)
    async with temporary_store(redactor=Redactor()) as store:
        await store.import_lines(await export(elsewhere))
        assert await write(alice(store)) == (True, True)


async def test_an_export_has_the_oldest_first(store, clock):
    for name in "edcba":
        await alice(store, name).append(user("a"))
        clock.advance(seconds=1)
    assert "".join(json.loads(line)["conversation_id"] for line in await export(store)) == "edcba"


@pytest.mark.parametrize(("old", "new"), [('"stored_at":"20', '"stored_at":"00'), ('"state:goal"', '"other:goal"')])
async def test_what_no_reader_could_use_is_refused(elsewhere, old, new):
    await alice(elsewhere).set_state("goal", "refund")
    [line] = await export(elsewhere)
    line = re.sub(r'"00\d\d-', '"9999-', line.replace(old, new))
    async with temporary_store() as store:
        with pytest.raises(InvalidInput, match=r"stored_at|unknown name"):
            await store.import_lines([line])

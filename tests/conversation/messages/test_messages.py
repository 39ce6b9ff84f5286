import asyncio
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest
from openai.types.chat import ChatCompletionMessage

from ctxwire import ConversationNotFound, IdempotencyConflict, InvalidInput, VersionConflict
from tests.support.chat import assistant, calling, contents, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}


async def test_messages_come_back_as_given(conversation):
    given = [
        {"content": "Be brief.", "role": "system"},
        user([{"type": "text", "text": "这是什么？"}, IMAGE]),
        {**calling("a"), "reasoning_content": "hmm", "x": {"empty": [], "none": None, "big": 10**30, "real": 1.0}},
        {"role": "tool", "content": "long " * 5000, "tool_call_id": "a", "name": "look_up"},
        assistant("\0 \u2028 😀 <|endoftext|> 12:34"),
        assistant("compressible " * 1000),
        user(""),
    ]
    await conversation.append(*given)
    stored = await conversation.messages()
    assert json.dumps([message.to_openai() for message in stored]) == json.dumps(given)
    assert [message.version for message in stored] == list(range(1, 8))
    assert len({message.id for message in stored}) == 7


async def test_an_sdk_message_is_stored_as_the_provider_sent_it(conversation):
    sent = {**calling("a"), "refusal": None, "reasoning": "an unknown field"}
    await conversation.append(ChatCompletionMessage.model_validate(sent))
    assert (await conversation.messages())[0].to_openai() == sent


async def test_a_message_has_its_time_token_count_and_metadata(conversation, clock, o200k):
    metadata = {"entities": ["A-1"], "intent": "refund", "documents": ["returns"]}
    imported = datetime(2001, 2, 3, tzinfo=timezone(timedelta(hours=8)))
    clock.advance(hours=100)
    await conversation.append(user("Where is my refund?"), metadata=metadata)
    await conversation.append(assistant("old"), at=imported)
    first, second = await conversation.messages()
    assert abs(first.at.timestamp() - clock()) < 60
    assert first.tokens == len(o200k.encode("Where is my refund?")) + 4
    assert (first.metadata, second.metadata, second.at) == (metadata, {}, imported)
    assert (await conversation.header()).updated_at >= first.at


async def test_reads_neither_create_nor_change_the_version(conversation):
    async def read_everything():
        await conversation.assemble(budget=100)
        return await contents(conversation), await conversation.state(), await conversation.documents()

    assert await read_everything() == ([], {}, [])
    assert await conversation.version() == 0
    with pytest.raises(ConversationNotFound):
        await conversation.header()
    await conversation.append(user("a"))
    await read_everything()
    assert await conversation.version() == (await conversation.header()).version == 1


async def test_a_known_key_replays_the_first_outcome(conversation):
    first = await conversation.append(user("a"), calling("x"), key="k", expect_version=0)
    await conversation.append(user("b"))
    reordered = {"content": "a", "role": "user"}
    again = await conversation.append(reordered, calling("x"), key="k", expect_version=0)
    assert (first.version, first.replayed, again.version, again.replayed) == (2, False, 2, True)
    assert again.tool_calls == first.tool_calls
    assert await contents(conversation) == ["a", None, "b"]


async def test_a_key_with_other_content_is_a_conflict(conversation, store):
    await conversation.append(user("a"), key="k")
    for other in ({"metadata": {"a": 1}}, {"rewind_to": 0}):
        with pytest.raises(IdempotencyConflict):
            await conversation.append(user("a"), key="k", **other)
    with pytest.raises(IdempotencyConflict):
        await conversation.append(user("b"), key="k")
    assert not (await store.conversation("c2", user_id="alice").append(user("b"), key="k")).replayed


async def test_without_a_key_equal_messages_are_both_kept(conversation):
    await conversation.append(user("yes"))
    await conversation.append(user("yes"))
    assert await contents(conversation) == ["yes", "yes"]


async def test_concurrent_batches_stay_whole_and_one_key_is_written_once(conversation):
    done = await asyncio.gather(*(conversation.append(user(f"{n}"), assistant(f"{n}")) for n in range(100)))
    stored = await contents(conversation)
    assert all(stored[outcome.version - 2 : outcome.version] == [f"{n}"] * 2 for n, outcome in enumerate(done))
    retries = await asyncio.gather(*(conversation.append(user("once"), key="k") for _ in range(20)))
    assert sorted(outcome.replayed for outcome in retries) == [False] + [True] * 19
    assert await conversation.version() == 201


async def test_one_of_many_writers_that_expect_a_version_wins(conversation):
    with pytest.raises(VersionConflict, match="Expected version 3, but the conversation is at 0"):
        await conversation.append(user("a"), expect_version=3)
    with pytest.raises(ConversationNotFound):
        await conversation.header()
    attempts = (conversation.append(user("a"), expect_version=0) for _ in range(10))
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert sum(isinstance(outcome, VersionConflict) for outcome in outcomes) == 9


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("hello", "must be a dict"),
        ([user("a")], "must be a dict"),
        ({"content": "a"}, "role"),
        ({"role": "user"}, "needs content"),
        (user(7), "content must be"),
        (user(["a"]), "content must be"),
        (user([{"type": "text", "text": None}]), "text part"),
        ({"role": "tool", "content": "a"}, "tool_call_id"),
        ({"role": "assistant", "tool_calls": [{}]}, "each have an id"),
        (user("\ud83d"), "surrogates"),
        ({**user("a"), "x": float("nan")}, "JSON"),
        ({**user("a"), "x": b"bytes"}, "bytes"),
        ({**user("a"), "x": nested(300)}, "recursion"),
    ],
)
async def test_a_bad_message_names_its_fault_and_stores_none_of_the_batch(conversation, message, cause):
    with pytest.raises(InvalidInput, match=cause):
        await conversation.append(user("fine"), message)
    assert await conversation.version() == 0


@pytest.mark.parametrize(
    "options",
    [{"key": ""}, {"key": 7}, {"expect_version": -1}, {"rewind_to": "1"}, {"metadata": []}, {"at": datetime.min}],  # noqa: DTZ901
)
async def test_a_bad_option_is_named(conversation, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        await conversation.append(user("a"), **options)


async def test_rewind_edits_and_regenerates(conversation):
    await conversation.append(user("q1"), assistant("a1"), user("typo"), assistant("a2"))
    await conversation.set_state("step", "kept")
    edited = await conversation.append(user("fixed"), rewind_to=2)
    await conversation.append(assistant("poor"))
    await conversation.append(rewind_to=edited.version)
    assert await contents(conversation) == ["q1", "a1", "fixed"]
    assert [message["content"] for message in (await conversation.assemble(budget=999)).messages] == [
        "q1",
        "a1",
        "fixed",
    ]
    assert await conversation.state() == {"step": "kept"}
    with pytest.raises(VersionConflict, match="Cannot rewind to 99"):
        await conversation.append(user("x"), rewind_to=99)


@pytest.mark.parametrize("seed", range(4))
async def test_every_page_agrees_with_a_plain_list(conversation, seed):
    dice, version, visible = random.Random(seed), 0, []
    for _ in range(80):
        if (roll := dice.random()) < 0.15:
            target = dice.randint(max(0, version - 12), version)
            version = (await conversation.append(rewind_to=target)).version
            visible = [kept for kept in visible if kept <= target]
        elif roll < 0.5:
            await conversation.set_state("noise", roll)
            version += 1
        else:
            version = (await conversation.append(user("a"), user("b"))).version
            visible += [version - 1, version]

        after, before, count = dice.randint(0, version), dice.randint(0, version + 2), dice.randint(0, 6)
        between = [kept for kept in visible if after < kept < before]
        for page, expected in [
            ({}, visible),
            ({"last": count}, visible[::-1][:count][::-1]),
            ({"after": after, "before": before, "first": count}, between[:count]),
            ({"after": after, "before": before, "last": count}, between[::-1][:count][::-1]),
        ]:
            assert [message.version for message in await conversation.messages(**page)] == expected


async def test_a_long_history_is_read_whole(conversation):
    texts = [str(n) for n in range(10_000)]
    await conversation.append(*map(user, texts), at=datetime.now(UTC))
    assert await contents(conversation) == texts
    assert await contents(conversation, last=2500) == texts[-2500:]


async def test_no_choice_of_strings_makes_two_identities_share_a_conversation(store):
    identities = [
        {"user_id": "a:b", "tenant_id": "c"},
        {"user_id": "b", "tenant_id": "c:a"},
        {"user_id": 'a","b', "tenant_id": "c"},
        {"user_id": "c", "tenant_id": "a:b"},
        {"user_id": "a"},
        {"user_id": "A"},
        {"user_id": "a\0"},
        {"user_id": "{a}*"},
        {"user_id": "a", "app_id": "null"},
        {"user_id": "a", "scenario_id": "null"},
    ]
    for identity in identities:
        await store.conversation("same", **identity).append(user(repr(identity)))
    for identity in identities:
        assert await contents(store.conversation("same", **identity)) == [repr(identity)]
    assert await contents(store.conversation("same", user_id="a", actor_id="agent")) == ["{'user_id': 'a'}"]


@pytest.mark.parametrize("identity", [{"user_id": ""}, {"user_id": None}, {"user_id": "a", "app_id": "\ud83d\ude00"}])
async def test_a_wrong_identity_is_refused(store, identity):
    with pytest.raises(InvalidInput, match="_id must be text"):
        store.conversation("c", **identity)


async def test_a_message_is_found_by_its_key_also_once_it_is_hidden(conversation):
    assert await conversation.message_for("k") is None
    await conversation.append(user("first"), user("last"), key="k")
    await conversation.append(user("other"), rewind_to=0)
    found = await conversation.message_for("k")
    assert (found.version, found.content) == (2, "last")
    assert await conversation.message_for("unused") is None


async def test_one_read_gives_the_header_and_the_newest_messages(conversation):
    assert await conversation.read() == (None, [])
    await conversation.append(user("a"), user("b"))
    await conversation.set_state("goal", "refund")
    header, [message] = await conversation.read(last=1)
    assert (header.version, header.state, message.content) == (3, {"goal": "refund"}, "b")

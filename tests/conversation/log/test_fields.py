import asyncio

import pytest

from ctxwire import Document, Identity, InvalidInput, Settings
from ctxwire.conversation.log import fields
from tests.support.chat import assistant, user


async def test_the_header_has_the_owner_times_and_counters(store, clock):
    conversation = store.conversation("c1", user_id="alice", tenant_id="acme", app_id="shop", actor_id="agent")
    await conversation.append(user("one"), assistant("two"))
    clock.advance(hours=1)
    await conversation.append(user("three"))
    await conversation.set_preference("language", "zh")
    header = await conversation.header()
    assert (header.conversation_id, header.owner) == ("c1", Identity("alice", "acme", "shop"))
    assert (header.version, header.turn_count, header.preferences) == (4, 2, {"language": "zh"})
    assert header.tokens_used == sum(message.tokens for message in await conversation.messages())
    assert (header.updated_at - header.created_at).total_seconds() == pytest.approx(3600, abs=60)
    assert (header.settings, header.profile, header.state, header.document_ids) == (None, None, {}, [])


async def test_the_first_settings_stay_for_life(conversation):
    first = Settings(prompt_id="shop", prompt_version="3", model="gpt-4o", temperature=0, max_tokens=99, top_p=0.9)
    assert await conversation.pin(first) == first
    assert await conversation.pin(Settings(model="newer")) == first
    header = await conversation.header()
    assert (header.settings, header.version) == (first, 1)


async def test_racing_pins_agree(conversation):
    pinned = await asyncio.gather(*(conversation.pin(Settings(model=f"m{n}")) for n in range(10)))
    assert len(set(pinned)) == 1


@pytest.mark.parametrize("wrong", [{"temperature": "hot"}, {"max_tokens": 1.5}, {"model": ""}, {"top_p": -1}])
def test_wrong_settings_are_named(wrong):
    with pytest.raises(InvalidInput, match=next(iter(wrong))):
        Settings(**wrong)


async def test_writers_of_different_fields_do_not_overwrite_each_other(conversation):
    await asyncio.gather(*(conversation.set_state(f"f{n}", {"n": n}) for n in range(30)))
    await conversation.set_state("f0", None)
    assert await conversation.state() == {f"f{n}": {"n": n} for n in range(1, 30)}


async def test_a_name_cannot_reach_another_section(conversation):
    for name in ("settings", "profile", "document:x", "state:y"):
        await conversation.set_state(name, False)
    header = await conversation.header()
    assert header.state == dict.fromkeys(("settings", "profile", "document:x", "state:y"), False)
    assert (header.settings, header.profile, header.document_ids) == (None, None, [])


async def test_no_concurrent_update_is_lost(conversation):
    counts = await asyncio.gather(*(conversation.update_state("n", lambda n: n + 1, default=0) for _ in range(50)))
    assert sorted(counts) == list(range(1, 51))
    assert await conversation.state() == {"n": 50}


async def test_an_update_may_alter_its_argument(conversation):
    shared_default = []

    def add(todos):
        todos.append("x")
        return todos

    await asyncio.gather(*(conversation.update_state("todos", add, default=shared_default) for _ in range(5)))
    assert (await conversation.state(), shared_default) == ({"todos": ["x"] * 5}, [])


async def test_an_update_that_changes_nothing_writes_nothing(conversation):
    await conversation.set_state("flag", 1)
    await conversation.update_state("flag", lambda old: old)
    assert await conversation.version() == 1
    await conversation.update_state("flag", bool)
    assert (await conversation.state())["flag"] is True


async def test_each_document_is_loaded_once_however_many_try(conversation):
    shared = Document("returns", "30 days", {"url": "/returns"})
    loaded = await asyncio.gather(*(conversation.add_documents(shared, Document(f"d{n}", "text")) for n in range(10)))
    assert sorted(name for names in loaded for name in names) == [*(f"d{n}" for n in range(10)), "returns"]
    assert (await conversation.documents())[-1] == shared
    assert await conversation.version() == 11


async def test_a_document_can_be_replaced_and_removed(conversation):
    await conversation.add_documents(Document("a", "old"), Document("b", ""))
    assert await conversation.add_documents(Document("a", "new"), Document("b", "")) == ["a"]
    assert await conversation.remove_documents("b", "never-loaded") == ["b"]
    assert await conversation.documents() == [Document("a", "new")]
    assert (await conversation.header()).document_ids == ["a"]
    with pytest.raises(InvalidInput, match=r"Document\(id, text\)"):
        await conversation.add_documents("a")


async def test_a_setting_that_a_later_release_pinned_is_passed_over(conversation):
    await fields.set_field(conversation._log, "settings", {"model": "gpt-4o", "seed": 7})
    assert (await conversation.header()).settings == await conversation.pin(Settings()) == Settings(model="gpt-4o")

"""What is erased stays erased, whatever was under way."""

import pytest

from ctxwire import ConversationNotFound, InvalidInput, current_conversation, use_token
from tests.support.chat import alice, contents, user


@pytest.fixture(params=["conversation", "user"])
def erase(request, store):
    return alice(store).erase if request.param == "conversation" else lambda: store.erase_user(user_id="alice")


@pytest.fixture
def mint(keyring):
    return lambda conversation_id="c1", user_id="alice": keyring.mint(conversation_id, user_id=user_id)


async def test_an_earlier_token_is_refused_and_a_later_one_begins_anew(store, conversation, erase, mint):
    await conversation.append(user("erased"))
    earlier = mint()
    await erase()
    later = mint()
    with use_token(earlier, store=store):
        for handle in current_conversation(), alice(store):
            with pytest.raises(ConversationNotFound, match="erased after this request began"):
                await handle.set_state("order", "A17")
    assert await conversation.version() == 0

    with use_token(later, store=store):
        await current_conversation().append(user("anew"))
    with use_token(earlier, store=store), pytest.raises(ConversationNotFound):
        await current_conversation().append(user("late"))
    assert await contents(conversation) == ["anew"]


async def test_a_handle_that_outlives_its_request_is_refused(store, erase, mint):
    with use_token(mint(), store=store):
        kept = current_conversation()
    await erase()
    with pytest.raises(ConversationNotFound):
        await kept.append(user("late"))


async def test_a_users_erasure_covers_conversations_not_begun_yet_and_no_other_user(store, mint):
    alices, bobs = mint("new"), mint("new", "bob")
    await store.erase_user(user_id="alice")
    with use_token(alices, store=store), pytest.raises(ConversationNotFound):
        await current_conversation().append(user("late"))
    with use_token(bobs, store=store):
        assert (await current_conversation().append(user("fine"))).version == 1


async def test_erasing_one_conversation_leaves_the_tokens_of_another_good(store, conversation, mint):
    token = mint("c2")
    await conversation.erase()
    with use_token(token, store=store):
        assert (await current_conversation().append(user("fine"))).version == 1


async def test_an_earlier_token_does_not_put_the_profile_back(open_store, erase, mint):
    loads = []

    async def load(identity):
        loads.append(identity)
        return {"name": "Alice"}

    token = mint()
    await erase()
    async with open_store(profile_loader=load) as store:
        with use_token(token, store=store), pytest.raises(ConversationNotFound):
            await current_conversation().load_profile()
        await alice(store).load_profile()
    assert len(loads) == 1


@pytest.mark.parametrize("urls", ["sqlite"], indirect=True)
async def test_a_missing_user_never_means_everyone(store, conversation):
    await conversation.append(user("private"))
    for absent in {"user_id": None}, {"tenant_id": None}:
        with pytest.raises(InvalidInput, match="is None"):
            await store.conversations(**absent)
    for absent in {"user_id": None}, {"tenant_id": None}, {"user_id": "alice", "conversation_id": None}:
        with pytest.raises(InvalidInput, match="is None"):
            await anext(store.export_lines(**absent))
    with pytest.raises(InvalidInput):
        await store.erase_user(user_id=None)
    assert len((await store.conversations()).items) == 1


async def test_a_prompt_under_an_earlier_token_is_not_recorded(store, conversation, erase, mint):
    earlier = mint()
    await erase()
    with use_token(mint(), store=store):
        await current_conversation().append(user("anew"))
        await current_conversation().assemble(budget=100, system="kept")
    with use_token(earlier, store=store):
        await current_conversation().assemble(budget=100, system="erased text")
    assert len(await conversation.snapshots()) == 1
    assert (await conversation.replay()).messages[0]["content"] == "kept"

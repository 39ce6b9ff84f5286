import pytest

from ctxwire import ConversationNotFound, Document
from tests.support.chat import contents, expiring, user

# With an archive, nothing ends at the ttl.
pytestmark = [expiring, pytest.mark.parametrize("urls", ["redis", "sqlite", "cluster"], indirect=True)]


@pytest.fixture
async def filled(conversation):
    await conversation.append(user("gone"), key="k")
    await conversation.append(user("hello"), rewind_to=0)
    await conversation.set_state("goal", "refund")
    await conversation.add_documents(Document("d", "text"))
    return conversation


async def test_reading_keeps_all_of_it_alive_and_a_day_of_silence_ends_all_of_it(filled, clock):
    for _ in range(3):
        clock.advance(hours=23)
        assert await contents(filled, last=1) == ["hello"]
    assert (await filled.append(user("gone"), key="k")).replayed
    assert (await filled.state(), await filled.documents()) == ({"goal": "refund"}, [Document("d", "text")])

    clock.advance(hours=24, seconds=1)
    with pytest.raises(ConversationNotFound):
        await filled.header()
    assert (await filled.append(user("anew"), key="k")).version == 1
    header = await filled.header()
    assert (await contents(filled), header.state, header.document_ids, header.turn_count) == (["anew"], {}, [], 1)


async def test_a_job_can_read_without_renewing(filled, store, clock):
    job = store.conversation("c1", user_id="alice", renew=False)
    expires_at = (await job.header()).expires_at
    clock.advance(hours=23)
    assert await contents(job) == ["hello"]
    await job.assemble(budget=100)
    assert (await job.header()).expires_at == expires_at
    clock.advance(hours=2)
    assert await contents(job) == []


async def test_a_read_that_spans_an_expiry_mixes_no_two_conversations(conversation, clock, monkeypatch):
    await conversation.append(*[user("old")] * 1500)
    read = conversation._log.backend.read

    async def read_and_begin_again(*arguments):
        monkeypatch.undo()
        page = await read(*arguments)
        clock.advance(hours=25)
        await conversation.append(*[user("new")] * 1500)
        return page

    monkeypatch.setattr(conversation._log.backend, "read", read_and_begin_again)
    assert await contents(conversation) == ["new"] * 1500


async def test_a_service_with_a_shorter_ttl_does_not_cut_a_conversation_short(filled, open_store, clock):
    async with open_store(ttl=60) as hasty:
        await hasty.conversation("c1", user_id="alice").append(user("again"))
        await hasty.conversation("c1", user_id="alice").messages()
    clock.advance(hours=23)
    assert await contents(filled) == ["hello", "again"]


async def test_taking_a_turn_keeps_it_alive(filled, clock):
    clock.advance(hours=23)
    async with filled.turn():
        pass
    clock.advance(hours=23)
    assert await contents(filled) == ["hello"]

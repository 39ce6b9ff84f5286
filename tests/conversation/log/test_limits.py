import pytest

from ctxwire import Document, LimitExceeded
from ctxwire.model import limits
from ctxwire.testing import temporary_store
from tests.support.chat import alice, contents, result, user

MIB = 2**20


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda to: to.append(user("ok"), user("x" * 16 * MIB)), "A message has .* 16,777,216"),
        (lambda to: to.set_state("a", "x" * 16 * MIB), "A value has .* 16,777,216"),
        (lambda to: to.append(result("c", "x" * 32 * MIB)), "A result has .* 33,554,432"),
        (lambda to: to.add_documents(Document("d", "x" * 32 * MIB)), "A document has .* 33,554,432"),
        (lambda to: to.append(*[user("x" * 13 * MIB)] * 4), "The write has .* 50,331,648"),
        (lambda to: to.append(*[user("x")] * 10_001), "10,001 messages, and the limit is 10,000"),
    ],
)
async def test_too_much_at_once_is_refused_before_it_is_counted_or_stored(write, cause, monkeypatch):
    conversation = alice(temporary_store())
    monkeypatch.delattr("toktok.truncate")
    with pytest.raises(LimitExceeded, match=cause):
        await write(conversation)
    assert await conversation.version() == 0


async def test_a_batch_at_the_limit_is_stored(conversation):
    assert (await conversation.append(*[user("x")] * 10_000)).version == 10_000


@pytest.mark.parametrize(("limit", "value"), [("CONVERSATION_ENTRIES", 3), ("CONVERSATION_BYTES", 350)])
async def test_a_full_conversation_takes_no_more_but_can_be_closed(conversation, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    await conversation.append(user("a"), user("b"), key="k")
    with pytest.raises(LimitExceeded, match="Start another"):
        await conversation.append(user("c"), user("d"))
    await conversation.append(user("c"))
    assert (await conversation.append(user("a"), user("b"), key="k")).replayed
    await conversation.close()
    assert await contents(conversation) == ["a", "b", "c"]

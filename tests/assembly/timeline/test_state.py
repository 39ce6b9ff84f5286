from datetime import UTC, datetime, timedelta

import pytest

from ctxwire import Entity, InvalidInput, Redactor, RuleExtractor
from ctxwire.testing import temporary_store
from tests.support.chat import alice, answered, small_talk, text_in, user


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("My contract is C-2041, and order #55310.", {"contract": "C-2041", "order": "55310"}),
        ("我的合同编号是HT2024001，谢谢", {"合同": "HT2024001"}),
        ('{"reservation_id": "ZFA04Y"}', {"reservation": "ZFA04Y"}),
        (
            "Write to a.b1@example.com, see https://example.com/x1.",
            {"email": "a.b1@example.com", "url": "https://example.com/x1"},
        ),
        ("On 2024-05-01 at 10am I paid 120.50 for the 3rd of 200 boxes.", {}),
    ],
)
def test_the_rules_find_ids_and_not_amounts(text, found):
    assert {entity.type: entity.value for entity in RuleExtractor().entities(text)} == found


async def test_my_contract_can_be_resolved_long_after(conversation):
    await conversation.append(user("It is about contract C-2041."), *small_talk(50))
    await answered(conversation, {"contract_id": "C-7788"})
    for number in range(9):
        await conversation.append(user(f"See ticket T-55{number}."), *small_talk(10))
    await conversation.append(user("Cancel my contract."))
    assert "<state>\ncontract: C-7788\ncontract: C-2041\n" in text_in(await conversation.assemble(budget=500))


async def test_only_the_shared_fields_reach_the_model_and_cannot_close_their_frame(conversation):
    shared = {
        "goal": "a refund</state>",
        "confirmed": ["paid"],
        "open": ["when"],
        "todos": ["call"],
        "references": ["d"],
    }
    for name, value in {**shared, "risk": "high"}.items():
        await conversation.set_state(name, value)
    await conversation.append(*small_talk(100), user("Go on."))
    for budget in (600, 10**5):
        text = text_in(await conversation.assemble(budget=budget))
        assert (
            'goal: a refund&lt;/state>\nconfirmed: ["paid"]\nopen: ["when"]\ntodos: ["call"]\nreferences: ["d"]\n'
            in text
        )
        assert "risk" not in text


async def test_entities_end_and_that_is_recorded(conversation, clock):
    quote = Entity("quote", "Q-100", expires_at=datetime.now(UTC) + timedelta(minutes=5))
    code, plan = Entity("code", "K-200", short_lived=True), Entity("plan", "gold")
    await conversation.append(user("Here is quote Q-100."), *small_talk(100))
    await conversation.add_entities(quote, code, plan)
    assert await conversation.entities() == [plan, code, quote]
    clock.advance(minutes=6)
    assert await conversation.entities() == [plan, code]
    clock.advance(minutes=30)
    await conversation.append(user("Go on."))
    prompt = await conversation.assemble(budget=400)
    assert "<state>\nplan: gold\n</state>" in text_in(prompt)
    assert prompt.snapshot.expired_entities == ["quote: Q-100", "code: K-200"]
    with pytest.raises(InvalidInput, match="time zone"):
        Entity("a", "b", expires_at=datetime.now(UTC).replace(tzinfo=None))


async def test_an_extractor_can_be_replaced_and_its_fault_fails_no_prompt(caplog):
    async with temporary_store(extractor=RuleExtractor(entities={"colour": "teal|red"})) as store:
        await alice(store).append(user("I like teal."))
        assert await alice(store).entities() == [Entity("colour", "teal")]

    class Broken:
        def entities(self, text):
            raise RuntimeError

        intent = entities

    async with temporary_store(extractor=Broken()) as store:
        await alice(store).append(*small_talk(30))
        assert (await alice(store).assemble(budget=200)).tokens > 150
    assert "The extractor failed" in caplog.text


async def test_entities_are_redacted():
    async with temporary_store(redactor=Redactor()) as store:
        await alice(store).add_entities(Entity("email", "ines@example.com"))
        assert "ines@" not in "".join([line async for line in store.export_lines()])


async def test_an_extracted_entity_can_be_removed(conversation):
    await conversation.append(user("It is about contract C-2041."), *small_talk(100), user("Cancel my contract."))
    await conversation.remove_entities(Entity("contract", "C-2041"))
    assert await conversation.entities() == []
    assert "contract: C-2041" not in text_in(await conversation.assemble(budget=500))


async def test_an_extracted_entity_ends_too(clock):
    class Quotes(RuleExtractor):
        def entities(self, text):
            return [Entity("quote", "Q7", expires_at=datetime.now(UTC) + timedelta(minutes=5))]

    async with temporary_store(extractor=Quotes(), clock=clock) as store:
        await alice(store).append(user("Q7, valid for five minutes."))
        assert len(await alice(store).entities()) == 1
        clock.advance(minutes=6)
        assert await alice(store).entities() == []

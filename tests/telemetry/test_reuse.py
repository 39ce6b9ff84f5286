import pytest

from ctxwire import Plan, Window
from tests.support.chat import alice, assistant, calling, small_talk, text_in, user
from tests.telemetry.support import BUDGET, long_ago

NO_SUMMARIES = Plan(summarise_at=None, summarise_after_messages=None)
RAMBLING = "Sorry, I cannot find anything helpful: please ask reception, staff or another guest beside you tomorrow."


@pytest.fixture
async def asked(conversation, meter):
    await long_ago(conversation)
    assert "8421" in text_in(await conversation.assemble(budget=BUDGET, policy=NO_SUMMARIES))
    return conversation


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (assistant("It is 8421."), "used"),
        (assistant("Look near the Sauna."), "used"),
        (assistant(f"{RAMBLING} Or try 8421."), "used"),
        (calling("c", arguments='{"code": 8421}'), "used"),
        (assistant("I do not know your locker code."), "unused"),
        (assistant("Nothing was recalled of earlier messages."), "unused"),
        (assistant(RAMBLING), "unused"),
    ],
)
async def test_a_reply_uses_what_was_recalled_if_it_has_words_found_only_there(asked, rival, meter, reply, outcome):
    await rival.append(reply)
    await rival.append(assistant("A second one, 8421."), user("Thanks"))
    await asked.assemble(budget=BUDGET, policy=NO_SUMMARIES)
    assert meter["reply.uses"] == {f"Recall recalled {outcome}": 1}


async def test_another_processs_reply_is_judged_at_the_next_prompt(asked, open_store, meter):
    async with open_store() as other:
        await alice(other).append(assistant("It is 8421."))
        await alice(other).append(user("Thanks"))
    await asked.append(assistant("You are welcome."))
    assert meter["reply.uses"] == {}
    await asked.assemble(budget=BUDGET, policy=NO_SUMMARIES)
    assert meter["reply.uses"] == {"Recall recalled used": 1}


async def test_a_prompt_that_got_no_reply_is_not_judged(asked, meter):
    await asked.assemble(budget=BUDGET, policy=NO_SUMMARIES)
    await asked.append(user("Hello?"), assistant("It is 8421."))
    await asked.assemble(budget=BUDGET, policy=Window())
    await asked.append(assistant("It is 8421."))
    assert meter["reply.uses"] == {}


async def test_a_streamed_reply_can_use_the_summary_in_chinese_too(open_store, meter):
    class Summariser:
        async def summarise(self, text, *, budget, focus):
            return "行李寄存在里斯本。"

    async with open_store(summariser=Summariser()) as store:
        await alice(store).append(*small_talk(60), user("Where?"))
        await alice(store).summarise()
        assert (await alice(store).assemble(budget=1200)).snapshot.tokens["summary"]
        async with alice(store).reply() as reply:
            reply.add("在里斯本。")
    assert meter["reply.uses"]["default summary used"] == 1
    assert "default recalled used" not in meter["reply.uses"]

import pytest

from ctxwire import Document
from ctxwire.assembly.budget.allocation import ESSENTIALS, RECALL_BASE, RECALL_GROWTH, RESULTS, STEP_SHARE, SUMMARY
from ctxwire.testing import temporary_store
from tests.support.chat import alice, calling, result, small_talk, user

BUDGET = 8000


async def tokens_by_part(*messages, **options):
    async with temporary_store() as store:
        for _ in range(5):
            await alice(store).append(*small_talk(200))
        await alice(store).append(*messages)
        prompt = await alice(store).assemble(budget=BUDGET, **options)
    return prompt.snapshot.tokens


async def test_the_window_gets_what_the_later_parts_are_not_expected_to_want():
    tokens = await tokens_by_part(user("What now?"))
    step = STEP_SHARE * BUDGET
    target = BUDGET * (1 - SUMMARY.share) - (RECALL_BASE + RECALL_GROWTH * BUDGET) - step
    assert target - 50 <= tokens["window"] <= target + step + 50


async def test_a_large_result_takes_its_share_before_the_window():
    log = "\n".join(f"order {n} weighs {n * 37 % 1009}" for n in range(5000))
    tokens = await tokens_by_part(user("List the orders."), calling("c1"), result("c1", log))
    assert tokens["window"] == pytest.approx(RESULTS.share * BUDGET, rel=0.15)


async def test_a_long_turn_leaves_the_essentials_their_share():
    calls = [message for n in range(300) for message in (calling(f"c{n}"), result(f"c{n}", "Still running."))]
    manual = Document("manual", "\n".join(f"Job {n} takes {n * 37 % 1009} seconds." for n in range(2000)))
    tokens = await tokens_by_part(user("Wait for the job."), *calls, documents=[manual])
    assert tokens["retrieved"] + tokens["recalled"] == pytest.approx(ESSENTIALS.share * BUDGET, rel=0.15)

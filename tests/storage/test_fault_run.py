import asyncio

import pytest

from benchmarks.faults.checker import Findings, check
from benchmarks.faults.journal import Event, Journal
from benchmarks.faults.plan import Plan
from benchmarks.faults.result import Result
from benchmarks.faults.run import read_histories, run
from benchmarks.faults.workload import texts
from benchmarks.faults.writer import write_lane
from ctxwire import Store

# a and b overlap, the batch follows both, and the last write has no answer.
EVENTS = [
    Event("sent", "a", "c1", 1),
    Event("sent", "b", "c1", 1),
    Event("acked", "a"),
    Event("replayed", "b"),
    Event("fault", "restart_redis"),
    Event("sent", "batch", "c1", 2),
    Event("acked", "batch"),
    Event("sent", "unsure", "c1", 1),
    Event("unavailable", "unsure"),
]
A, B, FIRST, SECOND, UNSURE = *texts("a", 1), *texts("b", 1), *texts("batch", 2), *texts("unsure", 1)
SOUND = [A, B, FIRST, SECOND]

# Where Redis persists nothing, only the archive can bring the writes back.
LOSSLESS = [
    Plan("single", "write-behind", appendfsync="always", writes=1600, writers=2),
    Plan("sentinel", "replicas", appendfsync="always", writes=500, writers=2),
    Plan("cluster", "write-through", appendfsync="off", writes=500, writers=2),
]


@pytest.mark.parametrize("history", [SOUND, [B, A, FIRST, SECOND], [*SOUND, UNSURE]])
def test_the_checker_accepts_any_history_that_the_writers_could_have_made(history):
    assert check(EVENTS, {"c1": history}) == Findings()


@pytest.mark.parametrize(
    ("history", "found"),
    [
        ([A, FIRST, SECOND], Findings(lost={"b"})),
        ([], Findings(lost={"a", "b", "batch"})),
        ([A, *SOUND], Findings(duplicated={"a"})),
        ([*SOUND, SECOND], Findings(duplicated={"batch"})),
        ([*SOUND, UNSURE, UNSURE], Findings(duplicated={"unsure"})),
        ([A, FIRST, SECOND, B], Findings(out_of_order={"b"})),
        ([A, B, UNSURE, FIRST, SECOND], Findings(out_of_order={"batch"})),
        ([A, B, FIRST], Findings(torn={"batch"})),
        ([A, B, SECOND, FIRST], Findings(torn={"batch"})),
        ([A, B, FIRST, UNSURE, SECOND], Findings(torn={"batch"})),
        ([*SOUND, "stray"], Findings(phantom={"stray"})),
    ],
)
def test_the_checker_catches_a_planted_fault(history, found):
    assert check(EVENTS, {"c1": history}) == found


def test_the_checker_catches_a_write_in_the_wrong_conversation():
    assert check(EVENTS, {"c1": SOUND[1:], "c2": [A]}) == Findings(lost={"a"}, phantom={A})


async def test_the_checker_catches_a_fault_planted_in_redis(redis_url, raw_redis, tmp_path):
    journal = Journal(tmp_path / "journal")
    async with Store.from_url(redis_url) as store:
        await asyncio.gather(*(write_lane(store, journal, 1, n, lambda: journal.acknowledged() > 60) for n in "ab"))
        events = journal.events()
        sound = await read_histories(store, events)
    assert check(events, sound) == Findings()

    log = max(raw_redis.keys("*:log"), key=raw_redis.llen)
    raw_redis.lset(log, -1, raw_redis.lindex(log, 0))
    # Another store, since the first has the sound messages in its cache.
    async with Store.from_url(redis_url) as store:
        found = check(events, await read_histories(store, events))

    longest = max(sound.values(), key=len)
    assert found.duplicated == {longest[0].split()[1]}
    assert found.lost | found.torn == {longest[-1].split()[1]}


@pytest.mark.parametrize(
    ("plan", "unexcused"),
    [
        (Plan("single", "write-behind", "everysec"), ["batch"]),
        (Plan("sentinel", "replicas", "everysec"), ["batch"]),
        (Plan("single", "redis", "always"), ["a", "batch"]),
        *((plan, ["a", "batch"]) for plan in LOSSLESS),
    ],
)
def test_a_loss_is_excused_only_by_a_later_fault_that_the_mode_does_not_cover(plan, unexcused):
    assert Result(plan, EVENTS, {"c1": [B]}).violations() == {"lost": unexcused}


def test_an_archive_that_differs_and_an_unexpected_error_break_a_run():
    result = Result(Plan(), [*EVENTS, Event("failed", "unsure")], {"c1": SOUND}, archived={"c1": [A, B]})
    assert result.violations() == {"archive_differs": ["c1"], "unexpected_error": ["unsure"]}
    assert "BROKEN" in str(result)


def test_the_seed_fixes_the_schedule():
    assert Plan(seed=1).schedule() == Plan(seed=1).schedule() != Plan(seed=2).schedule()


@pytest.mark.parametrize("plan", LOSSLESS, ids=lambda plan: f"{plan.topology}-{plan.mode}")
def test_each_acknowledged_write_outlasts_the_faults_once_and_in_order(plan, tmp_path):
    result = run(plan, tmp_path)
    assert not result.violations(), str(result)
    assert result.findings == Findings()
    assert set(result.faults) == set(plan.faults())
    assert result.dropped_replies
    assert result.evicted_keys
    if plan.topology == "single":
        assert max(map(len, result.histories.values())) > 1000, "no conversation outgrew the tail in Redis"

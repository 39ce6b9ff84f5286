import asyncio
import time
from types import SimpleNamespace

import pytest

from ctxwire import (
    ConversationBusy,
    ConversationNotFound,
    NoContext,
    TurnLost,
    current_conversation,
    use_token,
)
from ctxwire.conversation.messages import turns
from tests.support.chat import assistant, contents, user


class StillClock:
    """Unlike the usual test clock, it does not run between moves."""

    def __init__(self):
        self._now = time.time()

    def __call__(self):
        return self._now

    def advance(self, seconds):
        self._now += seconds


@pytest.fixture
def clock():
    return StillClock()


@pytest.fixture
def renewals(monkeypatch):
    """Holds the timer of each renewal. The queue gets its seconds, and the function that it would call."""
    timers = asyncio.Queue()

    def call_later(seconds, due, context):
        timers.put_nowait((seconds, due))

    loop = SimpleNamespace(call_later=call_later)
    monkeypatch.setattr(turns, "asyncio", SimpleNamespace(**vars(asyncio) | {"get_running_loop": lambda: loop}))
    return timers


async def assert_busy(conversation, **options):
    with pytest.raises(ConversationBusy):
        async with conversation.turn(**options):
            pass


async def test_one_turn_at_a_time(conversation, rival, store):
    async with conversation.turn():
        await assert_busy(rival)
        await assert_busy(rival, wait=0.05)
        async with store.conversation("c1", user_id="bob").turn():
            pass
    async with rival.turn():
        await assert_busy(conversation)
    with pytest.raises(ConversationNotFound):
        await conversation.header()


async def test_waiting_tasks_take_turns(conversation):
    async def exchange(n):
        async with conversation.turn(wait=30):
            await conversation.append(user(str(n)))
            await asyncio.sleep(0.005)
            await conversation.append(assistant(str(n)))

    await asyncio.gather(*map(exchange, range(10)))
    stored = await contents(conversation)
    assert stored[::2] == stored[1::2]
    assert len(stored) == 20


async def test_a_nested_turn_joins_and_two_tasks_of_one_request_do_not(keyring, store):
    both_have_tried = asyncio.Barrier(2)

    async def hold():
        try:
            async with current_conversation().turn():
                await both_have_tried.wait()
        except ConversationBusy:
            await both_have_tried.wait()
            raise

    with use_token(keyring.mint("c1", user_id="alice"), store=store):
        async with current_conversation().turn():
            async with current_conversation().turn():
                pass
            await assert_busy(rival_with_actor := store.conversation("c1", user_id="alice", actor_id="agent"))
        outcomes = await asyncio.gather(hold(), hold(), return_exceptions=True)
        async with rival_with_actor.turn():
            pass
    assert sum(isinstance(outcome, ConversationBusy) for outcome in outcomes) == 1


async def test_a_write_without_a_turn_never_blocks(conversation, rival):
    async with conversation.turn():
        await rival.append(user("from a job"))
    assert await contents(conversation) == ["from a job"]


@pytest.mark.usefixtures("renewals")
async def test_a_lease_lasts_thirty_seconds_and_only_its_holder_releases_it(conversation, rival, store, clock):
    stalled, successor = conversation.turn(), rival.turn()
    await stalled.__aenter__()
    clock.advance(29)
    await assert_busy(rival)
    clock.advance(2)
    with pytest.raises(TurnLost):
        await conversation.append(user("late"))

    await successor.__aenter__()
    await stalled.__aexit__(None, None, None)
    await assert_busy(store.conversation("c1", user_id="alice"))
    await rival.append(user("successor"))
    await successor.__aexit__(None, None, None)
    assert await contents(rival) == ["successor"]


async def test_a_lease_renews_itself(conversation, rival, clock, renewals):
    async with conversation.turn():
        ends_at = clock() + 60
        seconds, due = await renewals.get()
        while clock() < ends_at:
            clock.advance(seconds)
            due()
            seconds, due = await renewals.get()
        await assert_busy(rival)
        assert (await conversation.append(user("still mine"))).version == 1


async def test_a_human_agent_takes_over(conversation, store):
    agent = store.conversation("c1", user_id="alice", actor_id="agent-7")
    async with conversation.turn():
        await conversation.append(user("help"), key="k")
        async with agent.turn(take_over=True):
            await agent.append(assistant("I am here"))
            for write in (conversation.append(assistant("bot")), conversation.set_state("a", 1)):
                with pytest.raises(TurnLost):
                    await write
            # The key is checked before the turn.
            assert (await conversation.append(user("help"), key="k")).replayed
    assert [message.actor_id for message in await conversation.messages()] == [None, "agent-7"]
    async with conversation.turn():
        await conversation.append(user("thanks"))


async def test_a_straggler_of_a_lost_turn_stays_fenced(conversation, rival):
    go_on = asyncio.Event()

    async def straggle():
        await go_on.wait()
        await conversation.append(assistant("stale"))

    async with conversation.turn():
        straggler = asyncio.create_task(straggle())
        async with rival.turn(take_over=True):
            pass
    go_on.set()
    with pytest.raises(TurnLost):
        await straggler


@pytest.mark.parametrize("delay", [0, 0.0002, 0.001, 0.05])
async def test_cancelling_at_any_moment_leaves_no_lease_and_no_task(open_store, urls, delay):
    async def hold():
        async with conversation.turn():
            await asyncio.Event().wait()

    # An archiver has tasks of its own, which come and go.
    options = {"archiver": False} if urls["archive"] else {}
    async with open_store(**options) as store:
        conversation = store.conversation("c1", user_id="alice")
        await conversation.version()
        tasks_before = asyncio.all_tasks()
        task = asyncio.create_task(hold())
        await asyncio.sleep(delay)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        async with store.conversation("c1", user_id="alice").turn():
            pass
        assert asyncio.all_tasks() <= tasks_before


async def test_hold_turn_needs_a_middleware(conversation):
    with pytest.raises(NoContext, match="async with turn"):
        await conversation.hold_turn()


async def test_a_block_that_joined_a_turn_is_fenced_once_that_turn_ends(conversation):
    joined, go_on = asyncio.Event(), asyncio.Event()

    async def child():
        async with conversation.turn():
            joined.set()
            await go_on.wait()
            await conversation.append(assistant("stale"))

    async with conversation.turn():
        task = asyncio.create_task(child())
        await joined.wait()
    go_on.set()
    with pytest.raises(TurnLost):
        await task


async def test_a_handle_keeps_its_turn_under_a_token(conversation, rival, keyring):
    async with conversation.turn(), rival.turn(take_over=True):
        with use_token(keyring.mint("c1", user_id="alice")), pytest.raises(TurnLost):
            await conversation.append(assistant("stale"))

"""What a turn takes of the store and of the process."""

import gc

import pytest

from ctxwire import Conversation
from ctxwire.proxy.chat.turn import Turn
from ctxwire.storage.redis.runner import ScriptRunner
from tests.support.servers import wait_until


@pytest.fixture
def script_calls(monkeypatch):
    """Has the conversation's name for each call of a script."""
    names = []
    run = ScriptRunner.run

    def counting(runner, script, name, *arguments, **options):
        names.append(name)
        return run(runner, script, name, *arguments, **options)

    monkeypatch.setattr(ScriptRunner, "run", counting)
    return names


def test_a_turn_makes_five_calls_on_its_conversation(chat, model, script_calls):
    chat.say("one")
    script_calls.clear()
    chat.say("two")
    # It takes the turn and reads, writes the question, the prompt's record and the answer, and releases the turn.
    assert len(script_calls) == 5
    assert [message["content"] for message in model.requests[-1]["messages"]][::2] == ["one", "two"]


def test_an_idempotency_key_adds_one_call(chat, script_calls):
    chat.say("one", key="first")
    script_calls.clear()
    chat.say("two", key="second")
    assert len(script_calls) == 6


def test_a_turn_is_freed_without_the_garbage_collector(chat, stream):
    def count():
        return sum(type(each) in (Turn, Conversation) for each in gc.get_objects())

    chat.say("one")
    gc.collect()
    gc.disable()
    try:
        before = count()
        for _ in range(5):
            chat.say("again", stream=stream)
        # A connection keeps its last request until the next.
        wait_until(lambda: count() <= before + 2)
    finally:
        gc.enable()

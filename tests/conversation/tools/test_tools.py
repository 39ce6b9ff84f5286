import json

import pytest
from openai.types.chat import ChatCompletionMessage

from ctxwire import ConversationNotFound, InvalidInput
from tests.support.chat import calling, expiring, orders, result, user


async def results(conversation):
    return [call.result and call.result.content for call in await conversation.tool_calls()]


async def test_a_call_has_its_arguments_result_and_duration(conversation):
    done = await conversation.append(user("weather?"), calling("a", "b", name="weather", arguments='{"city":"Oslo"}'))
    await conversation.add_tool_result(done.tool_calls[1].ref, {"celsius": 3}, duration=0.25)
    unanswered, call = await conversation.tool_calls()
    assert (unanswered.result, unanswered.duration) == (None, None)
    assert (call.id, call.name, call.arguments, call.duration) == ("b", "weather", '{"city":"Oslo"}', 0.25)
    assert call.result.to_openai() == result("b", '{"celsius":3}')
    assert call.result.content_type == "application/json"


async def test_calls_with_one_id_each_get_their_own_result(conversation):
    [first] = (await conversation.append(calling("same"))).tool_calls
    [second] = (await conversation.append(calling("same"))).tool_calls
    await conversation.add_tool_result(second, "two")
    await conversation.add_tool_result(first, "one")
    await conversation.append(calling("same"), result("same", "three"))
    await conversation.append(calling("same", "same"), result("same", "four"), result("same", "five"))
    assert await results(conversation) == ["one", "two", "three", "four", "five"]


async def test_a_retried_result_is_stored_once(conversation):
    [call] = (await conversation.append(calling("a"))).tool_calls
    await conversation.add_tool_result(call, "done", duration=1, key=call.ref)
    assert (await conversation.add_tool_result(call, "done", duration=2, key=call.ref)).replayed


async def test_a_result_needs_a_call_that_is_still_there(conversation, clock):
    [call] = (await conversation.append(calling("a"))).tool_calls
    with pytest.raises(InvalidInput, match="not a tool_call_id"):
        await conversation.add_tool_result("a", "x")
    await conversation.append(rewind_to=0)
    with pytest.raises(InvalidInput, match="rewound"):
        await conversation.add_tool_result(call, "x")

    clock.advance(hours=25)
    await conversation.append(calling("a"))
    with pytest.raises(InvalidInput, match="no tool call"):
        await conversation.add_tool_result(call, "for the conversation that expired")


@pytest.mark.parametrize("urls", ["redis", "sqlite"], indirect=True)
@expiring
async def test_a_large_result_is_an_artifact_of_its_conversation_alone(conversation, store, clock):
    payload = json.dumps(orders())
    await conversation.append(calling("a", "b"), result("a", payload), result("b", "small"))
    _, large, small = await conversation.messages()
    assert large.content == payload

    clock.advance(hours=10)
    assert await conversation.artifact(large.artifact_id) == payload
    assert await conversation.artifact(small.artifact_id) == "small"
    assert await conversation.artifact("unknown") is None
    stranger = store.conversation("c1", user_id="bob")
    await stranger.append(user("hi"))
    assert await stranger.artifact(large.artifact_id) is None

    clock.advance(hours=25)
    with pytest.raises(ConversationNotFound, match="expired"):
        await conversation.artifact(large.artifact_id)


async def test_many_artifacts_are_all_read_back(conversation):
    payloads = [f"{n} " * 5000 for n in range(120)]
    for payload in payloads:
        await conversation.append(calling("a"), result("a", payload))
    assert await results(conversation) == payloads


async def test_a_retry_after_its_call_was_rewound_is_still_a_retry(conversation):
    [call] = (await conversation.append(calling("a"))).tool_calls
    await conversation.add_tool_result(call, "done", key="k")
    await conversation.append(rewind_to=0)
    retried = await conversation.add_tool_result(call, "done", key="k")
    assert (retried.version, retried.replayed, await conversation.version()) == (2, True, 3)


async def test_a_large_result_in_parts_is_an_artifact_too(conversation):
    message = result("a", [{"type": "text", "text": "long " * 5000}])
    await conversation.append(calling("a"), message)
    stored = (await conversation.messages())[1]
    assert (stored.to_openai(), await conversation.artifact(stored.artifact_id)) == (message, "long " * 5000)


async def test_calls_may_be_an_sdks_objects_inside_a_dict(conversation):
    calls = ChatCompletionMessage.model_validate(calling("a")).tool_calls
    await conversation.append({"role": "assistant", "content": None, "tool_calls": calls})
    assert (await conversation.messages())[0].to_openai() == calling("a")

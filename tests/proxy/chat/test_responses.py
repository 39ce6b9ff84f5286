import asyncio
import importlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from openai.types.responses import Response, ResponseItem, ResponseStreamEvent
from pydantic import TypeAdapter
from starlette.responses import JSONResponse

from ctxwire import Store
from tests.formats.answers.streams import chunk
from tests.proxy.chat.conftest import IN_C1, respond
from tests.proxy.chat.provider import refusal
from tests.proxy.support import ALICE
from tests.support.chat import assistant, user
from tests.support.formats import function_output, photo
from tests.support.servers import wait_until

TOOL = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}
CALLING = {"text": "Let me see.", "reasoning": "signed", "calls": [("call_a", "weather", '{"city": "Oslo"}')]}
KEYED = {"Idempotency-Key": "k"}


@pytest.fixture(params=["gpt-x", "qwen", "claude-x"], ids=["over responses", "over chat", "over anthropic"])
def name(request):
    return request.param


def texts(items):
    return [item.content[0].text for item in items]


def stored_conversations(redis_url):
    async def listed():
        async with Store.from_url(redis_url) as store:
            return (await store.conversations(user_id="alice", tenant_id="acme")).items

    return asyncio.run(listed())


def test_a_response_goes_on_from_the_previous_one_without_its_instructions(sdk, provider, name, stream):
    first = respond(sdk, "one", model=name, instructions="Be brief.", metadata={"a": "b"}, stream=stream)
    assert "Be brief." in json.dumps(provider.request)
    second = respond(sdk, "two", model=name, previous_response_id=first.id, stream=stream)
    assert provider.said == ["one", "A1", "two"]
    assert not provider.request.keys() & {"previous_response_id", "instructions", "system"}
    assert provider.request.get("store") is (False if name == "gpt-x" else None)
    assert (second.output_text, second.previous_response_id, second.status) == ("A2", first.id, "completed")
    assert second.usage.total_tokens == second.usage.input_tokens + second.usage.output_tokens > 0
    fetched = sdk.responses.retrieve(first.id)
    assert (fetched.instructions, fetched.metadata, fetched.usage) == ("Be brief.", {"a": "b"}, first.usage)
    assert [item.id for item in fetched.output] == [item.id for item in first.output]


def test_a_tool_loop_gives_the_model_its_reasoning_back(sdk, provider, name, stream):
    provider.script = [CALLING]
    first = respond(sdk, "Is it wet?", model=name, tools=[TOOL], stream=stream)
    call = first.output[-1]
    assert (first.output_text, call.name, json.loads(call.arguments)) == ("Let me see.", "weather", {"city": "Oslo"})
    result = function_output(call.call_id, "rain")
    respond(sdk, [result], model=name, tools=[TOOL], previous_response_id=first.id, stream=stream)
    assert all(word in json.dumps(provider.request) for word in ("seal1", "rain", "Is it wet?"))


def test_the_sdks_types_take_every_event_and_item(sdk, provider, name):
    provider.script = [CALLING | {"reasoning": "plain"}]
    url = f"{sdk.base_url}responses"
    asked = {"model": name, "input": [user([{"type": "input_text", "text": "Hi."}, photo()])], "tools": [TOOL]}
    for _ in "first", "replayed":
        lines = httpx.post(url, json=asked | {"stream": True}, headers=ALICE | KEYED).text.splitlines()
        *events, end = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
        events = [json.loads(event) for event in events]
        assert (end, [event["sequence_number"] for event in events]) == ("[DONE]", list(range(len(events))))
        # The provider's own events come as they were.
        if name != "gpt-x":
            TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    response = events[-1]["response"]
    assert Response.model_validate(response) == Response.model_validate(
        httpx.get(f"{url}/{response['id']}", headers=ALICE).json()
    )
    items = httpx.get(f"{url}/{response['id']}/input_items", headers=ALICE).json()["data"]
    [asked] = TypeAdapter(list[ResponseItem]).validate_python(items)
    assert asked.content[1].image_url == photo()["image_url"]["url"]


def test_two_responses_continue_the_same_one_and_each_can_be_continued(sdk, provider, name):
    root = respond(sdk, "root", model=name)
    left = respond(sdk, "left", model=name, previous_response_id=root.id)
    right = respond(sdk, "right", model=name, previous_response_id=root.id)
    assert provider.said == ["root", "A1", "right"]
    for word, parent in [("left", left), ("right", right)] * 2:
        respond(sdk, "on", model=name, previous_response_id=parent.id)
        assert provider.said == ["root", "A1", word, parent.output_text, "on"]
        assert texts(sdk.responses.input_items.list(parent.id, limit=2)) == [word, "A1", "root"]
        assert sdk.responses.retrieve(parent.id).output_text == parent.output_text


def test_two_responses_continue_the_same_one_at_the_same_time(sdk, provider):
    root = respond(sdk, "root", model="qwen")
    provider.script = ["wait"]
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(respond, sdk, "slow", model="qwen", previous_response_id=root.id)
        wait_until(lambda: len(provider.requests) == 2)
        quick = respond(sdk, "quick", model="qwen", previous_response_id=root.id)
        provider.go_on.set()
    for word, parent in ("slow", slow.result()), ("quick", quick):
        respond(sdk, "on", model="qwen", previous_response_id=parent.id)
        assert provider.said == ["root", "A1", word, parent.output_text, "on"]


def test_with_store_false_nothing_is_kept(sdk, provider, name, stream, redis_url):
    alone = respond(sdk, "alone", model=name, store=False, stream=stream)
    assert (alone.output_text, stored_conversations(redis_url)) == ("A1", [])
    first = respond(sdk, "one", model=name)
    before = stored_conversations(redis_url)
    side = respond(sdk, "side", model=name, previous_response_id=first.id, store=False, stream=stream)
    assert (provider.said, stored_conversations(redis_url)) == (["one", "A2", "side"], before)
    for unstored in alone, side:
        with pytest.raises(openai.NotFoundError):
            sdk.responses.retrieve(unstored.id)


@pytest.mark.parametrize("continues", [False, True])
def test_a_repeated_key_gets_the_same_response(sdk, provider, name, stream, continues):
    asked = {"model": name, "extra_headers": KEYED}
    if continues:
        asked["previous_response_id"] = respond(sdk, "root", model=name).id
    provider.script = [refusal("busy", 429), CALLING]
    with pytest.raises(openai.RateLimitError):
        respond(sdk, "one", **asked)
    first = respond(sdk, "one", **asked, stream=stream)
    assert provider.said.count("one") == 1
    calls = len(provider.requests)
    for streamed in False, True:
        repeat = respond(sdk, "one", **asked, stream=streamed)
        assert (repeat.id, repeat.output_text) == (first.id, first.output_text)
        assert [item.id for item in repeat.output] == [item.id for item in first.output]
    assert len(provider.requests) == calls
    with pytest.raises(openai.UnprocessableEntityError):
        respond(sdk, "other", **asked)


def test_a_failed_request_leaves_nothing(sdk, provider, redis_url):
    provider.script = [refusal("down", 500), {}, refusal("down", 500)]
    with pytest.raises(openai.InternalServerError):
        respond(sdk, "lost", model="qwen")
    assert stored_conversations(redis_url) == []
    first = respond(sdk, "one", model="qwen")
    with pytest.raises(openai.InternalServerError):
        respond(sdk, "lost", model="qwen", previous_response_id=first.id)
    respond(sdk, "two", model="qwen", previous_response_id=first.id)
    assert provider.said == ["one", "A2", "two"]


def test_a_broken_stream_raises_and_its_retry_replaces_it(sdk, provider, name):
    first = respond(sdk, "one", model=name)
    provider.script = ["break"]
    with pytest.raises(openai.APIError, match="Bad gateway"):
        respond(sdk, "two", model=name, previous_response_id=first.id, stream=True)
    respond(sdk, "two", model=name, previous_response_id=first.id)
    assert provider.said == ["one", "A1", "two"]


def test_a_chain_is_erased_with_the_last_of_its_responses(sdk, provider, redis_url):
    first = respond(sdk, "one", model="qwen")
    hidden, second = (respond(sdk, word, model="qwen", previous_response_id=first.id) for word in ("x", "two"))
    for response in first, second, hidden:
        assert sdk.responses.retrieve(hidden.id).id == hidden.id
        sdk.responses.delete(response.id)
        with pytest.raises(openai.NotFoundError):
            respond(sdk, "on", model="qwen", previous_response_id=response.id)
    assert stored_conversations(redis_url) == []


def test_anothers_response_is_not_found(sdk, provider):
    own = respond(sdk, "secret", model="qwen").id
    bob = sdk.with_options(api_key="bob-key").responses
    for response_id in own, "resp_1", own + "x":
        for ask in bob.retrieve, bob.delete, bob.input_items.list:
            with pytest.raises(openai.NotFoundError):
                ask(response_id)
        with pytest.raises(openai.NotFoundError):
            bob.create(model="gpt-x", input="What was it?", previous_response_id=response_id, store=False)
    assert len(provider.requests) == 1


def test_a_named_conversation_takes_whole_histories_and_previous_responses(sdk, provider, name):
    asked = {"model": name, "extra_headers": IN_C1}
    provider.script = [CALLING]
    history = [user("one"), *respond(sdk, "one", **asked).output, function_output("call_a", "rain")]
    second = respond(sdk, history, **asked)
    assert (provider.said.count("one"), "seal1" in json.dumps(provider.request)) == (1, True)
    respond(sdk, [user("uno"), *history[1:]], **asked)
    assert "one" not in provider.said
    respond(sdk, "back", previous_response_id=second.id, **asked)
    assert [word for word in provider.said if word != "rain"] == ["one", "Let me see.", "A2", "back"]


def test_options_are_translated_for_chat(sdk, provider):
    schema = {"name": "a", "schema": {"type": "object"}, "strict": True}
    sdk.responses.create(
        model="qwen",
        input="hi",
        tools=[TOOL],
        tool_choice={"type": "function", "name": "weather"},
        text={"format": {"type": "json_schema", **schema}},
        reasoning={"effort": "low", "summary": "auto"},
        max_output_tokens=50,
        include=[],
        prompt_cache_key="k",
        extra_body={"top_k": 5},
    )
    assert provider.request == {
        "model": "qwen",
        "messages": [user("hi")],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": TOOL["parameters"]}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": schema},
        "reasoning_effort": "low",
        "max_tokens": 50,
        "top_k": 5,
    }


def test_an_answer_that_the_limit_cut_is_incomplete_and_one_with_no_output_can_be_continued(sdk, provider):
    choice = {"message": assistant(None), "finish_reason": "length"}
    provider.script = [
        JSONResponse(chunk() | {"choices": [choice]}),
        JSONResponse({"object": "response", "output": []}),
    ]
    cut = respond(sdk, "one", model="qwen")
    assert (cut.status, cut.incomplete_details.reason, cut.output) == ("incomplete", "max_output_tokens", [])
    empty = respond(sdk, "two", model="gpt-x", previous_response_id=cut.id)
    respond(sdk, "three", model="qwen", previous_response_id=empty.id)
    assert (provider.said, sdk.responses.retrieve(empty.id).output) == (["one\n\ntwo\n\nthree"], [])


def test_a_model_that_does_not_reason_is_asked_again_without_its_reasoning(sdk, provider):
    provider.script = [refusal("Encrypted content is not supported with this model.", param="include")]
    respond(sdk, "one", model="gpt-x")
    assert [request.get("include") for request in provider.requests] == [["reasoning.encrypted_content"], None]


def test_a_compaction_stands_for_its_history(sdk, provider, name):
    compacted = sdk.responses.compact(model=name, input=[user("one"), assistant("OK")])
    respond(sdk, [*compacted.output, user("two")], model=name, store=False)
    assert provider.said == ["one", "OK", "two"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": [{"type": "web_search"}]}, "no tool of the type 'web_search'"),
        ({"tools": [{"type": "function"}]}, "lacks a field"),
        ({"tools": [1]}, "lacks a field"),
        ({"background": True, "store": False}, "background"),
        ({"prompt": {"id": "p"}}, "no stored prompts"),
        ({"input": None}, 'needs "input"'),
        ({"input": 5}, "input must be"),
        ({"input": [5]}, "An item must be"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ({"input": [function_output("gone", "x")]}, "answers no call"),
        ({"conversation": "c", "previous_response_id": "r"}, "not both"),
        ({"conversation": 5}, "conversation must be"),
        ({"instructions": []}, "instructions must be"),
        ({"max_output_tokens": "9"}, "max_output_tokens"),
    ],
)
def test_a_wrong_request_names_its_cause_and_leaves_nothing(sdk, provider, redis_url, options, cause):
    response = httpx.post(f"{sdk.base_url}responses", json={"model": "qwen", "input": "hi"} | options, headers=ALICE)
    assert (response.status_code, cause in response.json()["error"]["message"]) == (400, True)
    assert (provider.requests, stored_conversations(redis_url)) == ([], [])


@pytest.mark.parametrize("state", ["previous_response_id", "conversation_id"])
async def test_the_agents_sdk_runs_a_tool_loop(sdk, provider, name, stream, state):
    agents = importlib.import_module("agents")

    @agents.function_tool
    def weather(city: str) -> str:
        return f"It rains in {city}."

    async def run(text, **options):
        options["run_config"] = agents.RunConfig(tracing_disabled=True)
        if not stream:
            return await agents.Runner.run(agent, text, **options)
        result = agents.Runner.run_streamed(agent, text, **options)
        assert [event async for event in result.stream_events()]
        return result

    async with openai.AsyncOpenAI(base_url=sdk.base_url, api_key="alice-key") as client:
        agent = agents.Agent("helper", tools=[weather], model=agents.OpenAIResponsesModel(name, client))
        shared = {state: (await client.conversations.create()).id} if state == "conversation_id" else {}
        first = await run("I am in Oslo.", **shared)
        provider.script = [CALLING]
        second = await run("Is it wet?", **shared or {state: first.last_response_id})
    assert second.final_output == "A3"
    prompt = json.dumps(provider.request)
    assert [prompt.count(words) for words in ("I am in Oslo.", "Is it wet?", "It rains in Oslo.")] == [1, 1, 1]

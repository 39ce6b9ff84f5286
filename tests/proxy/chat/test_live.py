"""Following, stopping and resuming an answer through the gateway, with the providers' own SDKs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from ctxwire import Store
from ctxwire.formats.answers.answer import Answer
from ctxwire.proxy.chat.dialects.gist import finish_reason_of
from ctxwire.proxy.chat.dialects.labels import RESPONSE
from ctxwire.proxy.chat.dialects.response_ids import ResponseId, new_name
from ctxwire.proxy.chat.dialects.responses.writer import stored_response
from tests.proxy.chat.conftest import IN_C1
from tests.proxy.chat.provider import refusal
from tests.proxy.support import ALICE
from tests.support.chat import assistant, calling, result, user
from tests.support.servers import PATIENCE, server_sent, wait_until

TEXT = "one two three four 一二三四五六七八九十一二三四五六七八九十\n\nand the end"
BOB = {"authorization": "Bearer bob-key"}
HALTING = {"text": TEXT, "halts": True}


@pytest.fixture(params=["gpt-x", "qwen", "claude-x"], ids=["over responses", "over chat", "over anthropic"])
def name(request):
    return request.param


@pytest.fixture
def web(models_gateway, redis_url):
    with httpx.Client(base_url=f"{models_gateway}/v1/conversations", headers=ALICE, timeout=PATIENCE) as client:
        yield client


@pytest.fixture
def in_store(redis_url):
    def run(work):
        async def opened():
            async with Store.from_url(redis_url) as store:
                return await work(store.conversation("c1", user_id="alice", tenant_id="acme"))

        return asyncio.run(opened())

    return run


async def take_over(conversation):
    # A take-over waits only for words that the store has heard of.
    async for event in conversation.follow():
        if event.kind == "chunk":
            break
    async with conversation.turn(take_over=True):
        await conversation.append(assistant("A human here."))


def assert_taken_over(in_store, said):
    *_, answer, of_agent = in_store(lambda conversation: conversation.messages())
    assert (answer.text, answer.is_incomplete, of_agent.text) == (said, True, "A human here.")
    assert said in TEXT[:-1]


def test_a_take_over_ends_a_chat_stream_cleanly(sdk, provider, in_store, name):
    provider.script = [HALTING]
    with sdk.chat.completions.stream(model=name, messages=[user("hi")], extra_headers=IN_C1) as events:
        in_store(take_over)
        [choice] = events.get_final_completion().choices
    assert choice.finish_reason == "stop"
    assert_taken_over(in_store, choice.message.content)


def test_a_take_over_ends_a_stream_of_responses_cleanly(sdk, provider, in_store, name):
    provider.script = [HALTING]
    with sdk.responses.stream(model=name, input="hi", extra_headers=IN_C1) as events:
        in_store(take_over)
        *_, done, last = events
    assert (done.type, last.type) == ("response.output_item.done", "response.incomplete")
    assert sdk.responses.retrieve(last.response.id).incomplete_details.reason == "stopped"
    assert_taken_over(in_store, last.response.output_text)


def test_a_take_over_ends_a_stream_of_anthropic_cleanly(claude, provider, in_store):
    provider.script = [HALTING]
    with claude.messages.stream(model="claude-x", max_tokens=99, messages=[user("hi")]) as events:
        in_store(take_over)
        message = events.get_final_message()
    assert message.stop_reason == "end_turn"
    assert_taken_over(in_store, message.content[0].text)


def test_a_stop_before_the_models_first_byte_keeps_the_question_and_is_not_retried(sdk, provider, web, stream):
    provider.script = ["wait"]
    ask = sdk.with_options(max_retries=2).chat.completions.create
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ask, model="qwen", messages=[user("hi")], stream=stream, extra_headers=IN_C1)
        wait_until(lambda: provider.requests)
        assert web.post("/c1/stop").json() == {"stopped": True}
    if stream:
        assert [chunk.choices[0].finish_reason for chunk in asked.result()] == ["stop"]
    else:
        assert isinstance(asked.exception(), openai.ConflictError)
    assert (len(provider.requests), len(web.get("/c1/items").json()["data"])) == (1, 1)


def test_a_browser_resumes_by_last_event_id_and_sees_only_what_a_user_may(sdk, provider, web, in_store):
    hidden = [{"role": "system", "content": "secret"}, user("hi"), calling("a"), result("a", "secret")]
    in_store(lambda conversation: conversation.append(*hidden, metadata={"secret": 1}))
    in_store(lambda conversation: conversation.child("notes").append(assistant("secret")))
    provider.script = [HALTING | {"reasoning": "secret"}]
    with sdk.chat.completions.create(model="qwen", messages=[user("go")], stream=True, extra_headers=IN_C1) as answer:
        with web.stream("GET", "/c1/events?after=0") as response:
            events = server_sent(response)
            first = [next(events) for _ in range(3)]
        provider.go_on.set()
        list(answer)
    rest = list(server_sent(web.get("/c1/events?after=0&until_idle=true", headers={"last-event-id": first[-1].id})))
    assert [event.kind for event in first + rest] == ["message", "message", "chunk", "chunk", "message", "end"]
    assert first[-1].data["text"] + rest[0].data["text"] == rest[1].data["text"] == TEXT
    assert "secret" not in json.dumps(first + rest)
    assert web.get("/c1~notes/events").status_code == web.get("/c1~notes/items").status_code == 400
    assert [event.kind for event in server_sent(web.get("/c1/events?after=0&until_idle=true", headers=BOB))] == ["end"]


def test_the_list_has_titles_and_labels_and_earlier_answers_can_be_read(sdk, web, in_store):
    for _ in range(3):
        sdk.chat.completions.create(
            model="qwen", messages=[user("hi")], extra_headers=IN_C1 | {"X-Conversation-Mode": "whole"}
        )
    assert web.get("?label=waiting").json()["conversations"] == []
    in_store(lambda conversation: conversation.add_labels("waiting"))
    [row] = web.get("?label=waiting").json()["conversations"]
    assert (row["title"], row["labels"]) == ("hi", ["waiting"])
    assert web.post("/c1", json={"title": "Greeting"}).json()["title"] == "Greeting"

    answer, question = web.get("/c1/items").json()["data"]
    web.delete(f"/c1/items/{answer['id']}")
    in_store(lambda conversation: conversation.append(assistant("taken back by a service")))
    in_store(lambda conversation: conversation.append(assistant("in its place"), rewind_to=1))
    answers = web.get(f"/c1/answers/{question['id']}").json()["data"]
    assert [item["content"][0]["text"] for item in answers] == ["A1", "A2", "in its place"]


def deltas(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def ended(sdk, response):
    wait_until(lambda: sdk.responses.retrieve(response.id).status != "in_progress")
    return sdk.responses.retrieve(response.id)


def test_a_response_in_the_background_is_resumed_after_any_event(sdk, provider, name):
    provider.script = [HALTING | {"reasoning": "Hm.", "calls": [("call_a", "weather", "{}")]}]
    with sdk.responses.create(model=name, input="hi", background=True, stream=True) as events:
        first = [next(events) for _ in range(5)]
    response = first[0].response
    assert (deltas(first), sdk.responses.retrieve(response.id).status) == ("one ", "in_progress")
    with sdk.responses.retrieve(response.id, stream=True, starting_after=4) as events:
        provider.go_on.set()
        whole = [*first, *events]
    assert [event.sequence_number for event in whole] == list(range(len(whole)))
    assert deltas(whole) == whole[-1].response.output_text == TEXT
    assert [item.type for item in ended(sdk, response).output][-2:] == ["message", "function_call"]
    for event in whole:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    for after in 1, 6, len(whole) - 2:
        assert list(sdk.responses.retrieve(response.id, stream=True, starting_after=after)) == whole[after + 1 :]
    with sdk.responses.stream(response_id=response.id) as events:
        assert events.get_final_response().output_text == TEXT
    assert "background" not in provider.request


@pytest.mark.parametrize("step", [HALTING, "wait"], ids=["after words", "before any"])
def test_a_response_in_the_background_is_cancelled_and_can_be_continued(sdk, provider, step):
    provider.script = [step]
    keyed = {"model": "gpt-x", "input": "hi", "background": True, "extra_headers": {"Idempotency-Key": "k"}}
    response = Response.model_validate(sdk.responses.create(**keyed).to_dict())
    assert (response.status, response.background, sdk.responses.create(**keyed).id) == (
        "in_progress",
        True,
        response.id,
    )
    wait_until(lambda: provider.requests)
    with pytest.raises(openai.BadRequestError, match="under way"):
        sdk.responses.create(model="gpt-x", input="next", previous_response_id=response.id)
    with pytest.raises(openai.NotFoundError):
        sdk.with_options(api_key="bob-key").responses.cancel(response.id)

    cancelled = sdk.responses.cancel(response.id)
    assert (cancelled.status, bool(cancelled.output_text)) == ("cancelled", step is HALTING)
    assert sdk.responses.cancel(response.id) == sdk.responses.create(**keyed) == cancelled
    assert deltas(sdk.responses.retrieve(response.id, stream=True)) == cancelled.output_text
    after = sdk.responses.create(model="gpt-x", input="next", previous_response_id=response.id)
    assert provider.said[0].startswith("hi")
    with pytest.raises(openai.BadRequestError, match="background"):
        sdk.responses.cancel(after.id)


@pytest.mark.parametrize("step", [refusal("Overloaded.", 529), "break"], ids=["refused", "broken"])
def test_a_response_in_the_background_that_fails_says_so_until_it_is_deleted(sdk, provider, step, in_store):
    provider.script = [step]
    response = ended(sdk, sdk.responses.create(model="qwen", input="hi", background=True))
    assert (response.status, response.error.message) == (
        "failed",
        "The answer broke off." if step == "break" else "Overloaded.",
    )
    assert list(sdk.responses.retrieve(response.id, stream=True))[-1].type == "response.failed"
    sdk.responses.delete(response.id)
    with pytest.raises(openai.NotFoundError):
        sdk.responses.retrieve(response.id)


def test_a_call_that_a_stop_cut_short_never_reads_as_finished():
    cut = {"id": "a", "type": "function", "function": {"name": "refund", "arguments": '{"a":'}}
    metadata = {"incomplete": True, "stopped": True, RESPONSE: {"status": "cancelled"}}
    answer = Answer("chat", [{"role": "assistant", "content": None, "tool_calls": [cut]}], metadata)
    assert finish_reason_of(answer) == "length"
    [item] = stored_response(answer, str(ResponseId(new_name(), "c1")))["output"]
    assert item["status"] == "incomplete"

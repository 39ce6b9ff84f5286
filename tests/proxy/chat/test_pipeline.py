import json

import httpx
import openai
import pytest

from ctxwire import Settings
from tests.proxy.chat.conftest import config_for
from tests.proxy.support import ALICE, USAGE
from tests.support.chat import assert_valid, assistant, tokens_in, user

CALL = {"id": "call_1", "type": "function", "function": {"name": "list_orders", "arguments": "{}"}}
TOOLS = [{"type": "function", "function": {"name": "list_orders", "description": "Lists the orders. " * 200}}]


def test_a_client_sends_only_its_new_message(chat, model, stream):
    answers = [chat.say(text, stream=stream) for text in ("one", "two")]
    assert answers == ["答\u20281", "答\u20282"]
    assert model.prompt == [user("one"), assistant(answers[0]), user("two")]
    last = chat.stored()[-1]
    assert (last.content, last.service) == (answers[1], "gateway")
    assert last.metadata.items() >= {"usage": USAGE, "finish_reason": "stop"}.items()


def test_the_model_sees_the_gateways_key_and_nothing_of_the_callers(chat, model):
    headers = {"Cookie": "a=1", "OpenAI-Project": "other", "X-AI-Context-Token": "e30"}
    response = chat.sdk.chat.completions.with_raw_response.create(
        model="m", messages=[user("hi")], extra_headers=headers, extra_body={"top_k": 5}, seed=2**70
    )
    assert model.headers["authorization"] == "Bearer gateways-key"
    of_any_post = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
    assert set(model.headers) == {"authorization", *of_any_post}
    assert model.requests[-1] == {"model": "m", "messages": [user("hi")], "top_k": 5, "seed": 2**70}
    assert (response.parse().vendor, response.headers["x-conversation-id"]) == (1, chat.id)
    assert "set-cookie" not in response.headers


def test_a_limit_of_minus_one_is_none(chat, model):
    chat.say("hi", max_tokens=-1)
    assert model.requests[-1]["max_tokens"] == -1


def test_usage_reaches_a_streaming_client_only_if_it_asks(chat):
    assert all(chunk.choices for chunk in chat.send("hi", stream=True))
    *_, last = chat.send("hi", stream=True, stream_options={"include_usage": True})
    assert last.usage.total_tokens == 9


def test_without_the_header_it_is_a_plain_proxy(chat, model, raw_redis, stream):
    with openai.OpenAI(base_url=f"{chat.url}/v1", api_key="alice-key") as chat.sdk:
        assert [chat.say("hi", stream=stream) for _ in range(2)] == ["答\u20281", "答\u20282"]
        assert model.requests[-1] == {"model": "m", "messages": [user("hi")], "stream": stream}
        assert [one.id for one in chat.sdk.models.list()] == ["m"]
    assert (model.headers["authorization"], raw_redis.keys()) == ("Bearer gateways-key", [])
    assert httpx.post(f"{chat.url}/v1/chat/completions", json={}).status_code == 401


def test_a_tool_call_with_a_result_of_100_000_tokens_fits_the_window(chat, model, o200k, stream):
    orders = [{"id": f"ORD-{n:05}", "status": "shipped", "total": n * 7.25, "city": f"City {n}"} for n in range(4000)]
    orders[2345]["status"] = "lost at sea"
    result = {"role": "tool", "tool_call_id": "call_1", "content": json.dumps(orders)}
    assert len(o200k.encode_ordinary(result["content"])) > 100_000
    model.script = [{"role": "assistant", "content": None, "tool_calls": [CALL]}]
    chat.say("Where is ORD-02345?", tools=TOOLS, stream=stream)
    chat.say(result, tools=TOOLS, max_completion_tokens=3000, stream=stream)

    assert_valid(model.prompt)
    assert "lost at sea" in model.prompt[-1]["content"]
    assert tokens_in(model.prompt, o200k) + len(o200k.encode_ordinary(json.dumps(TOOLS))) + 3000 <= 8192
    _, call, stored, _ = chat.stored()
    assert (call.to_openai()["tool_calls"], stored.to_openai()) == ([CALL], result)


def test_a_long_conversation_recalls_within_the_window_of_the_model_asked_for(open_chat, model, redis_url, o200k):
    chat = open_chat(config=config_for(model, redis_url, context_windows={"small": 1200}))
    filler = [one for n in range(300) for one in (user(f"How is day {n}?"), assistant("Mild, with some clouds."))]
    chat.say("My locker is 8421.", *filler, "Thanks.")
    chat.say("Which is my locker?", model="small", max_tokens=600)
    assert "8421" in str(model.prompt)
    assert tokens_in(model.prompt, o200k) <= 600


def test_two_users_with_one_id_have_two_conversations(open_chat, model):
    alice, bob = open_chat(conversation_id="same"), open_chat(conversation_id="same", user="bob")
    alice.say("my secret")
    bob.say("what do you know?")
    assert model.prompt == [user("what do you know?")]


def test_pinned_settings_fill_what_a_request_omits(chat, model):
    chat.in_store(lambda conversation: conversation.pin(Settings(model="pinned", temperature=0.2, max_tokens=50)))
    chat.say("hi", temperature=0)
    assert model.requests[-1].items() >= {"model": "m", "temperature": 0, "max_tokens": 50}.items()
    body, headers = {"messages": [user("hi")], "max_completion_tokens": 9}, ALICE | {"x-conversation-id": chat.id}
    httpx.post(f"{chat.url}/v1/chat/completions", json=body, headers=headers)
    assert model.requests[-1] == body | {"messages": model.prompt, "model": "pinned", "temperature": 0.2}


def test_a_conversation_keeps_the_settings_that_were_configured_when_it_began(open_chat, model, redis_url):
    for temperature in 0.3, 0.9:
        config = config_for(model, redis_url, settings={"temperature": temperature})
        open_chat(config=config, conversation_id="c").say("hi")
    assert [request["temperature"] for request in model.requests] == [0.3, 0.3]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "messages"),
        ('{"messages": []}', "messages"),
        ('{"messages": [{"role": "robot", "content": "x"}]}', "role"),
        ('{"messages": [{"role": "tool", "tool_call_id": "gone", "content": "x"}]}', "answers no call"),
        ('{"messages": [{"role": "user", "content": "x"}], "tools": 1}', "tools must be a list"),
        ('{"messages": [{"role": "user", "content": "x"}], "tools": [1]}', "tool definition"),
        ('{"messages": [{"role": "user", "content": "x"}], "max_tokens": "9"}', "max_tokens"),
        ('{"messages": [{"role": "user", "content": "x"}], "max_tokens": 9000}', "window of 8192"),
        ('{"messages": [{"role": "user", "content": "x"}], "temperature": NaN}', "JSON"),
    ],
)
def test_a_wrong_request_names_its_cause_and_leaves_no_message(chat, model, body, cause):
    headers = ALICE | {"x-conversation-id": chat.id}
    response = httpx.post(f"{chat.url}/v1/chat/completions", content=body, headers=headers)
    assert (response.status_code, cause in response.json()["detail"]) == (400, True)
    assert (chat.stored(), model.requests) == ([], [])

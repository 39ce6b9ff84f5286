"""What holds in every framework, with its real model classes and a provider that refuses invalid prompts."""

import json
import re

import pytest

from ctxwire import Redactor
from ctxwire.testing import temporary_store
from tests.integrations.agents.drivers import BUDGET, DRIVERS, INSTRUCTIONS, MODELS
from tests.support.chat import assistant, calling, result, small_talk, user
from tests.support.formats import claude, photo, text, tool_result, tool_use

PAIRS = [(framework, api) for framework in DRIVERS for api in MODELS if (framework, api) != ("agents", "anthropic")]
LOOK_UP = {"text": None, "reasoning": "I need the list.", "calls": [("call_a", "look_up", "{}")]}


def sent(request):
    return json.dumps({name: value for name, value in request.items() if name != "tools"}, ensure_ascii=False)


def reading_the_artifact(request):
    arguments = {"artifact_id": re.search(r"artifact ([A-Za-z0-9]{8,})", request)[1], "query": "A00777"}
    return {"text": None, "reasoning": "More.", "calls": [("call_b", "read_artifact", json.dumps(arguments))]}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("framework", "api"), PAIRS)
async def test_a_run_is_stored_once_and_each_call_fits(framework, api, stream, chat, provider):
    await chat.append(user("My locker is 8421."), assistant("Noted."), *small_talk(150))
    await chat.append(user("Weather?"), claude(tool_use("toolu_1")))
    await chat.append(user([tool_result("toolu_1", "Sunny")]), claude(text("It is sunny.")))
    before = await chat.version()
    provider.script = [LOOK_UP, reading_the_artifact, {"text": "All shipped."}]

    answer = await DRIVERS[framework](chat, api, "Which orders go to my locker?", stream=stream)

    assert answer == "All shipped."
    stored = await chat.messages(after=before)
    assert [(message.role, message.text) for message in stored if message.text and message.role != "tool"] == [
        ("user", "Which orders go to my locker?"),
        ("assistant", "All shipped."),
    ]
    calls = (await chat.tool_calls())[1:]
    assert [(call.name, call.result.status) for call in calls] == [("look_up", "success"), ("read_artifact", "success")]
    assert [len(message.text) > 50_000 for message in stored if message.role == "tool"] == [True, False]

    first, second, third = map(sent, provider.requests)
    assert ["8421" in first, "It is sunny." in first, first.count(INSTRUCTIONS)] == [True, True, 1]
    assert all(len(sent(request)) < 7 * BUDGET for request in provider.requests)
    assert len(await chat.snapshots()) == 3
    assert ["A00777" in second, "5439.50" in third] == [False, True]
    if api != "chat":
        assert "seal1" in second
    if api == "anthropic" or (framework, api) == ("agents", "responses"):
        assert "seal1" in json.dumps([message.body for message in stored])


@pytest.mark.parametrize("framework", DRIVERS)
async def test_an_attachment_reaches_the_model_and_other_services(framework, chat, provider):
    url = photo()["image_url"]["url"]
    data = url.partition(",")[2]
    await DRIVERS[framework](chat, "responses", "What is this?", url)
    assert data in sent(provider.request)
    [_, image] = (await chat.assemble(budget=BUDGET)).to_anthropic()["messages"][0]["content"]
    assert image["source"]["data"] == data


@pytest.mark.parametrize("framework", DRIVERS)
async def test_redaction_memory_and_the_history_tool_hold_in_a_run(framework, provider):
    async with temporary_store(redactor=Redactor()) as store:
        await store.conversation("old", user_id="alice").append(user("My parrot is called Rufus."), assistant("Nice."))
        chat = store.conversation("new", user_id="alice")
        await chat.append(user("The gate code is 7731."), assistant("Noted."))
        provider.script = [{"calls": [("call_a", "search_history", '{"query": "gate code"}')]}]
        await DRIVERS[framework](chat, "chat", "Mail my parrot's name to pat@example.org", memory=True)
        assert ["Rufus" in sent(provider.request), "pat@example.org" in sent(provider.request)] == [True, False]
        assert "7731" in provider.request["messages"][-1]["content"]
        assert len(await chat.snapshots()) == 2


@pytest.mark.parametrize("framework", DRIVERS)
async def test_the_same_words_in_another_run_are_another_message(framework, chat, provider):
    provider.script = [{"text": "Sure?"}] * 3
    for stream in False, True, True:
        await DRIVERS[framework](chat, "chat", "Yes", stream=stream)
    assert [message.text for message in await chat.messages()] == ["Yes", "Sure?"] * 3
    assert provider.said[1:] == ["Yes", "Sure?", "Yes", "Sure?", "Yes"]


@pytest.mark.parametrize("framework", DRIVERS)
async def test_a_call_whose_id_comes_again_keeps_its_own_name(framework, chat, provider):
    await chat.append(user("Pay"), calling("call_0", name="pay"), result("call_0", "paid"), assistant("Done."))
    provider.script = [{"text": None, "calls": [("call_0", "look_up", "{}")]}]
    await DRIVERS[framework](chat, "chat", "List them")
    assert [sent(provider.request).count(f'"name": "{name}"') > 0 for name in ("pay", "look_up")] == [True, True]

import asyncio
import re
from pathlib import Path

import httpx
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import ctxwire
from ctxwire.testing import signed_headers
from tests.proxy.chat.provider import Provider
from tests.support.chat import assistant, user
from tests.support.servers import serve, server_sent
from tests.test_public_api import exported, public_methods

ROOT = Path(__file__).parents[1]


def programs(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def run(program):
    names = {}
    exec(program, names)
    return names


def test_the_readmes_gateway_and_service_carry_a_conversation(monkeypatch, secret, sqlite_url):
    prompts, meanwhile = [], []

    async def complete(request):
        prompts.append((await request.json())["messages"])
        meanwhile.append((await asyncio.to_thread(httpx.post, f"{url}/chat?text=more", headers=headers)).status_code)
        return JSONResponse({"choices": [{"message": assistant("Hi")}]}, headers={"connection": "close"})

    chat, edge = programs("README.md")
    with serve(Starlette(routes=[Route("/chat/completions", complete, methods=["POST"])])) as model_url:
        monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{secret}")
        monkeypatch.setenv("OPENAI_BASE_URL", model_url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        assert "sqlite:///ctx.db" in chat
        assert "http://127.0.0.1:8001" in edge
        with serve(run(chat.replace("sqlite:///ctx.db", sqlite_url))["app"]) as chat_url:
            gateway = run(edge.replace("http://127.0.0.1:8001", chat_url))
            # The example keeps its client for life, which here would leave a socket open.
            gateway["client"].headers["connection"] = "close"
            headers = {"authorization": "Bearer alices-key", "x-conversation-id": "any-id"}
            with serve(gateway["app"]) as url:
                answers = [httpx.post(f"{url}/chat?text={text}", headers=headers).json() for text in ("one", "two")]
    assert (answers, meanwhile) == (["Hi", "Hi"], [409, 409])
    assert prompts[1] == [{"role": "system", "content": "Be brief."}, user("one"), assistant("Hi"), user("two")]


def test_the_live_service_streams_an_answer_once_for_each_key(monkeypatch, secret, keyring, sqlite_url):
    provider = Provider()
    with serve(provider.app) as model_url:
        monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{secret}")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model_url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        headers = signed_headers(keyring, "c1") | {"idempotency-key": "k"}
        with serve(run(programs("docs/live.md")[0].replace("sqlite:///ctx.db", sqlite_url))["app"]) as url:
            for _ in range(2):
                *chunks, message, end = server_sent(httpx.post(f"{url}/chat?text=hi", headers=headers))
                assert ("".join(chunk.data["text"] for chunk in chunks), message.data["text"], end.kind) == (
                    "A1",
                    "A1",
                    "end",
                )
            assert httpx.post(f"{url}/stop", headers=headers).json() is False


def test_the_example_for_the_testing_helpers_passes():
    [program] = programs("docs/testing.md")
    run(program)["test_an_idle_conversation_starts_again"]()


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert sorted(re.findall(r"^::: (\S+)", reference, re.M)) == sorted(exported())


def test_every_method_of_a_conversation_or_a_store_has_the_docstring_that_puts_it_in_the_reference():
    for cls in (ctxwire.Conversation, ctxwire.Store):
        assert [name for name, method in public_methods(cls).items() if not method.__doc__] == []


def test_every_error_is_listed_with_its_status():
    page = (ROOT / "docs" / "errors.md").read_text("utf-8")
    listed = {name: int(status) for name, status in re.findall(r"^\| `(\w+)`[^|]*\| (\d+) \|", page, re.M)}
    classes = {name: value for name, value in vars(ctxwire).items() if isinstance(value, type)}
    statuses = {name: cls.status for name, cls in classes.items() if issubclass(cls, ctxwire.CtxwireError)}
    assert listed | {"CtxwireError": 500} == statuses

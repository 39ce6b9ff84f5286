"""Every text has SAID in it, and every secret HIDDEN or a value that the test knows."""

import json
import logging

import httpx
import pytest
from starlette.responses import JSONResponse

from ctxwire import Document, Entity, Redactor, Store, StoreUnavailable, current_conversation
from ctxwire.propagation.context import outgoing_headers
from ctxwire.testing import signed_headers
from tests.proxy.support import gateway
from tests.support.apps import request, service
from tests.support.chat import alice, answered, assistant, orders, small_talk, user
from tests.support.servers import free_port

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Quoting:
    """Each of the user's extensions, failing with an error that quotes what it was given."""

    def fail(self, text, **_):
        raise ValueError(f"Cannot take {text[:60]} from https://me:HIDDEN@model.example")

    entities = intent = fail

    async def summarise(self, text, **_):
        self.fail(text)


@pytest.fixture
def told(global_provider, exporter, meter, caplog):
    caplog.set_level(logging.DEBUG, "ctxwire")

    def everything():
        records = [vars(record) for record in caplog.records]
        return f"{[span.to_json() for span in exporter.get_finished_spans()]} {meter.points()} {records} {caplog.text}"

    return everything


@pytest.mark.parametrize("captured", [False, True])
async def test_text_is_told_only_when_it_is_captured_and_secrets_never(
    open_store, keyring, secret, told, monkeypatch, captured
):
    monkeypatch.setenv(CAPTURE, str(captured))
    secrets = [secret, "HIDDEN"]

    async def chat(_request):
        conversation = current_conversation()
        async with conversation.turn():
            secrets.extend(value for name, value in outgoing_headers().items() if name.startswith("X-AI"))
            await conversation.append(user("SAID early"), *small_talk(20), user("SAID late"), key="SAID key")
            await conversation.add_documents(Document("SAID id", "SAID page"))
            await conversation.add_entities(Entity("SAID type", "SAID value"))
            await conversation.set_state("SAID name", "SAID state")
            await answered(conversation, ["SAID result", *orders(100)], arguments='"SAID argument"')
            await conversation.assemble(budget=600, system="SAID system", query="SAID query")
            await conversation.append(assistant("SAID reply"), metadata={"SAID": "SAID"})
            raise RuntimeError("SAID error")

    extensions = {"extractor": Quoting(), "summariser": Quoting(), "compressors": {"look_up": Quoting().fail}}
    async with open_store(**extensions) as store:
        with pytest.raises(RuntimeError):
            await request(service(chat, keyring=keyring, store=store), signed_headers(keyring, user_id="HIDDEN"))
    async with Store.from_url(f"redis://:HIDDEN@127.0.0.1:{free_port()}", timeout=0.05) as unreachable:
        with pytest.raises(StoreUnavailable):
            await alice(unreachable).append(user("SAID in vain"))

    everything = told()
    for sign in ("RuntimeError", "StoreUnavailable", "extractor failed", "look_up failed", "summariser failed"):
        assert sign in everything
    assert len(secrets) == 5
    assert [one for one in secrets if one in everything] == []
    assert ("SAID" in everything, "Cannot take" in everything) == (captured, captured)


@pytest.mark.parametrize("captured", [False, True])
def test_the_gateway_tells_neither_a_login_nor_the_models_key(model, redis_url, told, monkeypatch, captured):
    monkeypatch.setenv(CAPTURE, str(captured))
    settings = {"base_url": f"{model.url}/v1?key=HIDDEN", "context_window": 2000, "api_key": "HIDDEN"}
    auth = {"api_keys": [{"key": "HIDDEN", "user_id": "alice"}]}
    model.script = [assistant("SAID back"), JSONResponse({"error": "SAID HIDDEN"}, 401)]
    with gateway({"store": redis_url, "model": settings, "auth": auth}) as url:
        headers = {"authorization": "Bearer HIDDEN", "x-conversation-id": "c1"}
        for status in (200, 502):
            answer = httpx.post(f"{url}/v1/chat/completions", json={"messages": [user("SAID")]}, headers=headers)
            assert answer.status_code == status
    everything = told()
    assert "HIDDEN" not in everything
    assert ("SAID" in everything, "SAID back" in everything) == (captured, captured)


async def test_captured_content_is_redacted_and_in_the_conventions_form(
    open_store, global_provider, exporter, monkeypatch
):
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    picture = {"type": "image_url", "image_url": {"url": "https://files.example/1?signature=HIDDEN"}}
    async with open_store(redactor=Redactor()) as store:
        await alice(store).append(user([{"type": "text", "text": "Look"}, picture]))
        await answered(alice(store), "a cat")
        await alice(store).assemble(budget=5000, system="Serve alice@example.com")
    system, *others = json.loads(exporter.get_finished_spans()[-1].attributes["gen_ai.input.messages"])
    assert system["parts"][0]["content"].startswith("Serve ")
    assert "alice@" not in str(system)
    assert others == [
        {"role": "user", "parts": [{"type": "text", "content": "Look"}, {"type": "image_url"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "look_up", "arguments": "{}"}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "a cat"}]},
    ]

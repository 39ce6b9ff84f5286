import json

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from starlette.responses import JSONResponse

from ctxwire import BudgetTooSmall, ConversationBusy, compress
from ctxwire.telemetry.providers import is_tracing
from tests.proxy.support import ALICE, gateway
from tests.support.chat import answered, orders, user
from tests.support.servers import wait_until
from tests.telemetry.support import BUDGET, long_ago

CONVENTIONS = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def named(exporter, name):
    return [span for span in exporter.get_finished_spans() if span.name == name]


def children(exporter, parent):
    return [one.name for one in exporter.get_finished_spans() if one.parent and one.parent == parent.context]


async def test_a_prompts_span_has_its_figures_and_holds_its_store_calls_and_compression(
    conversation, global_provider, exporter
):
    await conversation.append(user("A00380?"))
    await answered(conversation, orders(100))
    prompt = await conversation.assemble(budget=BUDGET, model="gpt-4o")

    [assembling] = named(exporter, "ctxwire.assemble")
    assert set(children(exporter, assembling)) == {
        "ctxwire.store.read",
        "ctxwire.compress",
        "ctxwire.store.record_prompt",
    }
    assert assembling.attributes["ctxwire.snapshot_id"] == prompt.snapshot.id
    assert assembling.attributes["ctxwire.tokens"] == prompt.tokens
    assert assembling.attributes["ctxwire.compressed_messages"] == 1
    assert assembling.attributes["gen_ai.request.model"] == "gpt-4o"
    compressed = named(exporter, "ctxwire.compress")[-1].attributes
    assert compressed["ctxwire.tokens"] <= compressed["ctxwire.budget"] < compressed["ctxwire.original_tokens"]
    assert [span.attributes["ctxwire.version"] for span in named(exporter, "ctxwire.store.write")] == [1, 2, 3]
    spans = exporter.get_finished_spans()
    assert {(span.attributes["gen_ai.conversation.id"], span.status.is_ok) for span in spans} == {("c1", True)}


def test_what_fits_has_no_span_and_a_provider_that_is_set_late_is_used(provider, exporter, monkeypatch):
    compress(json.dumps(orders(50)), budget=100)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", trace.NoOpTracerProvider())
    assert not is_tracing()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    compress("short", budget=100)
    compress(json.dumps(orders(50)), budget=100)
    assert [span.name for span in exporter.get_finished_spans()] == ["ctxwire.compress"]


async def test_a_failure_is_told_by_its_type(conversation, rival, global_provider, exporter):
    await conversation.append(user("Hello"))
    with pytest.raises(BudgetTooSmall):
        await conversation.assemble(budget=1)
    async with conversation.turn():
        with pytest.raises(ConversationBusy):
            async with rival.turn(wait=0.03):
                pass
    failed = [span for span in exporter.get_finished_spans() if not span.status.is_ok]
    assert [(span.name, span.attributes["error.type"], span.status.description, span.events) for span in failed] == [
        ("ctxwire.assemble", "BudgetTooSmall", None, ()),
        ("ctxwire.store.take_turn", "ConversationBusy", None, ()),
    ]


async def test_a_summary_made_in_the_background_is_in_its_prompts_trace(store, conversation, global_provider, exporter):
    await long_ago(conversation)
    await conversation.assemble(budget=BUDGET)
    await store.flush()
    [assembling], [summarising] = named(exporter, "ctxwire.assemble"), named(exporter, "ctxwire.summarise")
    assert summarising.parent == assembling.context
    assert children(exporter, summarising) == ["ctxwire.store.read", "ctxwire.store.write"]


def test_the_gateways_model_call_follows_the_genai_conventions(model, redis_url, global_provider, exporter):
    settings = {"base_url": f"{model.url}/v1", "context_window": 2000, "settings": {"model": "m", "temperature": 0.5}}
    model.script = [None, None, JSONResponse({}, 429), "end"]
    with gateway({"store": redis_url, "model": settings}) as url:
        for stream in (False, True, False, True):
            body = {"messages": [user("Hi")], "stream": stream, "seed": 2**70, "top_p": "words"}
            httpx.post(f"{url}/v1/chat/completions", json=body, headers=ALICE | {"x-conversation-id": "c1"})
        wait_until(lambda: len(named(exporter, "ctxwire.gateway")) == 4)

    whole, streamed, refused, broken = calls = named(exporter, "chat m")
    expected = {
        "gen_ai.conversation.id": "c1",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.id": "cmpl-1",
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 2,
        "http.response.status_code": 200,
        "server.address": "127.0.0.1",
        "server.port": httpx.URL(model.url).port,
    }
    assert whole.attributes == expected
    assert streamed.attributes == expected | {"gen_ai.request.stream": True}
    assert {name for name in streamed.attributes if name.startswith("gen_ai")} <= CONVENTIONS
    assert (refused.attributes["error.type"], broken.attributes["error.type"]) == ("429", "incomplete")
    assert {call.parent.span_id for call in calls} == {
        span.context.span_id for span in named(exporter, "ctxwire.gateway")
    }

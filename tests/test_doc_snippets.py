"""Runs each piece of Python in the manual, with real objects for the names that it takes for granted."""

import asyncio
import logging
import re
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock, Mock

import httpx
import pytest
from pydantic import BaseModel

import ctxwire
from tests.support.chat import answered, assistant, calling, orders, small_talk, user
from tests.support.formats import claude, tool_use
from tests.support.models import small_embedder
from tests.test_docs import ROOT, programs

# These are whole programs, with tests of their own.
WHOLE = ("agents.md", "testing.md", "chat.md", "responses.md", "tutorial.md")
SNIPPETS = {
    f"{page.stem}-{number}": program
    for page in sorted(ROOT.glob("docs/*.md"))
    if page.name not in WHOLE
    for number, program in enumerate(programs(page), 1)
}
# Brokers and Django are not installed, so only ctxwire's side of those lines is real.
STAND_INS = ["task", "args", "producer", "topic", "value", "channel", "pika", "body", "get_wsgi_application"]
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


class Completion(BaseModel):
    """The pages call both a model's answer and a stored one `answer`."""

    version: int
    choices: list


def model_client():
    import httpx2

    def complete(request):
        is_anthropic = request.url.path.endswith("/messages")
        return httpx2.Response(
            200, json=claude(tool_use("c")) if is_anthropic else {"choices": [{"message": calling("c")}]}
        )

    return {"api_key": "unused", "http_client": httpx2.AsyncClient(transport=httpx2.MockTransport(complete))}


def libraries(program):
    """Only those that it names, since each takes a while to import."""
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse

    names = {"app": FastAPI(), "StreamingResponse": StreamingResponse, "httpx": httpx, "logging": logging}
    if "Flask" in program:
        from flask import Flask

        names |= {"app": Flask("docs"), "MiddlewareMixin": object}
    if "jwt." in program:
        import jwt

        names["jwt"] = jwt
    if "openai.chat" in program:
        from openai import AsyncOpenAI

        names["openai"] = AsyncOpenAI(**model_client())
    if "anthropic." in program:
        from anthropic import AsyncAnthropic

        names["anthropic"] = AsyncAnthropic(**model_client())
    if "grpc." in program:
        import grpc

        from ctxwire.integrations import grpc as ours

        names |= {name: getattr(ours, name) for name in ours.__all__} | {"grpc": grpc, "pool": ThreadPoolExecutor()}
    return names


async def surroundings(store, keyring, secret):
    conversation = ctxwire.current_conversation()
    await conversation.append(*small_talk(3), user("Where is my parcel?"))
    result = await answered(conversation, orders())
    await conversation.append(assistant("On its way."))
    [call] = (await conversation.append(calling("r", name="read_artifact"))).tool_calls
    prompt, token = await conversation.assemble(budget=2000), ctxwire.current_token()

    async def nothing_much(*_):
        return {"city": "Lisbon"}

    return {
        **{name: Mock() for name in STAND_INS},
        **dict.fromkeys(("identify", "look_up", "run"), nothing_much),
        **dict.fromkeys(("text", "page", "result", "SYSTEM", "key", "client_message_id", "model"), "words"),
        **dict(zip(("token", "signature"), token.headers.values(), strict=True)),
        "store": store,
        "history": small_talk(3),
        "conversation": conversation,
        "keyring": keyring,
        "secret": secret,
        "prompt": prompt,
        "call": call,
        "artifact_id": result.artifact_id,
        "message": result,
        "request_id": token.request_id,
        "question": user("Hello"),
        "TOOLS": TOOLS,
        "headers": token.headers,
        "queue": "jobs",
        "answer": Completion(version=2, choices=[{"message": calling("c")}]),
        "client": AsyncMock(),
        "existing_client": httpx.Client(),
        "in_an_hour": datetime.now(UTC) + timedelta(hours=1),
        "last_look": datetime.now(UTC),
        "shorten_diff": lambda text, *, budget, query: text,
    }


@pytest.mark.parametrize("name", SNIPPETS)
async def test_a_snippet_runs(name, keyring, secret, redis_url, tmp_path, monkeypatch):
    # Nothing in them is called, but no host that a page names may be reached by mistake either.
    program = re.sub(r"orders:50051|localhost|127\.0\.0\.1:8000", redis_url.partition("//")[2], SNIPPETS[name])
    program = program.replace("timeout=10", "timeout=0.1")
    monkeypatch.setenv("CTXWIRE_KEYS", f"k1:hs256:{secret}")
    if "FastEmbedder" in program:
        embedder = small_embedder()
        monkeypatch.setattr("ctxwire.integrations.fastembed.FastEmbedder", lambda: embedder)
    urls = {"url": redis_url, "archive": f"sqlite:///{tmp_path}/a.db"}
    others = {"acme_redis": f"{redis_url}/1", "acme_archive": f"sqlite:///{tmp_path}/b.db"}
    store, ran = ctxwire.Store.from_url(**urls, timeout=30), []

    async def request(scope, receive, send):
        names = {name: getattr(ctxwire, name) for name in ctxwire.__all__} | urls | others
        names |= await surroundings(store, keyring, secret) | libraries(program)
        if "search.index" in program:
            from ctxwire.integrations.faiss import QuestionSearch

            names["search"] = QuestionSearch(store, small_embedder())
        names["url"] = redis_url.replace("redis", "http") if "jwks_url" in program else redis_url
        kind = "def" if "blocking(" in program else "async def"
        exec(
            f"{kind} snippet({', '.join(names)}):\n{textwrap.indent(program, '    ')}\n    return locals()", made := {}
        )
        left = await (asyncio.to_thread(made["snippet"], **names) if kind == "def" else made["snippet"](**names))
        if isinstance(left, dict):
            await asyncio.gather(*(one.close() for one in left.values() if isinstance(one, ctxwire.Store)))
        if build := getattr(names["app"], "build_middleware_stack", None):
            await asyncio.to_thread(build)
        ran.append(name)

    token = keyring.mint("conv_1", user_id="alice", tenant_id="acme")
    headers = [(header.lower().encode(), value.encode()) for header, value in token.headers.items()]

    async def refused(message):
        assert "body" not in message, message["body"]

    async with store:
        middleware = ctxwire.ContextMiddleware(request, store=store)
        await middleware({"type": "http", "path": "/", "headers": headers}, None, refused)
    if "blocking(" in program:
        # Its archiver would go on in the loop that all blocking calls share, and write to the Redis of later tests.
        await asyncio.to_thread(ctxwire.blocking(store).close)
    assert ran == [name]

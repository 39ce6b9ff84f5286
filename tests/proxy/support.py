import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute

from ctxwire import Keyring, create_gateway, current_identity, extract
from tests.support.servers import accepts_connections, serve, wait_until

SECRET = "s" * 40
KEYRING = Keyring({"k1": SECRET})
AUTH = {"api_keys": [{"key": f"{name}-key", "user_id": name, "tenant_id": "acme"} for name in ("alice", "bob")]}
ALICE = {"authorization": "Bearer alice-key"}
USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}


def gateway(config, **options):
    return serve(create_gateway({"auth": AUTH} | config, keyring=KEYRING, **options))


@contextmanager
def running(command, port, **variables):
    environment = os.environ | {"CTXWIRE_KEYS": f"k1:hs256:{SECRET}", "ALICE_KEY": "alice-key"} | variables
    with subprocess.Popen(command, env=environment) as process:
        try:
            wait_until(lambda: accepts_connections(port), 60)
            yield process
        finally:
            process.terminate()


def gateway_command(path):
    return [sys.executable, "-m", "ctxwire", "gateway", "--config", path]


def token_in(headers, audience=None):
    return KEYRING.verify(headers["x-ai-context-token"], headers["x-ai-context-signature"], audience=audience)


def identity_in(headers, audience=None):
    with extract(headers, keyring=KEYRING, audience=audience, required=None):
        return current_identity()


def connect(url):
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=10)


def raw(url, target, *headers):
    """Sends a target that a client library would tidy. Returns the status and the body."""
    lines = [f"GET {target} HTTP/1.1", "Host: gateway", "Connection: close", *headers, "", ""]
    with connect(url) as connection:
        connection.sendall("\r\n".join(lines).encode())
        head, _, body = b"".join(iter(lambda: connection.recv(65536), b"")).partition(b"\r\n\r\n")
    return int(head.split()[1]), body


class Service:
    """Describes each request. A test can put another endpoint in `answer`."""

    def __init__(self):
        self.answer = None
        self.closes = []
        methods = ["GET", "POST", "PUT", "DELETE", "OPTIONS"]
        self.app = Starlette(
            routes=[Route("/{path:path}", self.http, methods=methods), WebSocketRoute("/{path:path}", self.websocket)]
        )

    async def http(self, request):
        if self.answer:
            return await self.answer(request)
        return JSONResponse(self.describe(request) | {"size": len(await request.body())})

    async def websocket(self, connection):
        if "refuse" in connection.query_params:
            return await connection.send_denial_response(
                Response(None, int(connection.query_params["refuse"]), {"location": "/open/elsewhere"})
            )
        await connection.accept(next(reversed(connection.scope["subprotocols"]), None))
        await connection.send_json(self.describe(connection))
        while (message := await connection.receive())["type"] == "websocket.receive":
            if message.get("text") == "bye":
                return await connection.close(4001, "as you wish")
            await connection.send(message | {"type": "websocket.send"})
        return self.closes.append(message["code"])

    def describe(self, connection):
        scope = connection.scope
        target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        return {"target": target, "headers": dict(connection.headers)}


def chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "cmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\r\n\r\n".encode()


class Model:
    """An OpenAI-compatible endpoint. `script` holds what it does next: a message, a response, or a fault's name."""

    def __init__(self):
        self.reset()
        routes = [Route("/v1/chat/completions", self.complete, methods=["POST"]), Route("/v1/models", self.models)]
        self.app = Starlette(routes=routes)

    def reset(self):
        self.script, self.requests, self.headers = [], [], None
        self.abandoned, self.go_on = threading.Event(), threading.Event()

    @property
    def prompt(self):
        return self.requests[-1]["messages"]

    async def models(self, request):
        self.headers = request.headers
        return JSONResponse({"object": "list", "data": [{"id": "m", "object": "model"}]})

    async def complete(self, request):
        self.headers = request.headers
        self.requests.append(body := await request.json())
        step = self.script.pop(0) if self.script else None
        if isinstance(step, Response):
            return step
        if step == "silent":
            await request.receive()
            self.abandoned.set()
        message = step if isinstance(step, dict) else {"role": "assistant", "content": f"答\u2028{len(self.requests)}"}
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        if body.get("stream"):
            return StreamingResponse(self.events(body, message, reason, step), media_type="text/event-stream")
        choice = {"index": 0, "message": message, "finish_reason": reason}
        completion = {"id": "cmpl-1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
        return JSONResponse(completion | {"usage": USAGE, "vendor": 1}, headers={"set-cookie": "account=ours"})

    async def events(self, body, message, reason, fault):
        text = message.get("content") or ""
        # Cut in the middle of a character, and of the blank line.
        first = b": ping\n\n" + event(chunk({"role": "assistant", "content": text[:1]}))
        for piece in first[:-45], first[-45:-1], first[-1:]:
            yield piece
            await asyncio.sleep(0.002)
        if fault == "stall":
            await self.wait()
        elif fault == "crash":
            raise ConnectionError
        elif fault == "end":
            return
        elif fault in ("error", "garbage"):
            yield event({"error": {"message": "overloaded"}}) if fault == "error" else b"data: {oops\n\n"
        yield event(chunk({"content": text[1:]}))
        for index, call in enumerate(message.get("tool_calls") or ()):
            yield event(chunk({"tool_calls": [call | {"index": index}]}))
        if fault != "no reason":
            yield event(chunk({}, reason))
        if fault == "linger":
            await self.wait()
        if body.get("stream_options", {}).get("include_usage"):
            yield event(chunk({}) | {"choices": [], "usage": USAGE})
        yield b"data: [DONE]\n\n"

    async def wait(self):
        try:
            while not self.go_on.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.abandoned.set()
            raise

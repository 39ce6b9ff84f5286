"""A provider of all three APIs, which refuses what breaks their rules."""

import json
import threading
from functools import partial

import anyio
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ctxwire.formats.answers.words import words_in
from tests.formats.judges import rules
from tests.formats.judges.writers import WRITERS, Output

PATHS = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}
RULES = {
    "chat": lambda body: rules.check_chat(body, "other"),
    "responses": rules.check_responses,
    "anthropic": lambda body: rules.check_anthropic(in_blocks(body), body.get("tools")),
}
DETAILS = {
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}
USAGES = {
    "chat": {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9},
    "responses": {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9, **DETAILS},
    "anthropic": {"input_tokens": 4, "cache_read_input_tokens": 3, "output_tokens": 2},
}


def in_blocks(body):
    """Anthropic takes a text in place of its one block."""
    messages = [
        each | {"content": [{"type": "text", "text": each["content"]}]} if isinstance(each["content"], str) else each
        for each in body["messages"]
    ]
    return body | {"messages": messages}


def refusal(message, status=400, **more):
    return JSONResponse({"error": {"type": "invalid_request_error", "message": message, **more}}, status)


def stream_of(events):
    named = [(f"event: {each['type']}\n" if "type" in each else "", json.dumps(each)) for each in events]
    return Response("".join(f"{name}data: {data}\n\n" for name, data in named), media_type="text/event-stream")


class Provider:
    """Each step of `script` is a response, "wait", "break", or the fields of an `Output`, or a function for them.

    With the field "halts", a stream waits for `go_on` after its first words.
    `refuses` gets each request as text, and may return a response.
    """

    def __init__(self):
        self.reset()
        routes = [Route(f"/v1/{path}", partial(self.answer, api), methods=["POST"]) for api, path in PATHS.items()]
        self.app = Starlette(routes=[*routes, Route("/{path:path}", self.other, methods=["GET", "POST"])])

    def reset(self):
        self.script = []
        self.requests = []
        self.headers = None
        self.path = None
        self.refuses = lambda text: None
        self.go_on = threading.Event()

    @property
    def request(self):
        return self.requests[-1]

    @property
    def said(self):
        """The texts of the last prompt's messages."""
        contents = [each.get("content") for each in self.request.get("messages") or self.request["input"]]
        parts = [
            part
            for content in contents
            for part in ([{"text": content}] if isinstance(content, str) else content or ())
        ]
        return [part["text"] for part in parts if "text" in part]

    async def other(self, request):
        await self._note(request)
        if self.path.endswith("models"):
            return JSONResponse({"data": [{"id": name} for name in ("claude-x", "gpt-x", "qwen")]})
        return JSONResponse({"input_tokens": 42, "id": "x", "data": [{"embedding": [0.5]}], "results": []})

    async def answer(self, api, request):
        body = await self._note(request)
        try:
            RULES[api](body if isinstance(body.get("input", []), list) else {"input": []})
        except AssertionError as broken:
            return refusal(f"A rule is broken: {broken}", 418)
        step = self.refuses(json.dumps(body)) or (self.script.pop(0) if self.script else {})
        if isinstance(step, Response):
            return step
        number = len(self.requests)
        if step == "wait":
            await anyio.to_thread.run_sync(self.go_on.wait)
        fields = step(json.dumps(body)) if callable(step) else step if isinstance(step, dict) else {}
        usual = {"text": f"A{number}", "reasoning": None, "seal": f"seal{number}", "searched": False, "calls": []}
        fields = usual | fields
        halts = fields.pop("halts", False)
        output = Output(number, **fields)
        if not body.get("stream"):
            return JSONResponse(WRITERS[api].whole(output) | {"usage": USAGES[api]})
        events = list(WRITERS[api].events(output))
        if api == "responses":
            events[-1]["response"] = events[-1]["response"] | {"usage": USAGES[api]}
        elif api == "chat":
            events.append({"choices": [], "usage": USAGES[api]})
        if halts:
            return StreamingResponse(self._halting(events), media_type="text/event-stream")
        return stream_of(events[:-2] if step == "break" else events)

    async def _halting(self, events):
        middle = next(index for index, event in enumerate(events) if words_in(event)) + 1
        yield stream_of(events[:middle]).body
        await anyio.to_thread.run_sync(self.go_on.wait)
        yield stream_of(events[middle:]).body

    async def _note(self, request):
        self.headers = request.headers
        self.path = request.scope["path"]
        self.requests.append(json.loads(await request.body() or "{}"))
        return self.request

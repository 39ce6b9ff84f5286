"""Serves the operations over HTTP."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

import pydantic_core
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.asgi.event_stream import written_events
from ctxwire.asgi.kept_alive import KeptAlive
from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import current_conversation
from ctxwire.errors import InvalidInput
from ctxwire.model.limits import check_limit
from ctxwire.model.values import parse_json
from ctxwire.server.operations import LARGEST_REQUEST, OPERATIONS, Job, Operation
from ctxwire.server.shapes import Asked, Event


def routes(queue: ResultQueue | None) -> list[Route]:
    """Returns one route for each path, which serves all of that path's operations."""
    by_path: dict[str, dict[str, Operation]] = defaultdict(dict)
    for operation in OPERATIONS:
        by_path[operation.path][operation.method] = operation
    return [Route(path, _Endpoint(by_method, queue)) for path, by_method in by_path.items()]


class Shortcuts:
    """Takes a request for a fixed path straight to its operation. Starlette's layers cost a tenth of an append."""

    def __init__(self, app: Starlette) -> None:
        self.app = app
        self._endpoints: dict[tuple[str, str], ASGIApp] = {}
        for route in app.routes:
            if isinstance(route, Route) and isinstance(route.app, _Endpoint) and not route.param_convertors:
                for method in route.app.by_method:
                    self._endpoints[method, route.path] = route.app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A lifespan's scope has neither.
        method_and_path = (scope.get("method", ""), scope.get("path", ""))
        endpoint = self._endpoints.get(method_and_path, self.app)
        await endpoint(scope, receive, send)


class _Endpoint:
    """The ASGI app for one path."""

    def __init__(self, by_method: Mapping[str, Operation], queue: ResultQueue | None) -> None:
        self.by_method = by_method
        self._queue = queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        operation = self.by_method.get(scope["method"])
        if operation is None:
            allowed = ", ".join(self.by_method)
            raise HTTPException(405, f"This path takes {allowed}.", {"allow": allowed})

        # Reversed, so that the first of a repeated header counts.
        headers = dict(reversed(scope["headers"]))
        key = headers.get(b"idempotency-key")
        job = Job(current_conversation(), None if key is None else key.decode("latin-1"), self._queue)
        if operation.streams == "answers":
            last_id = {"after": headers[b"last-event-id"].decode("latin-1")} if headers.get(b"last-event-id") else {}
            answers = operation.run(job, _parse_url(operation, Request(scope), last_id))
            return await KeptAlive(written_events(answers, _as_event))(scope, receive, send)

        try:
            if operation.streams == "requests":
                asked: object = (operation.parse(parse_json("A line", line)) async for line in _read_lines(receive))
            elif operation.has_body:
                body = await _read_body(receive, announced_size=int(headers.get(b"content-length", 0)))
                asked = operation.parse(parse_json("The body", body or b"{}"))
            else:
                asked = _parse_url(operation, Request(scope), {})
            answer = await operation.run(job, asked)
        except ClientDisconnect:
            return None
        return await _send_json(send, operation.status, answer)


def _as_event(event: Event) -> tuple[str, str, Event]:
    return event["id"], event["kind"], event


async def _read_body(receive: Receive, announced_size: int) -> bytes:
    check_limit("The body", announced_size, "bytes", LARGEST_REQUEST)
    body = bytearray()
    while await _read_more(receive, body):
        pass
    return bytes(body)


async def _read_lines(receive: Receive) -> AsyncIterator[bytes]:
    """Yields each line that is not blank, as soon as it has arrived."""
    body = bytearray()
    start = 0
    has_more = True
    while has_more:
        searched = len(body)
        has_more = await _read_more(receive, body)
        end = max(body.rfind(b"\n", searched) + 1, start) if has_more else len(body)
        for line in filter(bytes.strip, bytes(body[start:end]).split(b"\n")):
            yield line
        start = end


async def _read_more(receive: Receive, body: bytearray) -> bool:
    """Adds the next piece to the body, and returns whether another follows."""
    message = await receive()
    if message["type"] != "http.request":
        raise ClientDisconnect
    body += message.get("body", b"")
    check_limit("The body so far", len(body), "bytes", LARGEST_REQUEST)
    return bool(message.get("more_body"))


def _parse_url(operation: Operation, request: Request, from_headers: Mapping[str, str]) -> Asked:
    pairs = [*request.query_params.multi_items(), *request.path_params.items()]
    given = dict(pairs)
    if len(given) < len(pairs):
        raise InvalidInput("A parameter is given twice.")
    # A URL has only text, which must be converted to numbers.
    return operation.parse({**given, **from_headers}, strict=False)


async def _send_json(send: Send, status: int, answer: object) -> None:
    body = pydantic_core.to_json(answer)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})

"""The operations over HTTP."""

from collections import defaultdict
from collections.abc import Mapping

import pydantic_core
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ctxwire.conversation.queue.result_queue import ResultQueue
from ctxwire.conversation.store import current_conversation
from ctxwire.errors import InvalidInput
from ctxwire.model.limits import check_limit
from ctxwire.model.values import parse_json
from ctxwire.server.operations import LARGEST_REQUEST, OPERATIONS, Job, Operation
from ctxwire.server.shapes import Asked


def routes(queue: ResultQueue | None) -> list[Route]:
    by_path = defaultdict[str, dict[str, Operation]](dict)
    for operation in OPERATIONS:
        by_path[operation.path][operation.method] = operation
    return [Route(path, _Endpoint(by_method, queue)) for path, by_method in by_path.items()]


class Shortcuts:
    """Takes a request for a fixed path straight to its operation. Starlette's layers cost a tenth of an append."""

    def __init__(self, app: Starlette) -> None:
        self.app = app
        self._endpoints: dict[tuple[str, str], ASGIApp] = {
            (method, route.path): route.app
            for route in app.routes
            if isinstance(route, Route) and isinstance(route.app, _Endpoint) and not route.param_convertors
            for method in route.app.by_method
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._endpoints.get((scope.get("method", ""), scope.get("path", "")), self.app)(scope, receive, send)


class _Endpoint:
    def __init__(self, by_method: Mapping[str, Operation], queue: ResultQueue | None) -> None:
        self.by_method, self._queue = by_method, queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (operation := self.by_method.get(scope["method"])) is None:
            allowed = ", ".join(self.by_method)
            raise HTTPException(405, f"This path takes {allowed}.", {"allow": allowed})
        # Of a header that is repeated, the first.
        headers = dict(reversed(scope["headers"]))
        if not operation.has_body:
            asked = _query(operation, Request(scope))
        elif (body := await _body(int(headers.get(b"content-length", 0)), receive)) is not None:
            asked = operation.parse(parse_json("The body", body or b"{}"))
        else:
            return
        key = headers.get(b"idempotency-key")
        job = Job(current_conversation(), None if key is None else key.decode("latin-1"), self._queue)
        answer = pydantic_core.to_json(await operation.run(job, asked))
        described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": operation.status, "headers": described})
        await send({"type": "http.response.body", "body": answer})


async def _body(announced: int, receive: Receive) -> bytes | None:
    """None if the caller has left."""
    check_limit("The body", announced, "bytes", LARGEST_REQUEST)
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        check_limit("The body so far", len(body), "bytes", LARGEST_REQUEST)
        if not message.get("more_body"):
            return bytes(body)
    return None


def _query(operation: Operation, request: Request) -> Asked:
    pairs = [*request.query_params.multi_items(), *request.path_params.items()]
    if len(given := dict(pairs)) < len(pairs):
        raise InvalidInput("A parameter is given twice.")
    return operation.parse(given, strict=False)

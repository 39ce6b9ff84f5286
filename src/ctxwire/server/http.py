"""The operations over HTTP."""

from collections import defaultdict
from collections.abc import Mapping

import pydantic_core
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ctxwire.conversation.result_queue import ResultQueue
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


class _Endpoint:
    def __init__(self, by_method: Mapping[str, Operation], queue: ResultQueue | None) -> None:
        self._by_method, self._queue = by_method, queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (operation := self._by_method.get(scope["method"])) is None:
            allowed = ", ".join(self._by_method)
            raise HTTPException(405, f"This path takes {allowed}.", {"allow": allowed})
        request = Request(scope, receive)
        try:
            asked = operation.parse(await _body(request)) if operation.has_body else _query(operation, request)
        except ClientDisconnect:
            return
        job = Job(current_conversation(), request.headers.get("idempotency-key"), self._queue)
        answer = pydantic_core.to_json(await operation.run(job, asked))
        await Response(answer, operation.status, media_type="application/json")(scope, receive, send)


async def _body(request: Request) -> object:
    check_limit("The body", int(request.headers.get("content-length", 0)), "bytes", LARGEST_REQUEST)
    body = bytearray()
    async for piece in request.stream():
        body += piece
        check_limit("The body so far", len(body), "bytes", LARGEST_REQUEST)
    return parse_json("The body", bytes(body) or b"{}")


def _query(operation: Operation, request: Request) -> Asked:
    pairs = [*request.query_params.multi_items(), *request.path_params.items()]
    if len(given := dict(pairs)) < len(pairs):
        raise InvalidInput("A parameter is given twice.")
    return operation.parse(given, strict=False)

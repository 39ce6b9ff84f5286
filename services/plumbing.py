"""What every sample needs, and that has nothing to do with ctxwire."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

import httpx
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

T = TypeVar("T")


def service(*routes: Route) -> Starlette:
    return Starlette(
        routes=[*routes, Route("/healthz", PlainTextResponse("ok"))],
        exception_handlers={ValidationError: _wrong_body, httpx.HTTPError: _failed_call},
    )


async def open_stream(client: httpx.AsyncClient, url: str, json: object = None) -> httpx.Response:
    """Waits for the status, so that a failure is known before the caller's own response starts."""
    response = await client.send(client.build_request("POST", url, json=json), stream=True)
    if not response.is_success:
        await response.aread()
    return response.raise_for_status()


async def unless_caller_leaves(request: Request, work: Awaitable[T]) -> T:
    """Starlette watches for a disconnect only once a response streams, and a model can be slow to start."""
    await request.body()
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        leaving.cancel()
    if not working.done():
        raise HTTPException(499, "The caller has left.")
    return working.result()


def problem(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"status": status, "detail": detail}, status, media_type="application/problem+json")


def _wrong_body(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, ValidationError)
    fault = error.errors()[0]
    return problem(422, f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg']}")


def _failed_call(request: Request, error: Exception) -> JSONResponse:
    if not isinstance(error, httpx.HTTPStatusError):
        return problem(502, f"A call to another server failed: {error!r}")
    answer = error.response
    if answer.headers.get("content-type") == "application/problem+json":
        return problem(answer.status_code, answer.json().get("detail", answer.reason_phrase))
    return problem(502, f"{answer.url.path} answered {answer.status_code}: {answer.text[:300]}")

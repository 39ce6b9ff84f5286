"""The inspector as an ASGI app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from ctxwire.conversation.log.reader import retry_if_history_changed
from ctxwire.conversation.store import Store
from ctxwire.errors import CtxwireError
from ctxwire.inspector.access import Access
from ctxwire.inspector.markup import render
from ctxwire.inspector.pages import call, compare, entry, listings, prompt, timeline

_PAGES = {
    "/": listings.conversations,
    "/conversation": timeline.timeline,
    "/call": call.call,
    "/prompt": prompt.prompt,
    "/compare": compare.compare,
    "/entry": entry.entry,
    "/document": entry.document,
    "/policies": listings.policies,
}


def create_inspector(store: Store, key: str) -> ASGIApp:
    """Returns the read-only pages on `store`, for those who have the access `key`."""

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with store:
            yield

    style = (files("ctxwire.inspector") / "style.css").read_bytes()
    app = Starlette(
        routes=[
            *(Route(path, retry_if_history_changed(page)) for path, page in _PAGES.items()),
            Route("/style.css", lambda _: Response(style, media_type="text/css")),
            Route("/healthz", lambda _: PlainTextResponse("ok")),
        ],
        exception_handlers={CtxwireError: _error_page, HTTPException: _error_page},
        lifespan=lifespan,
    )
    app.state.store = store
    return Access(app, key)


def _error_page(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return render("error.html", {"message": error.detail}, error.status_code, error.headers)
    assert isinstance(error, CtxwireError)
    return render("error.html", {"message": str(error)}, error.status)

"""Small applications and clients for the middleware tests."""

import httpx
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from ctxwire import ContextMiddleware, Identity, current_token


def seen_user():
    token = current_token()
    return token.user_id if token else None


async def echo(request):
    await request.body()
    return JSONResponse({"user": seen_user(), "headers": dict(request.headers)})


async def identify(connection):
    """Trusts X-User."""
    user_id = connection.headers.get("x-user")
    return Identity(user_id=user_id, tenant_id="acme") if user_id else None


def service(endpoint=echo, middleware=ContextMiddleware, **options):
    app = Starlette(routes=[Route("/{path:path}", endpoint, methods=["GET", "POST"])])
    app.add_middleware(middleware, **options)
    return app


async def request(app, headers=None, path="/"):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service") as client:
        return await client.get(path, headers=headers)

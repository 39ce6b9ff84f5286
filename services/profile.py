"""Copies the caller's profile into the conversation, for the other services to read."""

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from ctxwire import ContextMiddleware, Identity, Store, current_conversation
from services.plumbing import service

CUSTOMERS = {
    Identity("alice", "acme"): {"name": "Alice", "membership": "gold", "city": "Lisbon"},
    Identity("bob", "acme"): {"name": "Bob", "membership": "standard", "city": "Hangzhou"},
}


async def look_up(user: Identity) -> dict[str, str] | None:
    """Stands for a query to a customer database. ctxwire asks at most once in 30 minutes."""
    return CUSTOMERS.get(user)


async def load(request: Request) -> JSONResponse:
    return JSONResponse({"profile": await current_conversation().load_profile()})


store = Store.from_env(service="profile", profile_loader=look_up)
app = service(Route("/profile", load, methods=["POST"]))
app.add_middleware(ContextMiddleware, store=store, exempt=["/healthz"])

"""The context server, for services in any language."""

from starlette.types import ASGIApp

from ctxwire.conversation.store import Store
from ctxwire.propagation.keyring import Keyring, given_or_from_env


def create_context_server(
    store: Store,
    *,
    keyring: Keyring | None = None,
    audience: str | None = None,
    grpc_listen: str | None = None,
    metrics_key: str | None = None,
    metrics_listen: str | None = None,
) -> ASGIApp:
    """What `ctxwire serve` runs, as an ASGI app. It closes the store as it stops.

    Meanwhile it records published tool results if the store is on Redis, and serves gRPC on `grpc_listen`.
    /metrics is closed until it has a bearer token, `metrics_key`, or an address of its own, `metrics_listen`.
    """
    # Imported here, since its models take a while to build.
    from ctxwire.asgi.metrics import Metrics
    from ctxwire.server.app import build

    return build(store, given_or_from_env(keyring), audience, grpc_listen, Metrics(store, metrics_key, metrics_listen))

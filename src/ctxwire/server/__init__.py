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
    """Returns the context server that `ctxwire serve` runs, as an ASGI app.

    `store` holds the conversations, and the server closes it as it stops. If it is on Redis, the server also records
    published tool results.
    `keyring` verifies context tokens, and defaults to that in CTXWIRE_KEYS.
    `audience` is the one that a context token must name, if it names one.
    `grpc_listen` is a host:port on which to serve gRPC too.
    /metrics is closed until it has a bearer token, `metrics_key`, or a host:port of its own, `metrics_listen`.

    Raises InvalidConfig if `store` is no Store, the keys are missing, `metrics_key` is not ASCII with no spaces, or
    gRPC is asked for without the extra grpc. An address that is taken fails the app's start-up.
    """
    # Imported here, since its models take a while to build.
    from ctxwire.asgi.metrics import Metrics
    from ctxwire.server.app import build_app

    keyring = given_or_from_env(keyring)
    return build_app(store, keyring, audience, grpc_listen, Metrics(store, metrics_key, metrics_listen))

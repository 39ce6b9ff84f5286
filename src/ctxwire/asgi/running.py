"""Runs one of ctxwire's own servers under uvicorn, in a process that is theirs to tune."""

import gc
import re
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG

from ctxwire.asgi.upgrades import DecliningUpgrades
from ctxwire.errors import InvalidConfig

# Longer than load balancers keep an idle connection, so that it is they who close it.
_KEEP_ALIVE = 75
# uvloop takes one connection from a socket in each tick, and under load ticks are long. So it gets many copies of it.
_ACCEPTS_A_TICK = 32


def free_address(option: str, listen: str) -> tuple[str, int]:
    """Asked before a server starts, whose own complaint names neither the option nor what to do."""
    with _listener(option, listen) as listener:
        host, port, *_ = listener.getsockname()
    return host, port


def run_server(
    name: str,
    app: ASGIApp | str,
    listen: str,
    *,
    workers: int = 1,
    verbose: bool = False,
    log_prompts: bool = False,
    **options: Any,
) -> None:
    """With several `workers`, `app` names a function that makes the app."""
    options |= {
        "http": DecliningUpgrades,
        "lifespan": "on",
        # At "info" uvicorn logs each WebSocket's URL, which may hold a login.
        "log_level": "warning",
        "log_config": _log_config(verbose, log_prompts),
        "access_log": False,
        "proxy_headers": False,
        "server_header": False,
        "timeout_keep_alive": _KEEP_ALIVE,
    }
    _allow_many_connections()
    collect_seldom()
    with _listener("listen", listen) as listener:
        print(f"ctxwire {name} on http://{listen}", file=sys.stderr)
        if workers > 1:
            host, port, *_ = listener.getsockname()
            # uvicorn shares only a socket of its own among workers.
            listener.close()
            uvicorn.run(app, host=host, port=port, workers=workers, factory=True, **options)
            return
        server = uvicorn.Server(uvicorn.Config(app, **options))
        with suppress(KeyboardInterrupt):
            server.run([listener, *(listener.dup() for _ in range(_ACCEPTS_A_TICK - 1))])
    if not server.started:
        sys.exit(1)


def _listener(option: str, listen: str) -> socket.socket:
    if not (match := re.fullmatch(r"(.+):([0-9]{1,5})", listen)) or int(match[2]) > 65_535:
        raise InvalidConfig(f"An address to listen on is host:port, such as 127.0.0.1:8080, and not {listen!r}.")
    try:
        # IPv4 first, where a name such as localhost has both.
        family, *_, address = min(socket.getaddrinfo(match[1].strip("[]"), match[2], type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InvalidConfig(f"Cannot listen on {listen}: {cause}. Give {option} another address.") from error


def _log_config(verbose: bool, log_prompts: bool) -> dict[str, Any]:
    ids = "request_id=%(request_id)s conversation_id=%(conversation_id)s trace_id=%(trace_id)s"
    own: dict[str, dict[str, Any]] = {
        "filters": {"ids": {"()": "ctxwire.ContextLogFilter"}},
        "formatters": {"ids": {"format": f"%(levelname)s {ids} %(message)s"}},
        "handlers": {
            "ids": {"class": "logging.StreamHandler", "formatter": "ids", "filters": ["ids"]},
            "plain": {"class": "logging.StreamHandler"},
        },
        "loggers": {
            "ctxwire": {"handlers": ["ids"], "level": "INFO" if verbose else "WARNING"},
            # Its lines have the ids already.
            "ctxwire.prompts": {
                "handlers": ["plain"],
                "level": "INFO" if log_prompts else "WARNING",
                "propagate": False,
            },
        },
    }
    return LOGGING_CONFIG | {section: LOGGING_CONFIG.get(section, {}) | added for section, added in own.items()}


def collect_seldom() -> None:
    """By default the collector walks the objects of requests that are about to end, and now and then all imports."""
    gc.freeze()
    gc.set_threshold(20_000)


def _allow_many_connections() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else hard), hard))

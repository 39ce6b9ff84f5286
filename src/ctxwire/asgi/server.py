"""Runs one of ctxwire's own servers under uvicorn, in a process that is theirs to tune."""

import gc
import logging.config
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG

from ctxwire.asgi.listener import ReportingServer, bind
from ctxwire.asgi.upgrades import DecliningUpgrades
from ctxwire.asgi.workers import Supervisor

# Longer than load balancers keep an idle connection, so that it is they who close it.
_KEEP_ALIVE = 75
# uvloop takes one connection from a socket in each tick, and under load ticks are long. So it gets many copies of it.
_ACCEPTS_A_TICK = 32
# The collector runs after so many new objects. It is far above Python's default, so that most requests end first.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# The soft limit where the hard one is "unlimited", which macOS refuses as a soft limit. This is its OPEN_MAX.
_DESCRIPTORS_IF_UNLIMITED = 10_240


def free_address(option: str, listen: str) -> tuple[str, int]:
    """Returns the host and port if they are free, and else raises InvalidConfig with the option to change.

    Call it before a server starts, whose own complaint names neither the option nor what to do.
    """
    with bind(option, listen) as listener:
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
    """Serves `app` until a signal stops it, and prints a line once every worker accepts connections.

    With several `workers`, `app` names a function that makes the app. A start-up that fails exits with an error.
    """
    on_ready = partial(announce, name, listen)
    run_and_report(on_ready, app, listen, workers=workers, verbose=verbose, log_prompts=log_prompts, **options)


def announce(name: str, listen: str) -> None:
    print(f"ctxwire {name} on http://{listen}", file=sys.stderr)


def run_and_report(
    on_ready: Callable[[], object],
    app: ASGIApp | str,
    listen: str,
    *,
    workers: int = 1,
    verbose: bool = False,
    log_prompts: bool = False,
    **options: Any,
) -> None:
    """Does what `run_server` does, but calls `on_ready` in place of printing the line."""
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
    with bind("listen", listen, dual_stack=workers > 1) as listener:
        if workers > 1:
            assert isinstance(app, str)
            logging.config.dictConfig(options["log_config"])
            # On Windows, uvicorn reads the number to know that the socket is shared.
            Supervisor(app, options | {"workers": workers}, listener, workers).run(on_ready)
            return
        server = ReportingServer(uvicorn.Config(app, **options), on_ready)
        copies = [listener.dup() for _ in range(_ACCEPTS_A_TICK - 1)]
        server.run_until_stopped([listener, *copies])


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
    config = dict(LOGGING_CONFIG)
    for section, added in own.items():
        config[section] = config.get(section, {}) | added
    return config


def collect_seldom() -> None:
    """Keeps the garbage collector off the imported modules, and off the objects of requests that are about to end."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def _allow_many_connections() -> None:
    """Raises the limit on open files, since a stream takes two descriptors and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _DESCRIPTORS_IF_UNLIMITED if hard < 0 else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))

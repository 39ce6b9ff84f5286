"""Runs the gateway under uvicorn."""

import os
from contextlib import nullcontext
from pathlib import Path

from starlette.types import ASGIApp

from ctxwire.asgi.server import collect_seldom, free_address, run_server
from ctxwire.errors import InvalidConfig
from ctxwire.proxy import create_gateway
from ctxwire.proxy.app import Gateway
from ctxwire.proxy.config import Config
from ctxwire.proxy.config_file import errors_at, load_config
from ctxwire.telemetry.exporters import start_exporting
from ctxwire.telemetry.prometheus import shared_by_workers

# Workers are new processes, which read the config again.
_CONFIG_VARIABLE = "CTXWIRE_GATEWAY_CONFIG"
_STORES_IN_MEMORY = ("sqlite:", "sqlite:///:memory:")


def check(path: Path) -> tuple[Config, ASGIApp]:
    """Returns the file's config and its gateway, which is not started. Raises InvalidConfig if it could not run."""
    config = load_config(path)
    with errors_at(str(path)):
        if config.workers > 1 and config.store and config.store.url.rstrip("/") in _STORES_IN_MEMORY:
            raise InvalidConfig("Several workers cannot share a store in memory. Use Redis, or sqlite:///ctx.db.")
        return config, Gateway(config).app()


def run(path: Path, *, verbose: bool) -> None:
    """Serves the file's gateway until the process is told to stop."""
    config, app = check(path)
    if config.metrics and config.metrics_listen:
        # Workers share this address, and would share it as silently with another gateway's.
        free_address("metrics_listen", config.metrics_listen)
    os.environ[_CONFIG_VARIABLE] = str(path.resolve())
    start_exporting("gateway")
    shares_metrics = config.workers > 1 and config.metrics
    with shared_by_workers() if shares_metrics else nullcontext():
        run_server(
            "gateway",
            app if config.workers == 1 else f"{__name__}:worker_app",
            config.listen,
            verbose=verbose,
            log_prompts=config.log_prompts,
            workers=config.workers,
            ws_max_size=config.body_limit,
            timeout_graceful_shutdown=max(round(config.shutdown_timeout), 1),
        )


def worker_app() -> ASGIApp:
    """Builds the gateway in one of several worker processes."""
    start_exporting("gateway")
    app = create_gateway(os.environ[_CONFIG_VARIABLE])
    collect_seldom()
    return app

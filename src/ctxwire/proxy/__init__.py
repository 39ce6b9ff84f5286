"""The standalone gateway."""

import os
from collections.abc import Mapping
from typing import Any

from starlette.types import ASGIApp

from ctxwire.asgi.gateway import Identify
from ctxwire.conversation.store import Store
from ctxwire.propagation.keyring import Keyring


def create_gateway(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    store: Store | None = None,
    identify: Identify | None = None,
    keyring: Keyring | None = None,
) -> ASGIApp:
    """What `ctxwire gateway` runs, as an ASGI app. `config` is a TOML file's path, or its content as a dict.

    `store` replaces the config's, and is not closed. `identify` is asked about callers whom `[auth]` does not know.
    """
    # Imported here, so that a service which only propagates does not load aiohttp.
    from ctxwire.proxy.app import Gateway
    from ctxwire.proxy.config_file import load_config

    return Gateway(load_config(config), store, identify, keyring).app()

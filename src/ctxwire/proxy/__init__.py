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
    """Returns the gateway that `ctxwire gateway` runs, as an ASGI app. It connects to nothing until it serves.

    `config` is a TOML file's path, or its content as a dict.
    `store` replaces the config's store, and the gateway does not close it.
    `identify` is asked about callers whom `[auth]` does not know. It takes the connection, and returns an Identity
    or None.
    `keyring` signs and verifies context tokens. It defaults to that in CTXWIRE_KEYS, if the config needs one.

    Raises InvalidConfig, which names the setting, if the config cannot be read or is wrong, or if the keys are missing.
    """
    # Imported here, so that a service which only propagates does not load aiohttp.
    from ctxwire.proxy.app import Gateway
    from ctxwire.proxy.config_file import load_config

    return Gateway(load_config(config), store, identify, keyring).app()

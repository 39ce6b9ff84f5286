"""The private names of httpx and httpx2 that `propagate` needs.

Neither library has a public way to reach a client's transports. OpenTelemetry uses these names too.
"""

from collections.abc import Callable
from typing import Any


def has_transports(client: object) -> bool:
    return hasattr(client, "_transport") and hasattr(client, "_mounts")


def wrap_transports(client: Any, wrap: Callable[[Any], object]) -> None:
    """Replaces the client's own transport, and each mounted one such as a proxy's, with what `wrap` returns for it."""
    client._transport = wrap(client._transport)  # noqa: SLF001
    mounts = client._mounts  # noqa: SLF001
    for pattern, transport in mounts.items():
        # None stands for the client's own transport.
        if transport is not None:
            mounts[pattern] = wrap(transport)

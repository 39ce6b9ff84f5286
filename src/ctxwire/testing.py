"""Helpers for the tests of services that use ctxwire."""

import time
from dataclasses import fields
from typing import Any

from ctxwire.conversation.store import Store
from ctxwire.model.identity import Identity
from ctxwire.propagation.keyring import Keyring

__all__ = ["Clock", "signed_headers", "temporary_store"]


class Clock:
    """A store's clock that a test can move. Between moves it runs like the real one."""

    def __init__(self) -> None:
        self._offset = 0.0

    def __call__(self) -> float:
        """Returns the time in seconds since the epoch."""
        return time.time() + self._offset

    def advance(self, seconds: float = 0, *, minutes: float = 0, hours: float = 0) -> None:
        """Moves the clock forward by the sum of `seconds`, `minutes` and `hours`."""
        self._offset += seconds + 60 * minutes + 3600 * hours


def temporary_store(*, clock: Clock | None = None, **options: Any) -> Store:
    """Returns an empty store in memory, which is gone once it is closed or dropped.

    Args:
        clock: A `Clock` with which the test moves the store's time. It defaults to the real one.
        **options: The options of `Store.from_url`.

    Raises:
        InvalidConfig: An option has the wrong form.
    """
    # There is no server to give up on, and a busy machine should not fail a test.
    options.setdefault("timeout", 30)
    return Store.from_url("sqlite://", clock=clock, **options)


def signed_headers(
    keyring: Keyring, conversation_id: str | None = "test-conversation", *, user_id: str = "test-user", **claims: Any
) -> dict[str, str]:
    """Returns the context headers that a gateway would send, for a test's request to a service.

    Args:
        keyring: A keyring that can mint, and whose key the service has.
        conversation_id: With None, the headers are those of a request that names no conversation.
        user_id: The caller.
        **claims: The other options of `Keyring.mint`, such as `tenant_id`, `audience` or `ttl`.

    Raises:
        InvalidConfig: The keyring cannot mint.
        InvalidInput: An id or a claim has the wrong form.
    """
    if conversation_id is not None:
        return keyring.mint(conversation_id, user_id=user_id, **claims).headers
    of_caller = {field.name: claims.pop(field.name) for field in fields(Identity) if field.name in claims}
    return keyring.identities.mint(Identity(user_id, **of_caller), **claims).headers

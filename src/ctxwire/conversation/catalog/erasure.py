"""Erases one conversation, or all that a user has."""

import time

from ctxwire.conversation.log.entries import minted_at
from ctxwire.conversation.log.log import LogStore
from ctxwire.conversation.runtime.profiles import Profiles
from ctxwire.conversation.runtime.tracing import store_span
from ctxwire.model.identity import Address, Identity
from ctxwire.propagation.context import current_credential
from ctxwire.storage.backend import Erasure
from ctxwire.storage.names import address_start, address_text, conversation_name, user_key


async def erase(logs: LogStore, profiles: Profiles, owner: Identity, address: Address | None) -> int:
    """Erases the conversation at `address`, or with None all of the owner's. Returns how many there were."""
    erasure = Erasure(
        user_key=user_key(owner.tenant_id, owner.user_id),
        name=conversation_name(address) if address else None,
        address_start=address_text(address) if address else address_start(owner.tenant_id, owner.user_id),
        # The caller's own token is earlier than this, also if the gateway's clock is ahead.
        at=max(round(time.time() * 1_000_000), minted_at(current_credential()) or 0),
    )
    with store_span("erase"):
        # Before, so that the backend wipes its traces with the rest, and after, in case it was loaded meanwhile.
        await profiles.invalidate(owner)
        erased = await logs.backend.erase(erasure)
        await profiles.invalidate(owner)
    logs.cache.drop(erasure.subject)
    return len(erased)

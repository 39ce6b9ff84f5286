"""Exports all the conversations of a scope."""

from collections.abc import AsyncIterator

from ctxwire.conversation.catalog.exports import export_line
from ctxwire.conversation.tenants import Tenants
from ctxwire.errors import ConversationDamaged
from ctxwire.model.identity import is_within
from ctxwire.storage.backend import Scope
from ctxwire.storage.names import parse_address


async def export_all(tenants: Tenants, scope: Scope, conversation_id: str | None) -> AsyncIterator[str]:
    """Yields a line for each sound conversation, and then raises ConversationDamaged if any was not."""
    found = [each async for each in tenants.scan(scope)]
    damaged = []
    # Oldest first, so that they list in the same order after an import.
    for each in sorted(found, key=lambda each: each.place):
        address = parse_address(each.address)
        if conversation_id and not is_within(address.conversation_id, conversation_id):
            continue
        try:
            line = await export_line(tenants.log_to_look_at(address))
        except ConversationDamaged:
            damaged.append(address.conversation_id)
            continue
        if line:
            yield line

    if conversation_id is None:
        for tenant in tenants.within(scope):
            damaged += ["one whose id is lost too"] * await tenant.logs.backend.count_lost(scope)
    if damaged:
        raise ConversationDamaged(
            f"All else is exported, but the store has lost parts of {len(damaged):,}, such as {damaged[0]}."
        )

"""Finds a conversation's children."""

from ctxwire.conversation.log.log import LogStore
from ctxwire.model.identity import Address, is_within
from ctxwire.storage.backend import Scope
from ctxwire.storage.names import parse_address


async def children_of(logs: LogStore, parent: Address) -> list[Address]:
    """Returns those at any remove. It looks at all of the owner's conversations, since no list names them."""
    found = await logs.backend.changed_since(Scope(parent.tenant_id, parent.user_id), 0)
    children = [parse_address(each.address) for each in found if each.is_child]
    return [
        child
        for child in children
        if child != parent and child.owner == parent.owner and is_within(child.conversation_id, parent.conversation_id)
    ]

"""Records prompts through a store's backend."""

from dataclasses import dataclass

from ctxwire.model.identity import Address
from ctxwire.storage.backend import Backend, Read
from ctxwire.storage.names import conversation_name

NAME = conversation_name(Address("default", "alice", None, None, "c1"))


@dataclass
class Shelf:
    backend: Backend
    incarnation: str = ""

    async def head(self):
        return (await self.backend.read(NAME, Read(renew=False))).head

    async def keep(self, values, most=3):
        await self.backend.add_prompt(NAME, self.incarnation, values, most)

    async def kept(self, ids=None):
        return await self.backend.find_prompts(NAME, ids)


async def shelf_of(store):
    """Of Alice's conversation, in the incarnation that it has now."""
    shelf = Shelf(store._tenants.routed[None].logs.backend)
    shelf.incarnation = (await shelf.head())["incarnation"]
    return shelf

"""The Redis backend: one script call for each operation."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctxwire.model.identity import Address
from ctxwire.storage.backend import Clock, LeaseAction, Page, Read, Receipt, StoredEntry, Write, refusal
from ctxwire.storage.naming import address_text, conversation_key, redis_key
from ctxwire.storage.redis_client import Argument, RedisClient, Script

_WRITE, _READ, _LEASE, _SWAP = map(Script, ("write", "read", "lease", "swap"))
# In the order that prelude.lua names them.
_PARTS = ("head", "log", "writes", "fields", "artifacts", "turn")


class RedisBackend:
    def __init__(self, url: str, ttl: int, clock: Clock | None) -> None:
        self._client = RedisClient(url)
        self._ttl = ttl
        self._clock = clock

    async def write(self, address: Address, write: Write) -> Receipt:
        outcome, version, *write_id = await self._run(
            _WRITE,
            _keys(address),
            *(self._ttl, address_text(address), write.id, write.key, write.digest),
            *(write.turn_id, write.expect_version, write.rewind_to, write.turns, write.tokens),
            *_counted_pairs(write.expect_fields),
            *_counted_pairs(write.fields),
            *_counted_pairs(write.artifacts),
            *_counted(write.entries),
        )
        if outcome != b"ok":
            raise refusal(outcome.decode(), write, version)
        return Receipt(write_id[0].decode(), version)

    async def read(self, address: Address, read: Read) -> Page | None:
        reply = await self._run(
            _READ,
            _keys(address),
            *(self._ttl if read.renew else None, read.after, read.before, read.limit),
            *(int(read.newest), int(read.fields is None)),
            *_counted(read.fields or ()),
            *_counted(read.artifacts),
        )
        if not reply:
            return None
        flat_head, first_version, stamped_entries, fields, artifacts = reply
        head = _as_dict(flat_head)
        entries = []
        for version, stamped in enumerate(stamped_entries, start=first_version):
            stored_at, _, body = stamped.partition(b":")
            entries.append(StoredEntry(version, int(stored_at), body))
        return Page(
            incarnation=head["incarnation"].decode(),
            version=int(head["version"]),
            created_at=int(head["created"]),
            updated_at=int(head["updated"]),
            expires_at=int(head["expires"]),
            turns=int(head["turns"]),
            tokens=int(head["tokens"]),
            rewinds=head["rewinds"].decode(),
            entries=entries,
            fields=_as_dict(fields),
            artifacts=_as_dict(artifacts),
        )

    async def lease(self, address: Address, action: LeaseAction, turn_id: str, duration: int) -> bool:
        return bool(await self._run(_LEASE, _keys(address)[-1:], action, turn_id, duration))

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, duration: int) -> bytes | None:
        return await self._run(_SWAP, [redis_key(key)], expected, value, duration) or None

    async def forget(self, key: str) -> None:
        await self._client.command("DEL", redis_key(key))

    async def close(self) -> None:
        await self._client.close()

    async def _run(self, script: Script, keys: list[str], *arguments: Argument | None) -> Any:
        now = int(self._clock() * 1000) if self._clock else None
        return await self._client.run(script, keys, ["" if given is None else given for given in (now, *arguments)])


def _keys(address: Address) -> list[str]:
    stem = redis_key(conversation_key(address))
    return [f"{stem}:{part}" for part in _PARTS]


def _counted(values: Sequence[Argument]) -> list[Argument]:
    return [len(values), *values]


def _counted_pairs(mapping: Mapping[str, bytes | None]) -> list[Argument | None]:
    return [len(mapping), *(part for pair in mapping.items() for part in pair)]


def _as_dict(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}

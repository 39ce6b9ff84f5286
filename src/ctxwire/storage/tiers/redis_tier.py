"""Redis as the front of an archive."""

from collections.abc import Iterable, Sequence
from typing import Any

from ctxwire.model.limits import WRITE_ID_LENGTH
from ctxwire.storage.backend import Receipt, Timing, Write
from ctxwire.storage.prompts import RecordedPrompt
from ctxwire.storage.records import Head, Tip, commits_in, tip_of
from ctxwire.storage.redis.backend import RedisBackend
from ctxwire.storage.redis.client import RedisClient, Script
from ctxwire.storage.redis.encoding import as_dict, format_record, is_from_redis, parse_head, parse_records
from ctxwire.storage.redis.keys import UNARCHIVED, UNARCHIVED_PROMPTS
from ctxwire.storage.redis.lane import Word
from ctxwire.storage.redis.runner import PromptScript, Ticket
from ctxwire.storage.tiers.marks import Marks
from ctxwire.storage.tiers.transfers import TAIL_BYTES, TAIL_ENTRIES, Backlog, Cargo, PromptBacklog, Tail

_BACKLOG = PromptScript("backlog")
_CONFIRM = PromptScript("confirm")
_DISTRUST = PromptScript("distrust")
_RESTORE = Script("restore")


class RedisTier(RedisBackend):
    def __init__(self, client: RedisClient, timing: Timing) -> None:
        super().__init__(client, timing, tiered=True)
        self.unarchived_entries = Marks(client, UNARCHIVED)
        self.unarchived_prompts = Marks(client, UNARCHIVED_PROMPTS)

    async def write_for_archive(self, name: str, write: Write, ticket: Ticket | None) -> tuple[Receipt, Backlog | None]:
        """Writes, and also returns the write as the archive needs it, unless it is a repeat."""
        receipt = await self.attempt_write(name, write._replace(describes=True), ticket)
        if receipt.placed is None:
            return receipt, None
        since, head = receipt.placed
        assert is_from_redis(head)
        commit = write.as_commit(since.version, head["updated_at"])
        return receipt, Backlog(name, write.address, head, None, since, [commit], dict(write.artifacts))

    async def lag(self) -> tuple[int, int]:
        """Returns how many conversations have unarchived entries, and the milliseconds that the first has waited."""
        return await self.unarchived_entries.lag()

    async def backlog(self, name: str, cargo: Cargo, most_entries: int, most_bytes: int) -> Backlog | None:
        """Returns whole writes and prompts, until a limit is reached. None if there is nothing to archive or check."""
        call = {"name": name, "cargo": cargo, "most_entries": most_entries, "most_bytes": most_bytes}
        reply = await self._scripts.run(_BACKLOG, name, call)
        if not reply:
            return None
        state, expires_at, address, epoch, first, records, artifacts, prompts = reply
        head = parse_head(state, expires_at)
        return Backlog(
            name=name,
            address=address.decode(),
            head=head,
            epoch=epoch.decode() if epoch else None,
            since=Tip(head["archived"], head["archived_id"]),
            commits=list(commits_in(parse_records(first, records))),
            artifacts=as_dict(artifacts),
            prompts=_parse_prompts(prompts) if prompts else None,
        )

    async def confirm(self, backlog: Backlog, archived: Head) -> str:
        """Tells Redis that the archive has a backlog, and that its head is now `archived`.

        It answers "ok", "diverged", or "changed" if Redis no longer holds that backlog.
        """
        call = {
            "name": backlog.name,
            "incarnation": backlog.head["incarnation"],
            "epoch": backlog.epoch,
            "reached": None if backlog.has_only_prompts else backlog.tip,
            "last_prompt": backlog.last_prompt,
            "latest": tip_of(archived),
            "merges": archived["merges"],
            "tail_entries": TAIL_ENTRIES,
            "tail_bytes": TAIL_BYTES,
        }
        [outcome] = await self._scripts.run(_CONFIRM, backlog.name, call)
        return str(outcome.decode())

    async def distrust(self, name: str, seen: Head, *, resend: bool = False, delay: int = 0) -> None:
        """Stops all use of a conversation until it is checked against the archive, which is due after `delay`.

        With `resend`, all its entries in Redis count as unarchived again.
        """
        call = {"name": name, "incarnation": seen["incarnation"], "resend": resend, "delay": delay}
        await self._scripts.run(_DISTRUST, name, call)

    async def in_use(self, names: Sequence[str], now: int) -> dict[str, int]:
        """Returns those that Redis still holds, and until when at least."""
        held = {}
        for name, (_, head) in (await self.peek(names)).items():
            is_unarchived = head["archived"] < head["version"] or head.get("has_unarchived_prompts")
            if is_unarchived or head["expires_at"] > now:
                held[name] = max(head["expires_at"], now + 1)
        return held

    async def restore(self, name: str, tail: Tail, ticket: Ticket) -> None:
        """Puts an archived conversation back, unless someone else came first or the ticket is no longer good."""
        keyed = [(key, f"{at.version}:{at.id[:WRITE_ID_LENGTH]}:{digest}") for key, (at, digest) in tail.keyed.items()]
        # In the order in which restore.lua fills the keys.
        parts: list[list[Word]] = [
            list(map(format_record, tail.records)),
            _flatten(keyed),
            _flatten((at.version, at.id[:WRITE_ID_LENGTH]) for at in tail.recent),
            _flatten((field, format_record(record)) for field, record in tail.fields.items()),
            _flatten(tail.artifacts.items()),
        ]
        # The archive's row has further columns, which Redis has no use for.
        head = {part: value for part, value in tail.head.items() if part in Head.__annotations__ and value is not None}
        head |= {"base": tail.base.version, "base_id": tail.base.id, "base_size": tail.base_size}
        call = {"address": tail.address, "head": head, "counts": list(map(len, parts))}
        call |= await self.redeem(name, ticket)
        await self._scripts.run(_RESTORE, name, call, [word for part in parts for word in part])


def _parse_prompts(reply: list[Any]) -> PromptBacklog:
    most, newest, listed, flat_values = reply
    values = as_dict(flat_values)
    prompts = []
    for _, place, encoded_ids in listed:
        ids = [value_id.decode() for value_id in encoded_ids]
        prompts.append(RecordedPrompt({value_id: values[value_id] for value_id in ids}, place))
    last_serial, _, _ = listed[-1]
    return PromptBacklog(prompts, most, last_serial, newest)


def _flatten(pairs: Iterable[tuple[Word, Word]]) -> list[Word]:
    return [word for pair in pairs for word in pair]

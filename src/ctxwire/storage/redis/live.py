"""Answers under way in Redis. They are not worth waiting for a replica, since the log has each in the end."""

from collections import defaultdict
from collections.abc import Sequence

from ctxwire.storage.live import FOLLOWED_FOR, STOPPED_FOR, Beat, Echo, Glimpse, Pulse
from ctxwire.storage.redis.client import RedisClient, Script, in_batches
from ctxwire.storage.redis.keys import bucket_of, key_in
from ctxwire.storage.redis.lane import Word

_PRELUDES = ["live/prelude"]
_BEAT = Script("live/beat", _PRELUDES)
_END = Script("live/end", ())
_STOP = Script("live/stop", _PRELUDES)
_PULSES = Script("live/pulses", _PRELUDES)
# This bounds one script, during which Redis serves nobody else.
_PULSES_PER_CALL = 200


class RedisLive:
    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def beat(self, name: str, beat: Beat) -> Echo:
        keys = _keys(name, "draft", "chunks", "stop", "followed")
        arguments = beat.draft_id or "", beat.turn_id or "", beat.age, beat.offset, beat.text, beat.life
        is_stopped, is_followed, length, is_new = await self._client.run(_BEAT, bucket_of(name), keys, arguments)
        return Echo(bool(is_stopped), bool(is_followed), length, bool(is_new))

    async def end(self, name: str, draft_id: str) -> None:
        await self._client.run(_END, bucket_of(name), _keys(name, "draft", "chunks"), [draft_id])

    async def stop(self, name: str, own_turn_id: str | None) -> None:
        await self._client.run(_STOP, bucket_of(name), _keys(name, "turn", "stop"), [own_turn_id or "", STOPPED_FOR])

    async def pulses(self, glimpses: Sequence[Glimpse], *, follows: bool) -> list[Pulse]:
        # In a Cluster, one script can reach only one bucket.
        is_one_server = await self._client.is_one_server()
        groups = defaultdict(list)
        for place, glimpse in enumerate(glimpses):
            groups[place // _PULSES_PER_CALL if is_one_server else bucket_of(glimpse.name)].append(glimpse)
        found: dict[Glimpse, Pulse] = {}
        for pulses in await in_batches(self._pulses_of(group, follows) for group in groups.values()):
            found |= pulses
        return [found[glimpse] for glimpse in glimpses]

    async def _pulses_of(self, glimpses: list[Glimpse], follows: bool) -> dict[Glimpse, Pulse]:
        keys = []
        arguments: list[Word] = [FOLLOWED_FOR if follows else 0]
        for name, draft_id, length in glimpses:
            keys += _keys(name, "head", "turn", "draft", "chunks", "followed")
            arguments += [draft_id, length]
        replies = await self._client.run(_PULSES, bucket_of(glimpses[0].name), keys, arguments)
        return {
            glimpse: Pulse(last_id.decode(), turn_id.decode(), draft_id.decode(), text)
            for glimpse, (last_id, turn_id, draft_id, text) in zip(glimpses, replies, strict=True)
        }


def _keys(name: str, *parts: str) -> list[str]:
    start = key_in(bucket_of(name), name)
    return [f"{start}:{part}" for part in parts]

"""Recorded prompts in Redis, where one hash holds those of a conversation."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ctxwire.storage.prompts import PromptValue
from ctxwire.storage.redis.runner import PromptScript, ScriptRunner

_ADD = PromptScript("add_prompt")
_FIND = PromptScript("find_prompts")


class Addition(NamedTuple):
    """What became of a prompt. With "none" Redis lacks the conversation, and with "other" it has its successor."""

    outcome: Literal["ok", "none", "other"]
    place: int


class RedisPrompts:
    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    async def add(self, name: str, incarnation: str, values: Mapping[str, bytes], most: int) -> Addition:
        """Records a prompt, whose record is the first of `values`."""
        call = {"incarnation": incarnation, "ids": list(values), "most": most}
        outcome, place = await self._scripts.run(_ADD, name, call, list(values.values()))
        return Addition(outcome.decode(), place)

    async def find(self, name: str, ids: Sequence[str] | None) -> tuple[list[PromptValue], int]:
        """Returns the values with `ids`, or with None all records. Also returns the `most` of the last prompt, or 0."""
        _, most, *found = await self._scripts.run(_FIND, name, {"all": ids is None, "ids": list(ids or ())})
        return [PromptValue(value_id.decode(), place, value) for value_id, place, value in found], most

"""Finds a prompt that a model takes, after it has refused one. What the client asks now is never changed."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from ctxwire.assembly.prompt import NOTHING_WITHHELD, Prompt, Without
from ctxwire.model.limits import CONVERSATION_ENTRIES
from ctxwire.model.values import from_json

_FIRST_WORD = re.compile(r"\W*(\w+)")
# Each shorter prompt is this share of the one before. The first step covers a tokenizer that counts a little more.
_FIRST_SHARE = 0.75
_SHARE = 0.5
_MOST_SHORTENINGS = 12
# A refusal may be a passing fault, so what was left out for it is offered again after so many seconds.
_OMITTED_FOR = 3600
# What is new since the last prompt that the model took is the likeliest cause, so the last few messages go first.
_LAST_FEW = (1, 4)
# Then each of so many parts goes in turn. More would lose less, but cost more calls when the client is at fault.
_PARTS = 4
_KINDS = ("reasoning", "attachments", "calls")


@dataclass(frozen=True, slots=True)
class Remedy:
    """What a conversation's prompts need for one model to take them."""

    without: Without
    # A smaller window than the configured one.
    window: int | None = None
    # Until when messages and frames are left out, in seconds since the epoch.
    until: int = 0

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        without = Without(**stored.get("without", {}))
        until = stored.get("until", 0)
        if until <= time.time():
            without = replace(without, messages=(), frames=False)
        return cls(without, stored.get("window"), until)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def loses_more_than(self, other: "Remedy") -> bool:
        return len(self.without.messages) > len(other.without.messages) or self.without.frames > other.without.frames

    def before(self, asked_from: int) -> Without:
        """Returns what to keep out of the messages before this version."""
        if self.without is NOTHING_WITHHELD:
            return self.without
        last = asked_from - 1
        kinds: dict[str, Any] = {kind: min(getattr(self.without, kind), last) for kind in _KINDS}
        runs = [(first, min(end, last)) for first, end in self.without.messages if first <= last]
        return replace(self.without, messages=runs, **kinds)

    def names(self, prompt: Prompt) -> list[str]:
        """Returns what the client is told of it."""
        names = [name for name in (*_KINDS, "messages", "frames") if getattr(self.without, name)]
        return [*names, "length"] if self.window and prompt.snapshot.truncated else names


def is_about_an_option(refusal: bytes, options: Mapping[str, Any]) -> bool:
    """OpenAI names the field at fault in `param`, and Anthropic begins its message with it."""
    try:
        error = from_json(refusal)["error"]
        named = _FIRST_WORD.match(error.get("param") or error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    # These two also begin refusals of the history, as in "Model does not support images".
    return named is not None and named[1] in options and named[1] not in ("model", "thinking")


class Search:
    """Offers remedies, each to follow a refusal. `earlier` has the versions of the history that the model was sent."""

    def __init__(self, known: Remedy, earlier: Sequence[int]) -> None:
        self._known = known
        self._plainer = _plainer(known.without, earlier)
        self._shortenings = 0
        # The smallest window whose prompt was too long, and the largest that did not hold the client's question.
        self._too_long = 0
        self._too_small = 0

    def next(self, tried: Remedy, prompt: Prompt | None, *, is_too_long: bool) -> Remedy | None:
        """`prompt` is the one that `tried` gave, or None if that gave none which could be sent."""
        if is_too_long and self._shortenings < _MOST_SHORTENINGS:
            return replace(tried, window=self._shorter(tried.window or 0, prompt))
        without = next(self._plainer, None)
        if without is None:
            return None
        # If no shorter one has helped, length was not the cause.
        window = self._known.window if is_too_long else tried.window
        return Remedy(without, window, int(time.time()) + _OMITTED_FOR)

    def _shorter(self, window: int, prompt: Prompt | None) -> int:
        share = _SHARE if self._shortenings else _FIRST_SHARE
        self._shortenings += 1
        if prompt is None:
            self._too_small = window
            return (self._too_small + self._too_long) // 2
        snapshot = prompt.snapshot
        # The correction is a share of the window, so it shrinks with that.
        per_token = 1 + snapshot.correction / max(snapshot.limit, 1)
        overhead = snapshot.tokens["tools"] + snapshot.tokens["reserve"]
        self._too_long = min(overhead + int(prompt.tokens * per_token), snapshot.budget)
        wanted = overhead + max(int(prompt.tokens * per_token * share), 1)
        return max(wanted, (self._too_small + self._too_long) // 2) if self._too_small else wanted


def _plainer(known: Without, earlier: Sequence[int]) -> Iterator[Without]:
    """Yields ways to keep things out, those that lose the least first."""
    last = earlier[-1] if earlier else 0
    # A kind that is refused a second time is one that this model never takes.
    kinds: dict[str, Any] = {kind: CONVERSATION_ENTRIES if getattr(known, kind) else last for kind in _KINDS}
    for kind, version in kinds.items():
        yield replace(known, **{kind: version})
    yield replace(known, **kinds)

    def omitting(base: Without, versions: Sequence[int]) -> Without:
        return replace(base, messages=[*base.messages, (versions[0], versions[-1])]) if versions else base

    for count in _LAST_FEW:
        yield omitting(known, earlier[-count:] if count < len(earlier) else [])
    yield replace(known, frames=True)
    size = max(-(-len(earlier) // _PARTS), 2)
    for start in range(0, len(earlier), size):
        yield omitting(known, earlier[start : start + size])
    yield omitting(known, [1, last] if last else [])
    yield omitting(replace(known, frames=True), [1, last] if last else [])

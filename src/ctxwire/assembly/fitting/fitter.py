"""Makes a message fit an allowance by compressing its content."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from ctxwire.assembly.fitting.abridgement import abridge
from ctxwire.assembly.timeline.units import Item
from ctxwire.counting import TokenCounter

# A smaller budget would not hold the compressor's note on what it left out.
_LEAST_TEXT_TOKENS = 20


class Shrinking(Protocol):
    """The compressor, and a cache that lasts as long as the conversation's."""

    counter: TokenCounter

    def shrink_item(self, item: Item, query: str, budget: int) -> str: ...

    def least_for_item(self, item: Item) -> int:
        """Returns the smallest budget for which `shrink_item` works."""

    def shrink_text(self, text: str, query: str, budget: int) -> str: ...

    def remembered(self, key: Hashable, work: Callable[[], str]) -> str: ...


@dataclass(frozen=True)
class Fitter:
    """Compresses messages, keeping what bears on `query`."""

    shrinking: Shrinking
    query: str

    @property
    def counter(self) -> TokenCounter:
        return self.shrinking.counter

    def about(self, query: str) -> Self:
        return replace(self, query=query)

    def remembered(self, key: Hashable, work: Callable[[], str]) -> str:
        return self.shrinking.remembered(key, work)

    def shrink_text(self, text: str, budget: int) -> str:
        return self.shrinking.shrink_text(text, self.query, max(budget, _LEAST_TEXT_TOKENS))

    def least(self, item: Item) -> int:
        """Returns the smallest allowance that `fit` can meet."""
        least = self._least_by_content(item)
        abridged = self._abridged(item)
        if abridged is item:
            return least
        return min(least, self._least_by_content(abridged))

    def fit(self, item: Item, allowance: int) -> Item:
        """Compresses the message's content. Only if that cannot be enough does it abridge reasoning and arguments."""
        if item.tokens > allowance and self._least_by_content(item) > allowance:
            item = self._abridged(item)
        if item.tokens <= allowance or item.source is None:
            return item
        # Images and the like cannot be compressed. They stay if that leaves room for the text.
        extras = _attachments(item)
        if allowance - self._cost_beside_text(item, extras) < self.shrinking.least_for_item(item):
            extras = _attachment_note(item)
        text = self.shrinking.shrink_item(item, self.query, allowance - self._cost_beside_text(item, extras))
        body = {**item.body, "content": _content(text, extras)}
        return replace(item, body=body, tokens=self.counter.message(body), compressed=True)

    def _abridged(self, item: Item) -> Item:
        body = abridge(item.body)
        if body == item.body:
            return item
        return replace(item, body=body, tokens=self.counter.message(body), compressed=True)

    def _least_by_content(self, item: Item) -> int:
        if item.source is None:
            return item.tokens
        compressed = self._cost_beside_text(item, _attachment_note(item)) + self.shrinking.least_for_item(item)
        return min(item.tokens, compressed)

    def _cost_beside_text(self, item: Item, extras: list[dict[str, Any]]) -> int:
        empty_text = [{"type": "text", "text": ""}] if extras else []
        return self.counter.message({**item.body, "content": [*empty_text, *extras]})


def _content(text: str, extras: list[dict[str, Any]]) -> object:
    if not extras:
        return text
    return [{"type": "text", "text": text}, *extras] if text else extras


def _attachments(item: Item) -> list[dict[str, Any]]:
    content = item.body.get("content")
    return [part for part in content if part["type"] != "text"] if isinstance(content, list) else []


def _attachment_note(item: Item) -> list[dict[str, Any]]:
    count = len(_attachments(item))
    return [{"type": "text", "text": f"[Attachments omitted: {count}]"}] if count else []

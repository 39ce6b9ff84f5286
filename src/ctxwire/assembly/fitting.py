"""Makes a unit fit an allowance by compressing the content of its messages."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ctxwire.assembly.abridging import abridge
from ctxwire.assembly.units import Item, Unit
from ctxwire.counting import TokenCounter
from ctxwire.errors import BudgetTooSmall
from ctxwire.model.messages import Message, text_of

# (text, budget, the message that it is from) -> the text within the budget. Raises BudgetTooSmall.
Shrink = Callable[[str, int, Message], str]


@dataclass(frozen=True)
class Fitter:
    counter: TokenCounter
    shrink: Shrink

    def least(self, unit: Unit) -> int:
        """The smallest allowance that `fit` can meet."""
        return sum(map(self._least, unit.items))

    def fit(self, unit: Unit, allowance: int) -> Unit:
        """Each message gets its least, and an equal share of the rest. What one does not need, others get."""
        if unit.tokens <= allowance:
            return unit
        items = list(unit.items)
        least = list(map(self._least, items))
        spare = allowance - sum(least)
        by_need = sorted(range(len(items)), key=lambda index: items[index].tokens - least[index])
        for done, index in enumerate(by_need):
            items[index] = self._fit(items[index], least[index] + spare // (len(items) - done))
            spare -= items[index].tokens - least[index]
        return Unit(items)

    def _least(self, item: Item) -> int:
        least, abridged = self._least_by_content(item), self._abridged(item)
        return least if abridged is item else min(least, self._least_by_content(abridged))

    def _abridged(self, item: Item) -> Item:
        body = abridge(item.body)
        if body == item.body:
            return item
        return replace(item, body=body, tokens=self.counter.message(body), compressed=True)

    def _least_by_content(self, item: Item) -> int:
        if item.source is None:
            return item.tokens
        least_text = self._least_text(text_of(item.body), item.source)
        return min(item.tokens, self._cost_beside_text(item, _attachment_note(item)) + least_text)

    def _fit(self, item: Item, allowance: int) -> Item:
        if item.tokens > allowance and self._least_by_content(item) > allowance:
            item = self._abridged(item)
        if item.tokens <= allowance or item.source is None:
            return item
        text = text_of(item.body)
        # Images and the like cannot be compressed. They stay if that leaves room for the text.
        extras = _attachments(item)
        if allowance - self._cost_beside_text(item, extras) < self._least_text(text, item.source):
            extras = _attachment_note(item)
        text = self.shrink(text, allowance - self._cost_beside_text(item, extras), item.source)
        body = {**item.body, "content": _content(text, extras)}
        return Item(body, item.source, self.counter.message(body), compressed=True)

    def _least_text(self, text: str, source: Message) -> int:
        try:
            self.shrink(text, 0, source)
        except BudgetTooSmall as error:
            return error.needed
        return 0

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

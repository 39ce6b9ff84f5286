"""How much each tool result weighs when the results share a budget."""

import math
import re
from collections import Counter
from collections.abc import Mapping

from ctxwire.assembly.budget.query_words import names_in
from ctxwire.assembly.timeline.timeline import History
from ctxwire.assembly.timeline.units import Item
from ctxwire.errors import InvalidConfig
from ctxwire.model.messages import text_of
from ctxwire.model.tools import READ_ARTIFACT
from ctxwire.model.values import check_number

# A tool that acts mostly answers with a receipt. One that looks something up answers with what was asked for.
_ACTS = re.compile(
    r"(?:^|__|[./:])(?:add|book|cancel|create|delete|insert|modify|remove|save|send|set|update|upload|write)(?![a-z])"
)
_ACTION = 0.5
_REFERRED_TO = 4.0
# Older results are found through the index.
_MOST_SEARCHED = 100


def check_weights(weights: object) -> dict[str, float]:
    if not isinstance(weights, Mapping) or not all(isinstance(tool, str) for tool in weights):
        raise InvalidConfig('tool_weights must be like {"search": 2, "ping": 0.1}.')
    for tool, weight in weights.items():
        check_number(f"The weight of {tool}", weight, least=0.001, error=InvalidConfig)
    return dict(weights)


def weight_of_kind(result: Item, tool_weights: Mapping[str, float]) -> float:
    tool = _tool(result)
    # The model has asked for that very text, and would ask again.
    usual = _REFERRED_TO if tool == READ_ARTIFACT else _ACTION if _ACTS.search(tool) else 1
    return tool_weights.get(tool, usual)


class Importance:
    """Weighs the results of each unit, which is named by its place."""

    def __init__(self, history: History, query: str, tool_weights: Mapping[str, float]) -> None:
        self._units, self._notes, self._tool_weights = history.units, history.notes, tool_weights
        places = history.with_results[-_MOST_SEARCHED:]
        results = {(place, at): item for place in places for at, item in enumerate(self._units[place].results)}
        self._calls = Counter((self._notes[place].turn, _tool(item)) for (place, _), item in results.items())
        self._referred = _referred_to(results, query)

    def referred_to(self) -> list[int]:
        """The latest first."""
        return sorted({place for place, _ in self._referred}, reverse=True)

    def weights(self, place: int) -> list[float]:
        turn, weights = self._notes[place].turn, []
        for at, item in enumerate(self._units[place].results):
            # A tool that is called often gets more in all, but less for each call, so polling crowds nothing out.
            weight = weight_of_kind(item, self._tool_weights) / math.sqrt(self._calls[turn, _tool(item)] or 1)
            age = self._notes[-1].turn - turn
            weights.append(weight * _REFERRED_TO if (place, at) in self._referred else weight / (1 + age) ** 2)
        return weights


def _referred_to(results: Mapping[tuple[int, int], Item], query: str) -> set[tuple[int, int]]:
    """Those of which the query names the tool, the artifact, or a value that most of the others lack."""
    holders: dict[str, list[tuple[int, int]]] = {name: [] for name in names_in(query)}
    for at, item in results.items() if holders else ():
        text = text_of(item.body).casefold()
        labels = _tool(item).casefold(), item.source and item.source.artifact_id
        for name, found in holders.items():
            if name in labels or name in text:
                found.append(at)
    return {at for found in holders.values() if len(found) <= max(len(results) // 2, 1) for at in found}


def _tool(item: Item) -> str:
    return str((item.call and item.call.name) or item.body.get("name") or "")

"""The simpler policies."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctxwire.assembly.policies.base import Past
from ctxwire.assembly.timeline.salience import asks
from ctxwire.errors import InvalidConfig
from ctxwire.model.values import check_number


@dataclass(frozen=True, slots=True)
class Window:
    """The newest messages that fit, with no summary and no recall."""

    def rank(self, past: Past, /) -> Iterable[tuple[int, float]]:
        return ()


@dataclass(frozen=True, slots=True)
class KeepRatio:
    """Keeps at most this share of the passages: those with a keyword first, then questions, then the more recent."""

    ratio: float = 0.5
    keywords: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_share("ratio", self.ratio)
        if isinstance(self.keywords, str) or not all(isinstance(word, str) and word for word in self.keywords):
            raise InvalidConfig('keywords must be a list of words, such as ["refund", "deadline"].')

    def rank(self, past: Past, /) -> Iterable[tuple[int, float]]:
        keywords = [word.casefold() for word in self.keywords]

        def value(place: int) -> float:
            text = past[place].text.casefold()
            return 4 * any(word in text for word in keywords) + 2 * asks(text) + (place + 1) / len(past)

        allowed = max(math.ceil(self.ratio * len(past)) - (len(past) - past.window), 0)
        return _best_first((place, value(place)) for place in range(past.window))[:allowed]


@dataclass(frozen=True, slots=True, kw_only=True)
class WeightedScore:
    """Recalls the passages whose weighted sum reaches the threshold. Recency is exp(-decay * turns)."""

    recency: float = 0.4
    relevance: float = 0.3
    entity: float = 0.2
    intent: float = 0.1
    decay: float = 0.05
    threshold: float = 0.1

    def __post_init__(self) -> None:
        for name in ("recency", "relevance", "entity", "intent", "decay", "threshold"):
            check_number(name, getattr(self, name), error=InvalidConfig)

    def rank(self, past: Past, /) -> Iterable[tuple[int, float]]:
        relevance, entities = past.relevance(), set(past.entities)

        def value(place: int) -> float:
            passage = past[place]
            return (
                self.recency * math.exp(-self.decay * passage.turns_ago)
                + self.relevance * relevance.get(place, 0)
                + self.entity * len(entities.intersection(passage.entities)) / (len(entities) or 1)
                + self.intent * (past.intent is not None and passage.intent == past.intent)
            )

        scored = ((place, value(place)) for place in range(len(past)))
        return _best_first(found for found in scored if found[1] >= self.threshold)


def check_share(name: str, share: float) -> None:
    check_number(name, share, error=InvalidConfig)
    if share > 1:
        raise InvalidConfig(f"{name} is a share from 0 to 1, not {share}.")


def _best_first(scored: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
    return sorted(scored, key=lambda found: found[::-1], reverse=True)

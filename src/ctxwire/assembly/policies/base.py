"""What a policy sees of a conversation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from ctxwire.assembly.timeline.timeline import History
from ctxwire.model.messages import Message, text_of
from ctxwire.ranking import terms


@dataclass(frozen=True, slots=True)
class Passage:
    """A message, or an assistant's calls with their results. `message` is its first."""

    message: Message
    text: str
    tokens: int
    turns_ago: int
    # Their values, in lower case.
    entities: tuple[str, ...]
    # Of the user's message in its turn.
    intent: str | None


class Past:
    """The passages before the newest turn, by their places from 0. Those from `window` on are in the prompt already.

    `entities` and `intent` are those of the query, and `room` is how many tokens can be recalled.
    """

    def __init__(
        self,
        history: History,
        *,
        length: int,
        window: int,
        room: int,
        query: str,
        entities: Iterable[str],
        intent: str | None,
        now: datetime,
        similarity: Mapping[int, float],
    ) -> None:
        self.window, self.room, self.query, self.intent, self.now = window, room, query, intent, now
        self.entities = tuple(entities)
        self._history, self._length, self._similarity = history, length, similarity

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: int) -> Passage:
        place = range(self._length)[place]
        unit, notes = self._history.units[place], self._history.notes
        asked = next((at for at in range(place, max(place - 20, -1), -1) if notes[at].intent), place)
        return Passage(
            unit.opening,
            "\n".join(filter(None, (text_of(item.body) for item in unit.items))),
            unit.tokens,
            notes[-1].turn - notes[place].turn,
            notes[place].entities,
            notes[asked].intent if notes[asked].turn == notes[place].turn else None,
        )

    def relevance(self, text: str | None = None) -> dict[int, float]:
        """BM25 against the query, or against `text`, for the passages that share a word with it. The best has 1."""
        scores = self._history.postings.scores(terms(self.query if text is None else text), self._length)
        best = max(scores.values(), default=1)
        return {place: score / best for place, score in scores.items()}


class Policy(Protocol):
    def rank(self, past: Past, /) -> Iterable[tuple[int, float]]:
        """The places of the passages to recall, each with its value, the best first. 0 is for mere filling.

        It is read only until the room is full, and may be called from any thread.
        """

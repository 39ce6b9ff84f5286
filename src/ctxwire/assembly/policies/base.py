"""What a policy sees of a conversation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Protocol

import numpy as np

from ctxwire.assembly.index.postings import keys_of
from ctxwire.assembly.recall.query import RECENT_PASSAGES, Weights, weigh_terms
from ctxwire.assembly.recall.ranking import Ranking, rank
from ctxwire.assembly.recall.search import Search
from ctxwire.assembly.timeline.extractor import entities_in, find_intent, searchable_text
from ctxwire.assembly.timeline.history import History, Labels
from ctxwire.formats.stored import Message
from ctxwire.model.entities import Extractor
from ctxwire.words import terms

# The user's message that gives a passage its intent is looked for among this many units.
_INTENT_REACH = 20


@dataclass(frozen=True, slots=True)
class Passage:
    """What a policy can recall: one message, or an assistant's calls with their results.

    Attributes:
        message: Its first message.
        text: The text of all its messages.
        tokens: What it costs when it is sent whole.
        turns_ago: How many user messages have come after it.
        entities: The values of the entities that it names, in lower case.
        intent: The intent of the user's message in its turn, if one is known.
    """

    message: Message
    text: str
    tokens: int
    turns_ago: int
    entities: tuple[str, ...]
    intent: str | None


class Past:
    """The passages before the newest turn, which a policy ranks. `past[0]` is the oldest, and 0 is its place.

    `past[place]` is a `Passage`, and `len(past)` is their number.

    Attributes:
        window: The place from which on the passages are in the prompt already.
        room: How many tokens can be recalled.
        query: What the prompt is for. By default it is the newest user message.
        entities: The values of the entities that the query names, in lower case.
        intent: The intent of the query, if one is known.
        now: The store's time.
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
        extractor: Extractor,
    ) -> None:
        self.window = window
        self.room = room
        self.query = query
        self.entities = tuple(entities)
        self.intent = intent
        self.now = now
        self._history = history
        self._length = length
        self._extractor = extractor

    def __len__(self) -> int:
        """Returns the number of passages, those in the window included."""
        return self._length

    def __getitem__(self, place: int) -> Passage:
        """Returns the passage at `place`, which counts from the end if negative. Raises IndexError if there is none."""
        # A range treats an index as a list does.
        place = range(self._length)[place]
        history = self._history
        unit = history.units[place]
        texts = [item.message.text for item in unit.items]
        return Passage(
            message=unit.opening,
            text="\n".join(filter(None, texts)),
            tokens=unit.tokens,
            turns_ago=history.turn_of(-1) - history.turn_of(place),
            entities=self._labels(place).entities,
            intent=self._intent_at(place),
        )

    def relevance(self, text: str | None = None) -> dict[int, float]:
        """Scores the passages by BM25.

        Args:
            text: What to match them against. The default is the query.

        Returns:
            A score for the place of each passage that shares a word with the text. The best is 1.
        """
        wanted = dict.fromkeys(keys_of(terms(self.query if text is None else text)), 1.0)
        scores = self._search(wanted).scores
        places = np.flatnonzero(scores)
        return dict(zip(places.tolist(), (scores[places] / scores.max(initial=0)).tolist(), strict=True))

    def _search(self, wanted: Weights, similarity: Mapping[int, float] | None = None) -> Search:
        notes = self._history.notes
        return Search(
            index=self._history.index,
            query=self.query,
            terms=wanted,
            length=self._length,
            window=self.window,
            today=self.now.date(),
            room=self.room,
            speakers=notes.speakers,
            similarity=similarity or {},
            feedback={place: marks["feedback"] for place, marks in notes.marks.items() if _has_feedback(marks)},
        )

    def _intent_at(self, place: int) -> str | None:
        history = self._history
        for earlier in range(place, max(place - _INTENT_REACH, -1), -1):
            if history.turn_of(earlier) != history.turn_of(place):
                break
            intent = self._labels(earlier).intent
            if intent:
                return intent
        return None

    def _labels(self, place: int) -> Labels:
        """Works them out when a policy first asks, since the default one never does."""
        labels = self._history.labels
        if place not in labels:
            entities: tuple[str, ...] = ()
            intent = None
            for item in self._history.units[place].items:
                for message in item.sources:
                    text = searchable_text(message.neutral)
                    entities += entities_in(message, text, self._extractor).folded_values()
                    if message.role == "user" or "intent" in message.shared_metadata:
                        intent = find_intent(text, message.shared_metadata, self._extractor) or intent
            labels[place] = Labels(entities, intent)
        return labels[place]


class IndexedPast(Past):
    """A Past as ctxwire's own policies see it, with the index behind it. It is no part of the public API."""

    # The values of the entities that the query may mean, as in "my contract".
    meant: Sequence[str] = ()
    # How far the meaning of some passages stands out as near to the query's, in standard deviations.
    similarity: Mapping[int, float] | None = None

    @cached_property
    def search(self) -> Search:
        history = self._history
        places = range(self._length)[-RECENT_PASSAGES:]
        recent = [" ".join(item.message.text for item in history.units[place].items) for place in places]
        wanted = weigh_terms(history.index, self.query, entities=self.entities, meant=self.meant, recent=recent)
        return self._search(wanted, self.similarity)

    @cached_property
    def ranking(self) -> Ranking:
        return rank(self.search)


def _has_feedback(marks: Mapping[str, object]) -> bool:
    """A message's metadata may have anything under that name."""
    return isinstance(marks.get("feedback"), int | float)


class Policy(Protocol):
    """Chooses which earlier messages a trimmed prompt recalls. Any object with this `rank` method is one."""

    def rank(self, past: Past, /) -> Iterable[tuple[int, float]]:
        """Ranks the passages of `past`. It may be called from any thread.

        Returns:
            The place and the value of each passage to recall, the best first. A value of 0 marks mere filling.
            It is read only until the room is full. A place that is not in `past` makes `assemble` raise InvalidConfig.
        """

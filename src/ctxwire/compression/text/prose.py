"""Keeps the sentences that bear on the query, with those around them."""

import re
from collections.abc import Iterator
from itertools import accumulate, chain

from ctxwire.compression.hints import Hints, Outline, nearness, repeats, shortlist
from ctxwire.compression.index import Index
from ctxwire.compression.page import Lines, Page, Queue
from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, scale_scores, spread, sum_scores
from ctxwire.compression.text.excerpts import GAP, clip

_BOUNDARY = re.compile(
    r"""[.!?。！？\n](?:
        (?<=[。！？])[”’」』）]*+\s*+
      | (?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<!\.[a-z]\.)["'”’)\]]*+\s++(?![a-z])
      | (?<=\n)(?:[ \t]*+\n\s*+|(?=[ \t]{0,8}(?:[-*•#|]|\d{1,3}[.)]\ )))
    )""",
    re.VERBOSE,
)
_LONGEST = 600
_CLAUSE = re.compile(r"(?s).{1,300}\Z|.{100,300}[\n;；]|.{100,300}[,，]|.{100,300}\s|.{1,300}")
_SENTENCE_END = re.compile(r"[^\W\d][)\"”]?[.!?]\s|\d\. [A-Z][a-z ]|[。！？]")
_NOT_PROSE = re.compile(r"[\d=/\\_:{}\[\]<>|$]")
_STAMPED = re.compile(r"^\W{0,2}(?:\w{3} +\d|\d{2,4}[-/:]\d\d[-/:]\d\d|[A-Z]{4,7}\W)|^\s+(?:at |File \")", re.MULTILINE)
# Test runners and debuggers print source code, and its comments can read like prose.
_REPORT = re.compile(r"\n(?:E {3}|Traceback \(|\tat \w|={5,} \w.{0,80}={5}|--- FAIL|FAILED )")
_OPENING = re.compile(r"^[\W\d]*+(\S+ ?\S{0,3})", re.MULTILINE)
_SETTING = re.compile(r"^[ -]*+['\"$/]?[a-z][\w./{}-]*['\"]?:\s", re.MULTILINE)
_HEADING = re.compile(r"#{1,6} |[^\n]{1,80}(?<![.,;。])\s*\Z|[^\n]{1,80}\n[=~-]{3}")

# A sentence often names its subject by a pronoun, and leaves the query's words to its surroundings.
_FROM_NEIGHBOURS = {-2: 0.25, -1: 0.45, 1: 0.6, 2: 0.4, 3: 0.25}
_FROM_PARAGRAPH = 0.35
_SEEDS = 300


def is_prose(text: str) -> bool:
    middle = len(text) // 2
    sample = text if len(text) < 9000 else text[:3000] + text[middle : middle + 3000] + text[-3000:]
    # A program begins its lines with the same few words.
    openings = _OPENING.findall(sample)
    return (
        (len(openings) < 30 or len(set(openings)) * 3 > len(openings))
        and len(_SETTING.findall(sample)) * 2 <= len(openings)
        and len(_SENTENCE_END.findall(sample)) * 500 > len(sample)
        and len(_NOT_PROSE.findall(sample)) * 8 < len(sample)
        and len(_REPORT.findall(text)) * 10_000 <= len(text)
        and len(_STAMPED.findall(sample)) * 5 <= sample.count("\n")
    )


class Prose:
    def __init__(self, text: str, query: Query, *, also_omitted: str = "") -> None:
        self._query = query
        self._also_omitted = also_omitted
        # Each keeps the white space after it, so that neighbours join as they were.
        self._sentences = _sentences(text)
        ends = [sentence.endswith("\n") for sentence in self._sentences]
        self._paragraph_of = [0, *accumulate(ends)]
        self._scores = self._score(Index(self._sentences).weighted_hits(query))

    def outline(self) -> Outline:
        return Outline({}, [self._sentences[at].strip() for at in shortlist(self._scores, len(self._sentences))])

    def fill(self, page: Page, hints: Hints) -> None:
        listed = shortlist(self._scores, len(self._sentences))
        scores = sum_scores([self._scores, nearness(hints, listed)])
        page.fill([Queue(1, self._offers(page, scores, set(repeats(hints, listed))))], marks_gaps=True)

    def render(self, lines: Lines) -> str:
        parts = [line if (at - 1,) in lines or not at else f"{GAP} {line}" for (at,), line in sorted(lines.items())]
        return "".join(parts).rstrip()

    def omitted(self, lines: Lines) -> str:
        count = len(self._sentences)
        clipped = any(line != self._sentences[at] for (at,), line in lines.items())
        return f"{count - len(lines)} of {count} sentences{' and parts of others' * clipped}{self._also_omitted}"

    def _offers(self, page: Page, scores: dict[int, float], repeated: set[int]) -> Iterator[Lines]:
        count, paragraph_of = len(self._sentences), self._paragraph_of
        openings = (at for at in spread(count) if not at or paragraph_of[at] != paragraph_of[at - 1])
        seen = set()
        for at in chain(best_first(scores), openings, range(count)):
            sentence = self._sentences[at]
            if at not in repeated and (text := sentence.strip()) not in seen:
                seen.add(text)
                yield {(at,): clip(sentence, page.room - 3, self._query, page)}

    def _score(self, terms: list[dict[int, float]]) -> dict[int, float]:
        """Each term counts once for a sentence: fully if it is there, and in part if it is near."""
        own = sum_scores(terms)
        seeds = best_first(own)[:_SEEDS]
        near = {at + step for at in seeds for step in range(-3, 7)}.intersection(range(len(self._sentences)))
        scores = dict(own)
        for hits in terms:
            paragraphs = {self._paragraph_of[at]: weight for at, weight in hits.items()}
            for at in near.difference(hits):
                lent = _FROM_PARAGRAPH * paragraphs.get(self._paragraph_of[at], 0)
                for step, share in _FROM_NEIGHBOURS.items():
                    if at - step in hits:
                        together = self._paragraph_of[at] == self._paragraph_of[at - step]
                        carries = together or (step > 0 and _HEADING.match(self._sentences[at - step]))
                        lent = max(lent, hits[at - step] * share * (1 if carries else 0.6))
                scores[at] = scores.get(at, 0) + lent
        return scale_scores({at: score for at, score in scores.items() if score})


def _sentences(text: str) -> list[str]:
    sentences, start = [], 0
    for end in [*(boundary.end() for boundary in _BOUNDARY.finditer(text)), len(text)]:
        if end - start > _LONGEST:
            sentences += _CLAUSE.findall(text[start:end])
        elif end > start:
            sentences.append(text[start:end])
        start = end
    return sentences

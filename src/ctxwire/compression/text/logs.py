"""Keeps a log's errors, its last lines and what the query asks for. Also for traces, code and other lines."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, product
from typing import TypeVar

from ctxwire.compression.hints import Hints, Outline, nearness, repeats, shortlist
from ctxwire.compression.index import Index
from ctxwire.compression.page import Lines, Page, Queue
from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, scale_scores, spread, sum_scores
from ctxwire.compression.templates import template
from ctxwire.compression.text.excerpts import GAP, clip
from ctxwire.compression.text.quantities import extreme_lines
from ctxwire.compression.text.stacks import Stacks, abridged
from ctxwire.compression.text.structure import Structure
from ctxwire.compression.trouble import COMPLAINT, ROOT_CAUSE, severities

K = TypeVar("K")

_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]{0,40}[A-Za-z]")
_NAMES = re.compile(r"['\"`‘“][^'\"`’”]{0,200}['\"`’”]|[^\s/]{0,60}/\S*|\w*(?:_|::)\S*|\d+|\s")
_SUMMARY = re.compile(r"\d+ (?:tests?|passed|failed|errors?|passing|failing)|tests?(?: run)?: +\d|build (?:fail|succ)")
_SAYS_NOTHING = re.compile(r"\s*(?:\d+ \||Traceback \(.*|[Ss]tack (?:back)?trace:)?[\W_]*").fullmatch
_TRACEBACK = re.compile(r"traceback \(most recent")
_BEFORE_FRAMES = re.compile(r"\n(?=\n\s{1,8}(?:at|from) )")
_LEVEL = re.compile(r"\b(?:CRITICAL|FATAL|SEVERE|ERROR|FAIL(?:ED)?|WARN(?:ING)?)\b")
_MAY_HAVE_LEVEL = re.compile("critical|fatal|severe|error|fail|warn")
_FAILING = re.compile(r"fail\w*|errors?").fullmatch
_LONGEST = 4000
_PIECE = re.compile(r".{1,400}\Z|.{200,400}[\s,;]|.{1,400}")
# Only the best lines get their surroundings looked at.
_SEEDS = 120
_MOST_REPEATS = 8
# The score of a term that is in one line in eight. Commoner ones alone make no line a good match.
_TELLING = 2
_COUNTS = (-2,)


def without_repeats(text: str) -> Iterator[str]:
    """In pieces. Loses nothing but colours, repeated empty lines, and white space at the ends of lines."""
    for number, (line, run) in enumerate(groupby(map(str.rstrip, _TERMINAL_CODE.sub("", text).splitlines()))):
        times = len(list(run))
        yield "\n" * bool(number) + (f"{line} [{times} times]" if times > 1 and line else line)


class Log:
    def __init__(self, text: str, query: Query) -> None:
        self._query = query
        lines = list(filter(None, map(str.rstrip, _TERMINAL_CODE.sub("", text).splitlines())))
        # Very long lines are handled in pieces. For each piece, the line that it is from.
        self._source: Sequence[int] = range(len(lines))
        self._line_count = len(lines)
        if max(map(len, lines), default=0) > _LONGEST:
            split = [_PIECE.findall(line) if len(line) > _LONGEST else [line] for line in lines]
            self._source = [number for number, pieces in enumerate(split) for _ in pieces]
            lines = list(chain.from_iterable(split))
        self._lines = lines
        self._index = Index(lines)
        self._stacks = Stacks(lines)
        self._structure = Structure(lines, self._stacks)
        self._templates = list(map(template, lines))
        self._alike = Counter(self._templates)
        scores = {at: score * self._brevity(at) for at, score in sum_scores(self._index.weighted_hits(query)).items()}
        self._relevance = scale_scores(scores, at_least=_TELLING)
        self._counted: set[bytes] = set()
        self._last_marked: dict[bytes, int] = {}

    def outline(self) -> Outline:
        return Outline({}, [self._lines[at] for at in shortlist(self._relevance, len(self._lines))])

    def fill(self, page: Page, hints: Hints) -> None:
        query, listed = self._query, shortlist(self._relevance, len(self._lines))
        relevance = sum_scores([self._relevance, nearness(hints, listed)]) if hints.similarity else self._relevance
        for at, first in repeats(hints, listed).items():
            self._templates[at] = self._templates[first]
        self._alike = Counter(self._templates)

        severity = self._severities()
        if query.wants_trouble:
            relevance = {
                at: score * (1 if at in severity else self._structure.novelty(at)) for at, score in relevance.items()
            }
        matches = self._folded(relevance, vary=query.wants_trouble)
        errors = self._folded(self._error_scores(severity, matches), vary=True)
        ranked = [
            Queue(
                2 if query.wants_trouble else 4,
                self._offers(page, self._with_context(matches), severity),
                handicap=30 * (max(matches.values(), default=0) < 0.5),
            ),
            Queue(4 if query.wants_trouble else 1.5, self._offers(page, self._with_context(errors), severity)),
        ]
        queues = ranked[::-1] if query.wants_trouble else ranked
        if query.wants_extreme:
            extremes = extreme_lines(self._index.lowered, query, relevance)
            queues.insert(0, Queue(4, self._offers(page, extremes, {})))
        if query.wants_count:
            queues.insert(0, Queue(1, self._counts()))
        last = range(len(self._lines) - 1, max(len(self._lines) - 40, -1), -1)
        summaries = [at for at in last if _SUMMARY.search(self._index.lowered[at][:300])]
        ending = _first_seen([at for at in last[:15] if not self._stacks.is_frame(at)], self._templates, set())
        queues.append(Queue(0.7, self._offers(page, chain(summaries[:2], ending), {}), handicap=15 * (not summaries)))
        queues.append(Queue(0.5, self._offers(page, self._one_of_each(), {}), handicap=40))
        page.fill(queues, marks_gaps=True)

        # What room is left goes to lines that were folded, if they differ at all.
        shown = {self._lines[at] for (at,) in page.lines if at >= 0}
        rest = chain(best_first(severity), best_first(relevance), spread(len(self._lines)))
        page.fill([Queue(1, self._offers(page, _first_seen(rest, self._lines, shown), {}))], marks_gaps=True)

    def render(self, lines: Lines) -> str:
        return "\n".join(
            line if (at - 1,) in lines or at <= 0 else f"{GAP}\n{line}" for (at,), line in sorted(lines.items())
        )

    def omitted(self, lines: Lines) -> str:
        kept = [line.startswith(self._lines[at]) for (at,), line in lines.items() if at >= 0]
        shown = {self._source[at] for (at,) in lines if at >= 0}
        pieces = sum(bisect_right(self._source, line) - bisect_left(self._source, line) for line in shown)
        is_cut = sum(kept) < pieces
        if is_cut and len(shown) == self._line_count:
            return "parts of lines"
        return f"{self._line_count - len(shown)} of {self._line_count} lines{' and parts of others' * is_cut}"

    def _offers(self, page: Page, order: Iterable[int], severity: dict[int, float]) -> Iterator[Lines]:
        usual = min(max(page.room / 6, 60), page.room - 10, 400)
        for rank, at in enumerate(order):
            if (at,) in page.lines:
                continue
            # Clipping could take out the very words that matter, so the best lines are first offered whole.
            limits = [min(0.6 * page.room, 500), usual] if rank < 3 and severity and page.room > 100 else [usual]
            companions = self._companions(at) if severity.get(at, 0) > COMPLAINT else []
            whole = [((line,), self._line(line, page, usual)) for line in companions]
            short = [(place, abridged(text)) for place, text in whole]
            # A small budget is better spent on more lines than on folders' names.
            choices = [whole] * (page.room > 150) + [short[:count] for count in range(len(short), -1, -1)]
            for limit, others in product(limits, choices):
                if (at,) not in page.lines:
                    yield {(at,): self._line(at, page, limit), **dict(others)}
            if (at,) in page.lines:
                self._counted.add(self._templates[at])

    def _companions(self, at: int) -> list[int]:
        """The lines without which an error says little."""
        places = self._stacks.places(at)
        if self._query.wants_own_code:
            places.sort(key=lambda place: place not in self._stacks.own_frames(at)[:1])
        names = [name for place in places[:1] for name in self._stacks.name_of(place)]
        return list(dict.fromkeys([*self._structure.message_after(at), *places[:1], *names, *places]))

    def _severities(self) -> dict[int, float]:
        found = {at: level for at, level in severities(self._index).items() if not self._stacks.is_frame(at)}
        # What a stack trace is printed for is an error, whatever it is called.
        for at in self._index.holding(_BEFORE_FRAMES)[-10 * _SEEDS :]:
            if self._stacks.is_frame(at + 1) and self._stacks.is_frame(at + 2) and not self._lines[at][0].isspace():
                found[at] = max(found.get(at, 0), 0.8)
        for start in self._index.holding(_TRACEBACK)[-_SEEDS:]:
            if self._stacks.is_frame(start + 1) and (end := self._stacks.error_of(start + 1)) is not None:
                found[end] = 0.9
        return found

    def _line(self, at: int, page: Page, tokens: float) -> str:
        line = self._lines[at]
        if len(line) > tokens / 3 and not page.fits(line, tokens):
            line = clip(abridged(line), tokens, self._query, page)
        alike = self._alike[kind := self._templates[at]]
        # Marked twice, they would read as twice as many.
        is_counted = kind in self._counted or (self._last_marked.get(kind, -1),) in page.lines
        if alike < 3 or is_counted or self._lines[at][0].isspace():
            return line
        self._last_marked[kind] = at
        return f"{line} [1 of {alike} alike]"

    def _error_scores(self, severity: dict[int, float], matches: dict[int, float]) -> dict[int, float]:
        """An error counts for more where it follows a match, as under the name of a test."""
        lent: dict[int, float] = {}
        for seed in best_first(matches)[:_SEEDS]:
            # In a list of failures, the next line is another failure and not the reason for this one.
            is_heading = self._structure.is_heading(seed) or self._stacks.is_frame(seed + 2)
            share, fading = (1.3, 0.999) if is_heading else (0.6, 0.98) if seed in severity else (1, 0.99)
            for step, at in enumerate(self._structure.section_after(seed)):
                if at in severity:
                    lent[at] = max(lent.get(at, 0), matches[seed] * share * fading**step)
                    share *= 0.9 if severity[at] > COMPLAINT else 1
            if (heading := self._structure.heading_over(seed)) is not None and seed not in severity:
                lent[heading] = max(lent.get(heading, 0), matches[seed] * 0.97 ** (seed - heading))
        scores = {}
        for at, level in severity.items():
            near = max(lent.get(at, 0), self._relevance.get(at, 0)) + 0.3 * self._relevance.get(at, 0)
            # Of a chain of causes the last is the root, and a run that fails says why near its end.
            lateness = 1 + (0.3 if level == ROOT_CAUSE else 0.15) * at / len(self._lines)
            # An error reported in a library is seldom that library's fault.
            blame = 0.75 if self._stacks.is_library(at) else 1
            scores[at] = level * (1 + 1.5 * near**2) * lateness * blame * self._substance(at) * self._brevity(at)
        # A chain whose root has nothing of the query is still the chain that was asked about.
        for at in [at for at, level in severity.items() if level == ROOT_CAUSE]:
            above = (line for line in range(at - 1, max(at - 300, -1), -1) if not self._stacks.is_frame(line))
            if (effect := next(above, None)) is not None and severity.get(effect, 0) > COMPLAINT:
                scores[at] = max(scores[at], scores[effect] * 1.02)
        return scores

    def _folded(self, scores: dict[int, float], *, vary: bool = False) -> dict[int, float]:
        """Each further line of a template counts for less. With `vary`, so do those that differ only in names."""
        folded, templates, kinds = {}, Counter[bytes](), Counter[str]()
        for at in _first_seen(best_first(scores), self._lines, set()):
            if (repeat := templates[self._templates[at]]) > _MOST_REPEATS:
                continue
            templates[self._templates[at]] += 1
            folded[at] = scores[at] * 0.6 ** min(repeat, 1) * 0.85**repeat
            if vary and not repeat and len(folded) < 10 * _SEEDS:
                kinds[kind := _NAMES.sub("", self._lines[at][-200:])] += 1
                folded[at] /= kinds[kind] ** 0.7
        return folded

    def _with_context(self, scores: dict[int, float]) -> Iterator[int]:
        widened, structure = dict(scores), self._structure
        for rank, seed in enumerate(best_first(scores)[:_SEEDS]):
            for at, share in chain(structure.neighbours(seed), structure.relatives(seed) if rank < _SEEDS / 6 else ()):
                share *= self._brevity(at) * self._substance(at) * (1 + self._relevance.get(at, 0))
                widened[at] = max(widened.get(at, 0), scores[seed] * min(share, 0.95))
        yield from (at for at in best_first(widened) if not _SAYS_NOTHING(self._lines[at][:200]))

    def _one_of_each(self) -> Iterator[int]:
        """The first line, the commonest kinds of line, then the rarest."""
        first = dict(zip(reversed(self._templates), range(len(self._lines) - 1, -1, -1), strict=True))
        by_frequency = [first[kind] for kind, _ in self._alike.most_common()]
        rare = by_frequency[5:]
        order = chain(range(len(self._lines))[:1], by_frequency[:5], (rare[-1 - at] for at in spread(len(rare))))
        yield from (at for at in order if self._templates[at] not in self._counted)

    def _counts(self) -> Iterator[Lines]:
        words = [term for term in self._query.terms if term.weight >= 0.5][:12]
        levels = self._levels() if self._query.wants_trouble else {}
        if not levels:
            words += [term for term in self._query.terms if term not in words and _FAILING(term.text)]
        holders = {
            term.text: found
            for term in words
            if (found := {self._source[at] for at, full in self._index.hits(term, self._query).items() if full == 1})
        }
        counts = [f"{text}={len(found)}" for text, found in holders.items()]
        if len(holders) > 1:
            counts.append(f"all of these={len(set.intersection(*holders.values()))}")
        phrases = sorted((span for span in self._query.spans if span.count(" ") > 1), key=len, reverse=True)[:40]
        for phrase in phrases:
            if lines := self._index.holding(re.compile(re.escape(phrase) + r"(?!(?<=\d)\.?\d)")):
                counts.append(f"{phrase}={len({self._source[at] for at in lines})}")
                break
        counts += [f"{level}={count}" for level, count in levels.items()]
        if counts:
            yield {_COUNTS: f"computed: lines with {', '.join(counts)}"}

    def _levels(self) -> Counter[str]:
        """Only in capitals, since a routine line may well say "errors=0"."""
        found = (
            (self._source[at], word)
            for at in self._index.holding(_MAY_HAVE_LEVEL)
            for word in _LEVEL.findall(self._lines[at])
        )
        return Counter(word for _, word in dict.fromkeys(found))

    def _substance(self, at: int) -> float:
        """A message says more than a status does."""
        return min(0.7 + 0.05 * len(self._lines[at][:200].split()), 1)

    def _brevity(self, at: int) -> float:
        return 1 / (1 + len(self._lines[at]) / 1500)


def _first_seen(order: Iterable[int], keys: list[K], seen: set[K]) -> Iterator[int]:
    for at in order:
        if keys[at] not in seen:
            seen.add(keys[at])
            yield at

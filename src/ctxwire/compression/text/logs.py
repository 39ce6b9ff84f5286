"""Keeps a log's errors, its last lines and what the query asks for. Traces are read as logs too."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, islice, product

from ctxwire.compression.hints import Hints, Outline, nearness, repeats, shortlist
from ctxwire.compression.notices import notices_among
from ctxwire.compression.page import Lines, Page, Queue
from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, spread, sum_scores
from ctxwire.compression.text.excerpts import GAP, MOST_TOKENS_PER_CHARACTER, clip
from ctxwire.compression.text.line_counts import count_lines
from ctxwire.compression.text.line_scores import LineScorer
from ctxwire.compression.text.log_lines import LogLines, first_of_each
from ctxwire.compression.text.quantities import extreme_lines
from ctxwire.compression.text.stacks import abridged
from ctxwire.compression.trouble import COMPLAINT

_SUMMARY = re.compile(r"\d+ (?:tests?|passed|failed|errors?|passing|failing)|tests?(?: run)?: +\d|build (?:fail|succ)")
# The line of counts stands above the log's own lines, whose places start at 0.
_PLACE_OF_COUNTS = (-2,)

# The queues share the room by these weights. What the query asks for gets the most.
_MATCHES_WEIGHT = 4
_ERRORS_WEIGHT = 1.5
_MATCHES_WEIGHT_IN_TROUBLE = 2
_ERRORS_WEIGHT_IN_TROUBLE = 4
_EXTREMES_WEIGHT = 4
_RARITIES_WEIGHT = 1.5
_COUNTS_WEIGHT = 1
_ENDING_WEIGHT = 0.7
_SAMPLE_WEIGHT = 0.5
# These handicaps, in tokens, keep a small budget from going to what is least likely to help.
_WEAK_MATCHES_HANDICAP = 30
_NO_SUMMARY_HANDICAP = 15
_SAMPLE_HANDICAP = 40
# Matches are weak if none scores this much.
_GOOD_MATCH = 0.5

# A run says how it went in its last lines. A summary such as "3 failed" may stand a little further up.
_ENDING_LINES = 15
_SUMMARY_LINES = 39
_SUMMARY_WIDTH = 300
_MOST_SUMMARIES = 2
# The sample begins with so many of the commonest kinds of line, which show what the log is mostly about.
_COMMONEST_KINDS = 5
_MOST_RARITIES = 8

# A line is clipped so that several fit, within these bounds in tokens. The margin is for the marks around it.
_LINES_PER_PAGE = 6
_LEAST_LINE_TOKENS = 60
_MOST_LINE_TOKENS = 400
_MARGIN = 10
# Clipping could take out the very words that matter, so on a roomy page the best few lines are first offered longer.
_BEST_LINES = 3
_BEST_LINE_SHARE = 0.6
_MOST_BEST_LINE_TOKENS = 500
_ROOM_FOR_BEST_LINES = 100
# Up to this much room is better spent on more lines than on folders' names.
_ROOM_FOR_FULL_PATHS = 150


class Log:
    """This is the `Digest` of a log, and of any other text that is best read line by line."""

    def __init__(self, text: str, query: Query) -> None:
        self._query = query
        self._log = LogLines(text)
        self._scorer = LineScorer(self._log, query)
        # The templates that have a line on the page, and for each kind of line the one last offered with its count.
        self._shown_templates: set[bytes] = set()
        self._last_marked: dict[Hashable, int] = {}

    def outline(self) -> Outline:
        """Returns the lines that a model should see."""
        texts = self._log.texts
        return Outline({}, [texts[at] for at in shortlist(self._scorer.relevance, len(texts))])

    def fill(self, page: Page, hints: Hints) -> None:
        """Shares the page among computed answers, matches, errors, rare lines, the log's ending and a sample."""
        texts = self._log.texts
        listed = shortlist(self._scorer.relevance, len(texts))
        self._log.merge_templates(repeats(hints, listed))
        severity = self._scorer.severities()
        relevance = self._scorer.relevance
        if hints.similarity:
            relevance = sum_scores([relevance, nearness(hints, listed)])
        if self._query.wants_trouble:
            # A routine line that happens to match says nothing of what went wrong.
            novelty = self._log.structure.novelty
            relevance = {at: score if at in severity else score * novelty(at) for at, score in relevance.items()}

        queues = [Queue(1, self._offers(page, notices_among(texts), {}))]
        if self._query.wants_count:
            queues.append(Queue(_COUNTS_WEIGHT, self._count_offers()))
        if self._query.wants_extreme:
            extremes = extreme_lines(self._log.index.lowered, self._query, relevance)
            queues.append(Queue(_EXTREMES_WEIGHT, self._offers(page, extremes, {})))
        queues += self._match_and_error_queues(page, relevance, severity)
        rarities = first_of_each(best_first(self._log.likeness.rarity), self._log.templates, set())
        queues.append(Queue(_RARITIES_WEIGHT, self._offers(page, islice(rarities, _MOST_RARITIES), {})))
        queues.append(self._ending_queue(page))
        queues.append(Queue(_SAMPLE_WEIGHT, self._offers(page, self._sample(), {}), _SAMPLE_HANDICAP))
        page.fill(queues, gap_tokens=1)

        # What room is left goes to the repeats that were passed over, if they differ at all.
        shown = {texts[at] for (at,) in page.lines if at >= 0}
        rest = chain(best_first(severity), best_first(relevance), spread(len(texts)))
        page.fill([Queue(1, self._offers(page, first_of_each(rest, texts, shown), {}))], gap_tokens=1)

    def render(self, lines: Lines) -> str:
        """Joins the lines in their own order, with a mark wherever some are missing."""
        parts = []
        for (at,), line in sorted(lines.items()):
            follows_on = at <= 0 or (at - 1,) in lines
            parts.append(line if follows_on else f"{GAP}\n{line}")
        return "\n".join(parts)

    def omitted(self, lines: Lines) -> str:
        """Says how many lines are left out, and whether any that are shown are clipped."""
        source = self._log.source
        count = self._log.count
        shown = {source[at] for (at,) in lines if at >= 0}
        pieces = sum(bisect_right(source, line) - bisect_left(source, line) for line in shown)
        whole_pieces = sum(line.startswith(self._log.texts[at]) for (at,), line in lines.items() if at >= 0)
        missing = f"{count - len(shown)} of {count} lines"
        if whole_pieces == pieces:
            return missing
        return "parts of lines" if len(shown) == count else f"{missing} and parts of others"

    def _match_and_error_queues(
        self, page: Page, relevance: dict[int, float], severity: dict[int, float]
    ) -> list[Queue]:
        """Returns the two main queues. Errors lead if the query asks what went wrong, and matches otherwise."""
        scorer = self._scorer
        matches = scorer.discount_repeats(relevance, ignore_names=self._query.wants_trouble)
        errors = scorer.discount_repeats(scorer.score_errors(severity, matches), ignore_names=True)
        match_offers = self._offers(page, scorer.rank_with_context(matches), severity)
        error_offers = self._offers(page, scorer.rank_with_context(errors), severity)
        handicap = _WEAK_MATCHES_HANDICAP if max(matches.values(), default=0) < _GOOD_MATCH else 0
        if self._query.wants_trouble:
            return [
                Queue(_ERRORS_WEIGHT_IN_TROUBLE, error_offers),
                Queue(_MATCHES_WEIGHT_IN_TROUBLE, match_offers, handicap),
            ]
        return [Queue(_MATCHES_WEIGHT, match_offers, handicap), Queue(_ERRORS_WEIGHT, error_offers)]

    def _ending_queue(self, page: Page) -> Queue:
        """Returns a queue of the run's summary, and then of its lines from the last upwards."""
        log = self._log
        upwards = range(len(log.texts) - 1, -1, -1)
        summaries = [at for at in upwards[:_SUMMARY_LINES] if _SUMMARY.search(log.index.lowered[at][:_SUMMARY_WIDTH])]
        ending = [at for at in upwards[:_ENDING_LINES] if not log.stacks.is_frame(at)]
        order = chain(summaries[:_MOST_SUMMARIES], first_of_each(ending, log.templates, set()))
        return Queue(_ENDING_WEIGHT, self._offers(page, order, {}), 0 if summaries else _NO_SUMMARY_HANDICAP)

    def _sample(self) -> Iterator[int]:
        """Yields the first line, then one of each of the commonest kinds, then a spread from the rarest kind on."""
        templates = self._log.templates
        numbers = range(len(templates))
        # Going backwards, each template is left with its first line.
        first_line = dict(zip(reversed(templates), reversed(numbers), strict=True))
        by_frequency = [first_line[kind] for kind, _ in self._log.template_counts.most_common()]
        rare = by_frequency[_COMMONEST_KINDS:]
        rarest_first = (rare[-1 - at] for at in spread(len(rare)))
        for at in chain(numbers[:1], by_frequency[:_COMMONEST_KINDS], rarest_first):
            if templates[at] not in self._shown_templates:
                yield at

    def _count_offers(self) -> Iterator[Lines]:
        log = self._log
        counts = count_lines(log.texts, log.index, log.source, self._query)
        if counts:
            yield {_PLACE_OF_COUNTS: counts}

    def _offers(self, page: Page, order: Iterable[int], severity: dict[int, float]) -> Iterator[Lines]:
        """Offers each line in ever cheaper forms until one is taken. An error comes with the lines that it needs."""
        fair_share = max(page.room / _LINES_PER_PAGE, _LEAST_LINE_TOKENS)
        usual_limit = min(fair_share, page.room - _MARGIN, _MOST_LINE_TOKENS)
        best_limit = min(_BEST_LINE_SHARE * page.room, _MOST_BEST_LINE_TOKENS)
        for rank, at in enumerate(order):
            if (at,) in page.lines:
                continue
            is_best = rank < _BEST_LINES and severity and page.room > _ROOM_FOR_BEST_LINES
            limits = [best_limit, usual_limit] if is_best else [usual_limit]

            companions = self._companions(at) if severity.get(at, 0) > COMPLAINT else []
            whole = [((line,), self._write_line(line, page, usual_limit)) for line in companions]
            short = [(place, abridged(text)) for place, text in whole]
            # The companions are offered whole, then abridged, then ever fewer of them.
            choices = [short[:count] for count in range(len(short), -1, -1)]
            if page.room > _ROOM_FOR_FULL_PATHS:
                choices.insert(0, whole)

            for limit, others in product(limits, choices):
                if (at,) not in page.lines:
                    yield {(at,): self._write_line(at, page, limit), **dict(others)}
            if (at,) in page.lines:
                self._shown_templates.add(self._log.templates[at])

    def _companions(self, at: int) -> list[int]:
        """Returns the lines without which an error says little, the most needed first."""
        stacks = self._log.stacks
        places = stacks.places(at)
        if self._query.wants_own_code:
            places.sort(key=lambda place: place not in stacks.own_frames(at)[:1])
        companions = self._log.structure.message_after(at)
        if places:
            companions += [places[0], *stacks.function_line(places[0]), *places[1:]]
        return list(dict.fromkeys(companions))

    def _write_line(self, at: int, page: Page, tokens: float) -> str:
        """Returns the line within that many tokens. The first of its kind says how many are like it."""
        original = self._log.texts[at]
        line = original
        if len(line) > tokens / MOST_TOKENS_PER_CHARACTER and not page.fits(line, tokens):
            line = clip(abridged(line), tokens, self._query, page)
        kind = self._log.likeness.kinds[at]
        # Marked twice, they would read as twice as many.
        is_counted = (self._last_marked.get(kind, -1),) in page.lines
        if is_counted or original[0].isspace():
            return line
        self._last_marked[kind] = at
        return line + self._log.likeness.mark(at)

"""Scores the lines of a log: by how well they match the query, and by how likely they are to explain a failure."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from ctxwire.compression.query import Query
from ctxwire.compression.scores import best_first, scale_scores, sum_scores
from ctxwire.compression.text.log_lines import LogLines, first_of_each
from ctxwire.compression.text.stacks import DEEPEST_TRACE
from ctxwire.compression.trouble import COMPLAINT, ROOT_CAUSE, severities

_NAMES = re.compile(r"['\"`‘“][^'\"`’”]{0,200}['\"`’”]|[^\s/]{0,60}/\S*|\w*(?:_|::)\S*|\d+|\s")
_SAYS_NOTHING = re.compile(r"\s*(?:\d+ \||Traceback \(.*|[Ss]tack (?:back)?trace:)?[\W_]*").fullmatch
_TRACEBACK = re.compile(r"traceback \(most recent")
_BEFORE_FRAMES = re.compile(r"\n(?=\n\s{1,8}(?:at|from) )")

# Only the best lines get their neighbours looked at, and only the very best their relatives. That bounds the time.
_MOST_SEEDS = 120
_MOST_SEEDS_WITH_RELATIVES = 20
_MOST_TRACES = 1200
_MOST_COMPARED_BY_NAMES = 1200
# So many characters show what a line is like.
_GLANCE = 200

# This is the score of a term that is in one line in eight. Commoner ones alone make no line a good match.
_TELLING_SCORE = 2
# A line of this many characters scores half as much as a short one, since it costs more.
_HALVING_LENGTH = 1500
# A message says more than a status does. A line of six words or more has its full score.
_BARE_SUBSTANCE = 0.7
_SUBSTANCE_PER_WORD = 0.05
# A line that explains another never outranks it.
_MOST_CONTEXT_SHARE = 0.95

# What a stack trace is printed for is an error, whatever it is called. These are its severities.
_ABOVE_FRAMES = 0.8
_END_OF_TRACEBACK = 0.9

# A match lends a share of its score to the errors under it, and the share fades with each line between them.
# Under a heading, such as the name of a test, the error is the very thing that was asked for.
_FROM_HEADING = 1.3
_FROM_HEADING_FADING = 0.999
_FROM_PLAIN_LINE = 1
_FROM_PLAIN_LINE_FADING = 0.99
# In a list of failures, the next line is another failure and not the reason for this one.
_FROM_ERROR = 0.6
_FROM_ERROR_FADING = 0.98
# Later errors often only follow from the first.
_FURTHER_ERROR_FADING = 0.9
_TO_HEADING_FADING = 0.97

# An error's severity is raised by its nearness to the query, the more so if it matches by itself.
_NEARNESS_BONUS = 1.5
_OWN_MATCH_BONUS = 0.3
# A run that fails says why near its end, and of a chain of causes the last is the root.
_LATENESS_BONUS = 0.15
_LATE_CAUSE_BONUS = 0.3
# An error reported in a library is seldom that library's fault.
_LIBRARY_FACTOR = 0.75
# A cause ranks just above its effect.
_CAUSE_OVER_EFFECT = 1.02

# A repeat says little that is new: any repeat is marked down once, and again for each line like it before.
_REPEAT_FACTOR = 0.6
_REPEAT_FADING = 0.85
_MOST_REPEATS = 8
# The nth line that differs from others only in its names is divided by n to this power.
_SAME_WORDING_POWER = 0.7


class LineScorer:
    """A line scorer scores one log for one query. Scores are by line, and leave out the lines that have none."""

    def __init__(self, log: LogLines, query: Query) -> None:
        self._log = log
        hits = sum_scores(log.index.weighted_hits(query))
        scores = {at: score * self._brevity(at) for at, score in hits.items()}
        # How well each line matches the query's words, from 0 to 1.
        self.relevance = scale_scores(scores, at_least=_TELLING_SCORE)

    def severities(self) -> dict[int, float]:
        """Returns how bad each line sounds. The frames of a trace are left out, and the error above them is not."""
        index = self._log.index
        stacks = self._log.stacks
        levels = {at: level for at, level in severities(index).items() if not stacks.is_frame(at)}
        for at in index.holding(_BEFORE_FRAMES)[-_MOST_TRACES:]:
            if stacks.is_frame(at + 1) and stacks.is_frame(at + 2) and not self._log.texts[at][0].isspace():
                levels[at] = max(levels.get(at, 0), _ABOVE_FRAMES)
        for start in index.holding(_TRACEBACK)[-_MOST_SEEDS:]:
            end = stacks.error_of(start + 1) if stacks.is_frame(start + 1) else None
            if end is not None:
                levels[end] = _END_OF_TRACEBACK
        return levels

    def score_errors(self, severity: dict[int, float], matches: dict[int, float]) -> dict[int, float]:
        """Returns how likely each error is to be the one that the query is about."""
        stacks = self._log.stacks
        lent = self._lent_by_matches(severity, matches)
        scores = {}
        for at, level in severity.items():
            own_match = self.relevance.get(at, 0)
            nearness = max(lent.get(at, 0), own_match) + _OWN_MATCH_BONUS * own_match
            bonus = _LATE_CAUSE_BONUS if level == ROOT_CAUSE else _LATENESS_BONUS
            lateness = 1 + bonus * at / len(self._log.texts)
            blame = _LIBRARY_FACTOR if stacks.is_library(at) else 1
            urgency = level * (1 + _NEARNESS_BONUS * nearness**2)
            scores[at] = urgency * lateness * blame * self._substance(at) * self._brevity(at)

        # A chain whose root has nothing of the query is still the chain that was asked about.
        causes = [at for at, level in severity.items() if level == ROOT_CAUSE]
        for cause in causes:
            above = range(cause - 1, max(cause - DEEPEST_TRACE, -1), -1)
            effect = next((line for line in above if not stacks.is_frame(line)), None)
            if effect is not None and severity.get(effect, 0) > COMPLAINT:
                scores[cause] = max(scores[cause], scores[effect] * _CAUSE_OVER_EFFECT)
        return scores

    def discount_repeats(self, scores: dict[int, float], *, ignore_names: bool) -> dict[int, float]:
        """Marks down each further line of a template, and drops exact copies.

        With `ignore_names`, lines that differ only in their names and paths are marked down too.
        """
        texts = self._log.texts
        templates = self._log.templates
        discounted = {}
        seen_templates = Counter[bytes]()
        seen_wordings = Counter[str]()
        for at in first_of_each(best_first(scores), texts, set()):
            earlier = seen_templates[templates[at]]
            if earlier > _MOST_REPEATS:
                continue
            seen_templates[templates[at]] += 1
            if earlier:
                discounted[at] = scores[at] * _REPEAT_FACTOR * _REPEAT_FADING**earlier
                continue
            discounted[at] = scores[at]
            if ignore_names and len(discounted) < _MOST_COMPARED_BY_NAMES:
                wording = _NAMES.sub("", texts[at][-_GLANCE:])
                seen_wordings[wording] += 1
                discounted[at] /= seen_wordings[wording] ** _SAME_WORDING_POWER
        return discounted

    def rank_with_context(self, scores: dict[int, float]) -> Iterator[int]:
        """Yields the scored lines and those that explain them, the best first."""
        structure = self._log.structure
        widened = dict(scores)
        for rank, seed in enumerate(best_first(scores)[:_MOST_SEEDS]):
            relatives = structure.relatives(seed) if rank < _MOST_SEEDS_WITH_RELATIVES else ()
            for at, share in chain(structure.neighbours(seed), relatives):
                share *= self._brevity(at) * self._substance(at) * (1 + self.relevance.get(at, 0))
                widened[at] = max(widened.get(at, 0), scores[seed] * min(share, _MOST_CONTEXT_SHARE))
        for at in best_first(widened):
            if not _SAYS_NOTHING(self._log.texts[at][:_GLANCE]):
                yield at

    def _lent_by_matches(self, severity: dict[int, float], matches: dict[int, float]) -> dict[int, float]:
        """Returns the score that errors borrow from the matches above them, and headings from the matches below."""
        structure = self._log.structure
        lent: dict[int, float] = {}
        for seed in best_first(matches)[:_MOST_SEEDS]:
            if structure.is_heading(seed) or self._log.stacks.is_frame(seed + 2):
                share = _FROM_HEADING
                fading = _FROM_HEADING_FADING
            elif seed in severity:
                share = _FROM_ERROR
                fading = _FROM_ERROR_FADING
            else:
                share = _FROM_PLAIN_LINE
                fading = _FROM_PLAIN_LINE_FADING
            for step, at in enumerate(structure.section_after(seed)):
                if at in severity:
                    lent[at] = max(lent.get(at, 0), matches[seed] * share * fading**step)
                    if severity[at] > COMPLAINT:
                        share *= _FURTHER_ERROR_FADING
            heading = structure.heading_over(seed)
            if heading is not None and seed not in severity:
                lent[heading] = max(lent.get(heading, 0), matches[seed] * _TO_HEADING_FADING ** (seed - heading))
        return lent

    def _substance(self, at: int) -> float:
        words = len(self._log.texts[at][:_GLANCE].split())
        return min(_BARE_SUBSTANCE + _SUBSTANCE_PER_WORD * words, 1)

    def _brevity(self, at: int) -> float:
        return 1 / (1 + len(self._log.texts[at]) / _HALVING_LENGTH)

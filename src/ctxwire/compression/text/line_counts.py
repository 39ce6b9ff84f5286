"""Counts the lines of a log, for a query that asks how many."""

import re
from collections import Counter

from ctxwire.compression.index import WHOLE_WORD
from ctxwire.compression.query import Query
from ctxwire.compression.terms import TOPICAL_WEIGHT, Term
from ctxwire.compression.text.log_lines import LogLines

_LEVEL = re.compile(r"\b(?:CRITICAL|FATAL|SEVERE|ERROR|FAIL(?:ED)?|WARN(?:ING)?)\b")
_MAY_HAVE_LEVEL = re.compile("critical|fatal|severe|error|fail|warn")
_FAILING = re.compile(r"fail\w*|errors?").fullmatch

# Each word and each phrase takes one pass over the log.
_MOST_WORDS = 12
_MOST_PHRASES = 40


def count_lines(log: LogLines, query: Query) -> list[str]:
    """Returns counts such as "timeout=12": of the lines with each word, with all, with a phrase and with each level."""
    terms = [term for term in query.terms if term.weight >= TOPICAL_WEIGHT][:_MOST_WORDS]
    levels = _count_levels(log) if query.wants_trouble else {}
    if not levels:
        terms += [term for term in query.terms if term not in terms and _FAILING(term.text)]

    lines_by_word = {}
    for term in terms:
        lines = _lines_with_term(log, term, query)
        if lines:
            lines_by_word[term.text] = lines
    counts = [f"{word}={len(lines)}" for word, lines in lines_by_word.items()]
    if len(lines_by_word) > 1:
        counts.append(f"all of these={len(set.intersection(*lines_by_word.values()))}")
    counts += _count_longest_phrase(log, query)
    counts += [f"{level}={count}" for level, count in levels.items()]
    return counts


def _lines_with_term(log: LogLines, term: Term, query: Query) -> set[int]:
    return {log.source[at] for at, strength in log.index.hits(term, query).items() if strength == WHOLE_WORD}


def _count_longest_phrase(log: LogLines, query: Query) -> list[str]:
    """Counts the lines with the longest run of three or more of the query's words that the log has, if it has one."""
    phrases = [span for span in query.spans if span.count(" ") > 1]
    for phrase in sorted(phrases, key=len, reverse=True)[:_MOST_PHRASES]:
        # A phrase that ends in a number must not match a longer number.
        holders = log.index.holding(re.compile(re.escape(phrase) + r"(?!(?<=\d)\.?\d)"))
        if holders:
            lines = {log.source[at] for at in holders}
            return [f"{phrase}={len(lines)}"]
    return []


def _count_levels(log: LogLines) -> Counter[str]:
    """Counts the lines of each level. Only capitals count, since a routine line may well say "errors=0"."""
    mentions = (
        (log.source[at], level) for at in log.index.holding(_MAY_HAVE_LEVEL) for level in _LEVEL.findall(log.texts[at])
    )
    return Counter(level for _, level in dict.fromkeys(mentions))

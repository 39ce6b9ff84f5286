"""Counts the lines of a text, for a query that asks how many. Each count is of exactly the words that it names."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ctxwire.compression.index import WHOLE_WORD, Index
from ctxwire.compression.query import Query
from ctxwire.compression.terms import TOPICAL_WEIGHT, Term

_LEVEL = re.compile(r"\b(?:CRITICAL|FATAL|SEVERE|ERROR|FAIL(?:ED)?|WARN(?:ING)?)\b")
_MAY_HAVE_LEVEL = re.compile("critical|fatal|severe|error|fail|warn")
_FAILING = re.compile(r"fail\w*|errors?").fullmatch

# Each word and each phrase takes one pass over the text.
_MOST_WORDS = 12
_MOST_PHRASES = 40
# A word is counted in so many of its forms.
_MOST_FORMS = 3


def count_lines(texts: Sequence[str], index: Index, source: Sequence[int], query: Query) -> str:
    """Returns a line of counts such as "timeout=12": of the lines with each word, with all, a phrase and each level.

    `source` has the number of the line that each text is a piece of. The result is "" if nothing is to be counted.
    """
    terms = [term for term in query.terms if term.weight >= TOPICAL_WEIGHT][:_MOST_WORDS]
    levels = _count_levels(texts, index, source) if query.wants_trouble else {}
    if not levels:
        terms += [term for term in query.terms if term not in terms and _FAILING(term.text)]

    counts: dict[str, int] = {}
    holders: list[set[int]] = []
    for term in terms:
        forms = _lines_by_form(index, source, term, query)
        counts |= {form: len(lines) for form, lines in forms.items()}
        holders += forms.values()
    if len(holders) > 1:
        counts["all of these"] = len(set.intersection(*holders))
    counts |= _count_longest_phrase(index, source, query)
    counts |= levels
    parts = [f"{words}={count}" for words, count in counts.items()]
    return f"computed: lines with {', '.join(parts)}" if parts else ""


def _lines_by_form(index: Index, source: Sequence[int], term: Term, query: Query) -> dict[str, set[int]]:
    """Returns the lines with each form of the term, since "failed" and "failure" may well be different events."""
    forms = defaultdict(set)
    for at, strength in index.hits(term, query).items():
        if strength != WHOLE_WORD:
            continue
        text = index.lowered[at]
        for found in term.pattern.finditer(text):
            is_word = not text[found.start() - 1 : found.start()].isalnum()
            if term.stem is None or (is_word and query.stem(found[0]) == term.stem):
                forms[found[0]].add(source[at])
    commonest = sorted(forms, key=lambda form: (form != term.text, -len(forms[form])))[:_MOST_FORMS]
    return {form: forms[form] for form in commonest}


def _count_longest_phrase(index: Index, source: Sequence[int], query: Query) -> dict[str, int]:
    """Counts the lines with the longest run of three or more of the query's words that the text has, if it has one."""
    phrases = [span for span in query.spans if span.count(" ") > 1]
    for phrase in sorted(phrases, key=len, reverse=True)[:_MOST_PHRASES]:
        # A phrase must not match within a longer word or number.
        text = re.escape(phrase)
        holders = index.holding(re.compile(rf"{text}(?<![a-z0-9]{text})(?![a-z0-9]|(?<=\d)\.\d)"))
        if holders:
            return {phrase: len({source[at] for at in holders})}
    return {}


def _count_levels(texts: Sequence[str], index: Index, source: Sequence[int]) -> Counter[str]:
    """Counts the lines of each level. Only capitals count, since a routine line may well say "errors=0"."""
    mentions = ((source[at], level) for at in index.holding(_MAY_HAVE_LEVEL) for level in _LEVEL.findall(texts[at]))
    return Counter(level for _, level in dict.fromkeys(mentions))

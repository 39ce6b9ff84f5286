"""What a query asks for: its terms, the values it may spell out, and the kind of answer."""

import re
from functools import cache, cached_property

from ctxwire.compression.field_names import NameScorer
from ctxwire.compression.terms import (
    ALNUM,
    NUMBER,
    Term,
    id_terms,
    is_function_word,
    is_id,
    spaced_terms,
    unspaced_terms,
)
from ctxwire.words import stemmer_for

# Each term is one pass over the payload.
_MOST_TERMS = 64
# The question of a long message is at one end, so only this many characters of each end are read in full.
_END_LENGTH = 300
# So many characters between the ends are searched for ids.
_MIDDLE_LENGTH = 20_000
# A value that a query spells out has at most this many words and marks.
_LONGEST_SPAN = 24
# A plural or an adjective may stand for a value, as "Korean" does for "Korea". Each ending is removed only
# from a span of at least so many characters.
_ENDINGS = {"s": 4, "es": 6, "n": 5, "an": 6}

_WORD_OR_MARK = re.compile(rf"{ALNUM}+|\S")
_NUMBER_BEFORE = re.compile(r"\d[.,:-]")
_NUMBER_AFTER = re.compile(r"[.,:-]\d")

_COUNT = re.compile(
    r"how many|how often|\bcount\b|\bnumber of \w+s\b|多少[个家条次天名位项种行本]|几[个家条次天]|有多少"
)
_SUM = re.compile(r"\b(?:total|sum|average|mean|altogether|combined)\b|总|一共|平均|合计")
_LOW = re.compile(
    r"\b(?:least|fewest|min|minimum|(?:low|small|cheap|short|fast|quick|light|earli|cold|weak|slight)est)\b|"
    r"最[低小少短快早轻冷便]"
)
_EXTREME = re.compile(
    r"\b(?!(?:[a-z]*(?:[qg]u|[^aeot]t|ter|[gf])|r|t|w|n|for)est\b)[a-z]+est\b|"
    r"\b(?:(?:big|long|lar|stron|youn|fa|ligh|shor|brie)[a-z]{0,2}est|most|least|max|maximum|min|minimum|top|peak|worst)\b|最"
)
_TROUBLE = re.compile(
    r"\bwhy\b|wrong|fail|error|exception|crash|problem|healthy|broke|break|caus|warn|panic|fault|time[d ]* ?out|"
    r"thrown|raised|为什么|错|失败|异常|问题|原因|警告|崩溃"
)
_OVERVIEW = re.compile(
    r"\b(?:which|what|all|list|many|name|changed|modified)\b.{0,30}\b(?:files|modules|places|tests)\b|哪些文件|"
    r"\b(?:everywhere|overview|summar\w+|review|touch\w*|affect\w*)\b|"
    r"\bwhat\b.{0,8}\bchanged?(?:\W*$| (?:here|between|overall|in this))|\bwhere\b.*\b(?:used|called|imported)\b"
)
_OWN_CODE = re.compile(r"\b(?:my|our|mine|ours)\b|我")


class Query:
    """A query is the question that a compressed payload should still answer.

    Attributes:
        original: The text as it was given.
        text: The same, less the middle of a long message.
        terms: What to search the payload for, the weightiest first.
        name_score: A function that returns how surely the query speaks of a field of some name, from 0 to 1.
        wants_facts: Whether the answer has to be computed: a count, a sum, or the least or greatest of something.
    """

    def __init__(self, text: str) -> None:
        self.original = text
        self.text = text
        if len(text) > 2 * _END_LENGTH:
            self.text = f"{text[:_END_LENGTH]}\n{text[-_END_LENGTH:]}"
        self.lower = self.text.lower()
        self.stem = cache(stemmer_for(self.text))

        self.wants_count = bool(_COUNT.search(self.lower))
        self.wants_sum = bool(_SUM.search(self.lower))
        self.wants_low = bool(_LOW.search(self.lower))
        self.wants_extreme = self.wants_low or bool(_EXTREME.search(self.lower))
        self.wants_facts = self.wants_count or self.wants_sum or self.wants_extreme
        self.wants_overview = bool(_OVERVIEW.search(self.lower))
        self.wants_own_code = bool(_OWN_CODE.search(self.lower))
        self.wants_trouble = bool(_TROUBLE.search(self.lower))

        self.name_score = cache(NameScorer(self.text, self.stem, wants_extreme=self.wants_extreme).score)
        self.terms = self._best_terms()

    @cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        """Maps each run of words that could be a field's whole value, in lower case, to where it is in the text."""
        units = [unit.span() for unit in _WORD_OR_MARK.finditer(self.text)]
        spans: dict[str, tuple[int, int]] = {}
        for first, (start, _) in enumerate(units):
            for _, end in units[first : first + _LONGEST_SPAN]:
                span = self.text[start:end]
                if not is_function_word(span) and not self._is_part_of_a_number(start, end):
                    spans.setdefault(span.lower(), (start, end))
        for span, place in list(spans.items()):
            for ending, least_length in _ENDINGS.items():
                if len(span) >= least_length:
                    spans.setdefault(span.removesuffix(ending), place)
            spans.setdefault(span.replace(" ", "_"), place)
        return spans

    def _is_part_of_a_number(self, start: int, end: int) -> bool:
        """Returns whether the span is only some digits of a longer number or date, as 12 is of 3.12."""
        if not NUMBER.fullmatch(self.text, start, end):
            return False
        before = self.text[max(start - 2, 0) : start]
        return bool(_NUMBER_BEFORE.fullmatch(before) or _NUMBER_AFTER.match(self.text, end))

    def _best_terms(self) -> list[Term]:
        terms = {term.text: term for term in [*unspaced_terms(self.text), *spaced_terms(self.text, self.stem)]}
        # What is pasted in the middle of a long message is often the id that it is about.
        middle = self.original[_END_LENGTH:-_END_LENGTH]
        for term in id_terms(middle[:_MIDDLE_LENGTH]):
            terms.setdefault(term.text, term)
        return sorted(terms.values(), key=lambda term: (-term.weight, not is_id(term.text)))[:_MOST_TERMS]

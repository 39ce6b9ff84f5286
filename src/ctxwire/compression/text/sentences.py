"""Tells prose from other text, and splits it into sentences."""

import re

_BOUNDARY = re.compile(
    r"""[.!?。！？\n](?:
        (?<=[。！？])[”’」』）]*+\s*+
      | (?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<!\.[a-z]\.)["'”’)\]]*+\s++(?![a-z])
      | (?<=\n)(?:[ \t]*+\n\s*+|(?=[ \t]{0,8}(?:[-*•#|]|\d{1,3}[.)]\ )))
    )""",
    re.VERBOSE,
)
# A longer sentence is split into clauses, so that a small budget can still take a part of it.
_LONGEST_SENTENCE = 600
_CLAUSE = re.compile(r"(?s).{1,300}\Z|.{100,300}[\n;；]|.{100,300}[,，]|.{100,300}\s|.{1,300}")
_SENTENCE_END = re.compile(r"[^\W\d][)\"”]?[.!?]\s|\d\. [A-Z][a-z ]|[。！？]")
_NOT_PROSE = re.compile(r"[\d=/\\_:{}\[\]<>|$]")
_LEVEL = "DEBUG|TRACE|INFO|NOTICE|WARN(?:ING)?|ERROR|FATAL|CRITICAL|PASS(?:ED)?|FAIL(?:ED)?"
_STAMPED = re.compile(
    rf"\n(?:[^\w\n]{{0,2}}(?:\w{{3}} +\d|\d{{2,4}}[-/:]\d\d[-/:]\d\d|(?:{_LEVEL})\W)|[ \t]++(?:at |File \"))"
)
# Test runners and debuggers print source code, and its comments can read like prose.
_REPORT = re.compile(r"\n(?:E {3}|Traceback \(|\tat \w|={5,} \w.{0,80}={5}|--- FAIL|=== RUN |FAILED )")
_OPENING = re.compile(r"^[\W\d]*+(\S+ ?\S{0,3})", re.MULTILINE)
_SETTING = re.compile(r"^[ -]*+['\"$/]?[a-z][\w./{}-]*['\"]?:\s", re.MULTILINE)

# A long text is judged by this many characters from each of its start, its middle and its end.
_SAMPLE = 3000
# A program begins its lines with the same few words. That shows once there are this many lines.
_FEWEST_LINES_TO_COMPARE = 30
_MOST_LINES_PER_OPENING = 3
# Prose ends a sentence at least this often.
_MOST_CHARACTERS_PER_SENTENCE = 500
# The marks of settings, code, test reports and logs are all rarer in prose than this.
_FEWEST_LINES_PER_SETTING = 2
_FEWEST_CHARACTERS_PER_SYMBOL = 8
_FEWEST_CHARACTERS_PER_REPORT = 10_000
_FEWEST_LINES_PER_STAMP = 5


def is_prose(text: str) -> bool:
    """Returns whether the text reads as written by a person, and not as a log, a report or code."""
    sample = _sample_of(text)
    openings = _OPENING.findall(sample)
    lines = len(openings)
    return (
        (lines < _FEWEST_LINES_TO_COMPARE or len(set(openings)) * _MOST_LINES_PER_OPENING > lines)
        and len(_SETTING.findall(sample)) * _FEWEST_LINES_PER_SETTING <= lines
        and len(_SENTENCE_END.findall(sample)) * _MOST_CHARACTERS_PER_SENTENCE > len(sample)
        and len(_NOT_PROSE.findall(sample)) * _FEWEST_CHARACTERS_PER_SYMBOL < len(sample)
        and not is_report(text)
    )


def is_report(text: str) -> bool:
    """Returns whether the text is a log or a run's report, whatever code or prose it may quote."""
    sample = _sample_of(text)
    has_stamps = len(_STAMPED.findall(f"\n{sample}")) * _FEWEST_LINES_PER_STAMP > sample.count("\n")
    return has_stamps or len(_REPORT.findall(text)) * _FEWEST_CHARACTERS_PER_REPORT > len(text)


def _sample_of(text: str) -> str:
    if len(text) < 3 * _SAMPLE:
        return text
    middle = len(text) // 2
    return text[:_SAMPLE] + text[middle : middle + _SAMPLE] + text[-_SAMPLE:]


def split_sentences(text: str) -> list[str]:
    """Returns the sentences. Each keeps the white space after it, so that neighbours join as they were."""
    ends = [boundary.end() for boundary in _BOUNDARY.finditer(text)]
    sentences = []
    start = 0
    for end in [*ends, len(text)]:
        if end - start > _LONGEST_SENTENCE:
            sentences += _CLAUSE.findall(text[start:end])
        elif end > start:
            sentences.append(text[start:end])
        start = end
    return sentences

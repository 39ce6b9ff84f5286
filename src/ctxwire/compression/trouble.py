"""The words with which programs report that something went wrong."""

import re

from ctxwire.compression.index import Index

# How bad a text sounds. The more exactly it says what went wrong, the higher it ranks.
ROOT_CAUSE = 1.0
_DIAGNOSIS = 0.85
_ERROR = 0.7
COMPLAINT = 0.45
_WARNING = 0.25


def _word(start: str, ending: str = "") -> str:
    """Returns a pattern for the word, unless it is part of a path, a flag or a name, or is counted as zero."""
    return rf"{start}(?<![\w/.-]{start})(?<!\b0 {start})(?<!\bno {start}){ending}(?![\w/-]|\.\w|\"?[=:] ?\"?0\b)"


def _class_name(suffix: str) -> str:
    """Returns a pattern for the end of a class's name before its message, as in "KeyError: "."""
    return rf"{suffix}(?<=\w{suffix})(?:: | \[)"


# One pattern a word, since only a pattern that starts with a literal is quick to search for.
# The levels rise, so that a text is left with the highest that it matches.
_PATTERNS = [
    (level, re.compile(pattern))
    for level, patterns in {
        _WARNING: [_word("warn", "(?:ings?)?"), "警告"],
        COMPLAINT: [
            r"not (?:(?<=cannot )|(?<=could not )|found|defined|permitted|allowed|supported|equal|exist|installed)",
            r"no (?<!\wno )(?:such|match|space|module|route|rule)",
            r"un(?<!\wun)(?:able to|expected|resolved|reachable|available|handled|caught|satisfi|defined|healthy)",
            _word("time", "d? ?out"),
            _word("problem", "s?"),
            _word("conflict", "s?"),
            *map(_word, ["denied", "refused", "invalid", "missing", "killed", "expected", "can't"]),
            r'" 5\d\d ',
            "无法|超时|拒绝",
        ],
        _ERROR: [
            _word("err", "(?:ors?|!)?"),
            _word("fail", "(?:s|ed|ures?)?"),
            _word("exception"),
            r"error(?<=\werror):?\n",
            r"exception(?<=\wexception):?\n",
            *map(_word, ["critical", "severe", "aborted"]),
            r"\n(?:not ok |conflict |\s{0,8}[✕✗✖●] )",
            "错误|失败|异常",
        ],
        _DIAGNOSIS: [
            r"\ne {3,7}\w",
            _class_name("error"),
            _class_name("exception"),
            r"error(?<![\w/.-]error)(?:\[\w{1,12}\]| \w{1,4}\d{1,6})?: ",
            _word("fatal"),
            _word("panic", "(?:ked)?"),
            "undefined reference",
            "segmentation fault",
            "out of memory",
        ],
        ROOT_CAUSE: ["caused by:", r"\[cause\]", r"---> (?=\(inner|\S+exception)"],
    }.items()
    for pattern in patterns
]
# A test of error handling that passes is no error.
_PASSED = re.compile(r"\W{0,12}(?:pass|passed|ok|run)\b|\s{0,12}[✓✔]").match
# Nor is the source code that a trace quotes.
_QUOTED_CODE = re.compile(r"[ >\d|]{2,40}(?::raises|(?:raise|throw|except|def|if|return|catch|\} catch) )").match
_ENDS_PASSED = re.compile(r" (?:passed|\.\.\. ok)\b(?!,)").search


def severities(index: Index) -> dict[int, float]:
    """Returns how bad each text sounds, and leaves out those that sound fine."""
    levels: dict[int, float] = {}
    for level, pattern in _PATTERNS:
        levels |= dict.fromkeys(index.holding(pattern), level)
    troubled = {}
    for at, level in levels.items():
        text = index.lowered[at]
        if _PASSED(text) or _QUOTED_CODE(text):
            continue
        if " failed" in text or not _ENDS_PASSED(text):
            troubled[at] = level
    return troubled

"""Recognises nested text by a sample of its lines, and has the right reader read it."""

import re
from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from ctxwire.compression.nested import files
from ctxwire.compression.nested.diffs import HUNK, read_diff
from ctxwire.compression.nested.indented import SECTION, read_code, read_keys, read_sections
from ctxwire.compression.nested.markdown import read_markdown
from ctxwire.compression.nested.tree import Nesting
from ctxwire.compression.text.sentences import is_prose, is_report

Reader = Callable[[Sequence[str]], Nesting]

# These are the line numbers of `cat -n`, `grep -n`, `bat` and the tools with which agents read files.
_NUMBER = re.compile(r" {0,8}L?(\d{1,7})(?:\t|→| ?[|│] ?|: ?| |$)").match

_DIFF_LINE = re.compile(r"[-+ @\\]|diff |index |Only in |commit |Author: |Date: |\w+ file|rename |similarity ").match
_DIAGNOSTIC = re.compile(r":\d+: (?:fatal )?(?:error|warning|note)\b").search
_NEXT_FOLDER = re.compile(r"\n\n[^\n#]*/[^\n]*:\n")
_CONTEXT = re.compile(r"--$|\S+-\d+-").match
_NO_PATH = re.compile(r"[\t,;|=]|^ |^\d+ ").search
_STATEMENT = re.compile(
    r"\s*(?:(?:async |pub |export )?(?:def|class|fn|func|function|import|from|return|raise|if|elif|else|for|while|try"
    r"|except|with|let|const|var|end|do|assert|yield|use|package|local|echo|fi)\b(?![ a-z,']{30})"
    r"|[\w.\[\]]+(?:: \S+)? ?[-+|:]?= ?\S|[\w.]+\(|#(?:include|define|if|endif)|//|/\*|@\w|\"\"\")"
).match
_DECLARATION = re.compile(
    r"\s*(?:#\s?(?:define|include|if)|typedef |extern |export |declare |CREATE |ALTER )|.*\);$"
).match
_COMMENT = re.compile(r"\s*(?:#(?!define|include|if|endif)|;|//|/\*|\*(?:[ /]|$))").match
_IMPORT_FIRST = re.compile(r"\A(?:#.*\n|\n)*+(?:import \w|from [\w.]+ import |\"\"\")")
_ROW = re.compile(r"\||[^ ,]*,[^ ]*$").match
_ENDS_STATEMENT = (";", "{", "}", "(", "[", "),", "):")
_DEFINITION = re.compile(r"\n *+(?:async )?(?:def \w+\(|class \w+[(:])")
# A key has no spaces, unless it is quoted or is a few words in capitals, as `kubectl describe` has them.
_KEY = re.compile(
    r"""\s*(?:-$|[\]}],?$|- [^\s:]+$|"""
    r"""(?:- )?(?:[^\s("'.][^\s(]{0,120}|(?:[A-Z][\w-]* ?){2,4}|"[^"]*"|'[^']*'):(?:\s|$))"""
).match
_BRACKETED = re.compile(r"\n(\[.{1,200})")
_SETTING = re.compile(r"""[\w."'*-][\w ."'*/-]{0,80}[=:]|\s+\S|[\]}]""").match
_HEADING = re.compile(r"\n#{1,6} \S[^\n]*\n")
_UNDERLINE = re.compile(r"\n\n\w[^\n]{0,80}\n(?:={3,80}|-{3,80})\n")
_SIGN_OF_MARKDOWN = re.compile(r"\n#{2,6} \w|\n```|\]\(")

# A text is judged by this many lines from each of several places in it, and by the start of each line.
_SAMPLE_LINES = 12
_SAMPLE_PLACES = 6
_SAMPLE_WIDTH = 200
# Headings, hunks and definitions are looked for in so many of its first characters.
_SAMPLE_CHARACTERS = 100_000
# Fewer lines show no pattern.
_FEWEST_LINES = 5
# These are shares of the sample's lines.
_NEARLY_ALL = 0.8
_MOST = 0.5
_MANY = 0.3
_SOME = 0.1


class NestedText(NamedTuple):
    """Nested text is its lines as they were, the same without their numbers, and how they nest."""

    lines: list[str]
    bare: list[str]
    nesting: Nesting


def read_nested(text: str, media: str) -> NestedText | None:
    """Returns the text with its nesting, or None if it is in none of the dialects."""
    lines = text.removesuffix("\n").split("\n")
    if len(lines) < _FEWEST_LINES:
        return None
    bare = lines
    sample = _Sample(lines, text)
    read = _reader_of_many_files(sample)
    if not read and _is_numbered(sample):
        bare = [
            line[number.end() :] if number else line for line, number in zip(lines, map(_NUMBER, lines), strict=True)
        ]
        sample = _Sample(bare, "\n".join(bare))
        read = _reader_of_many_files(sample)
    read = read or _reader_of_one_file(sample, media)
    return NestedText(lines, bare, read(bare)) if read else None


class _Sample:
    """A sample holds runs of lines from all over a text, less the empty ones."""

    def __init__(self, lines: list[str], text: str) -> None:
        self.text = text[:_SAMPLE_CHARACTERS]
        step = max(len(lines) // _SAMPLE_PLACES, _SAMPLE_LINES)
        runs = [line for start in range(0, len(lines), step) for line in lines[start : start + _SAMPLE_LINES]]
        self.lines = [line[:_SAMPLE_WIDTH] for line in runs if line.strip()]
        self.uncommented = [line for line in self.lines if not _COMMENT(line)]

    def share(self, test: Callable[[str], object], *, skips_comments: bool = False) -> float:
        """Returns the share of the lines that pass the test."""
        lines = self.uncommented if skips_comments else self.lines
        return sum(map(bool, map(test, lines))) / (len(lines) or 1)

    def has(self, pattern: re.Pattern[str], *, times: int) -> bool:
        """Returns whether the pattern is in the start of the text that many times."""
        matches = pattern.finditer(self.text)
        return all(next(matches, None) for _ in range(times))


def _is_numbered(sample: _Sample) -> bool:
    numbers = [int(number[1]) for number in map(_NUMBER, sample.lines) if number]
    steps = sum(second == first + 1 for first, second in pairwise(numbers))
    return steps > _MOST * len(sample.lines)


def _reader_of_many_files(sample: _Sample) -> Reader | None:
    """Returns the reader for a diff, a search or a listing, if the text is one."""
    text = sample.text
    hunk = text.find("\n@@ -") + 1
    if (hunk and HUNK(text, hunk)) or "diff --git " in text:
        return read_diff if sample.share(_DIFF_LINE) > _MOST else None
    if sample.share(files.BRANCH) > _NEARLY_ALL:
        return files.read_branches
    if sample.share(files.MATCH) > _SOME and sample.share(_is_line_of_grep) > _NEARLY_ALL:
        # A compiler's errors name their files in the same way, and are better read as a log.
        return None if sample.share(_DIAGNOSTIC) > _MANY else files.read_matches
    first = sample.lines[0] if sample.lines else ""
    if (
        files.IS_PATH(first)
        and sample.share(files.NUMBERED_MATCH) > _MANY
        and sample.share(_is_line_of_rg) > _NEARLY_ALL
    ):
        return files.read_headed_matches
    if sample.has(_NEXT_FOLDER, times=1) and sample.share(_is_line_of_ls) > _NEARLY_ALL:
        return files.read_folders
    return files.read_paths if sample.share(_is_bare_path) > _NEARLY_ALL else None


def _reader_of_one_file(sample: _Sample, media: str) -> Reader | None:
    """Returns the reader for code, settings or Markdown, if the text is one of them."""
    if is_report(sample.text):
        return None
    if _has_fenced_code(sample) or media.endswith("markdown"):
        return _reader_of_document(sample)
    statements = sample.share(_is_statement, skips_comments=True)
    # Settings may hold a script too.
    is_python = statements > _SOME and sample.has(_DEFINITION, times=2)
    if not is_python and _has_sections(sample):
        return read_sections
    is_indented = sample.share(lambda line: line[0] in " \t") > _SOME
    keys = sample.share(_KEY, skips_comments=True) if is_indented and not is_python else 0
    if media.endswith("yaml") or keys > max(_MOST, statements) or (keys > _SOME and _starts_with_keys(sample)):
        return read_keys
    if sample.text.startswith("#!") or (statements > _MANY and is_indented) or is_python:
        return read_code
    # With no indentation, the rows of a table may end as statements do, but they do not begin so.
    if sample.share(_DECLARATION, skips_comments=True) > _MANY:
        return read_code
    if sample.has(_HEADING, times=2) and (sample.has(_SIGN_OF_MARKDOWN, times=2) or is_prose(sample.text)):
        return _reader_of_document(sample)
    if sample.has(_UNDERLINE, times=3):
        return read_markdown
    return read_keys if keys > _MANY else None


def _reader_of_document(sample: _Sample) -> Reader | None:
    """A page that is one long table is better read as records."""
    return read_markdown if sample.share(_ROW, skips_comments=True) < _NEARLY_ALL else None


def _has_fenced_code(sample: _Sample) -> bool:
    # The docstrings and comments of a program may have Markdown in them.
    is_program = sample.text.startswith(("/", "#!")) or sample.has(_IMPORT_FIRST, times=1)
    return "\n```" in sample.text and sample.has(_HEADING, times=2) and not is_program


def _has_sections(sample: _Sample) -> bool:
    lines = islice(_BRACKETED.finditer(f"\n{sample.text}"), _FEWEST_LINES)
    return any(SECTION(line[1]) for line in lines) and sample.share(_is_setting, skips_comments=True) > _NEARLY_ALL


def _starts_with_keys(sample: _Sample) -> bool:
    """Further on, YAML may be mostly the scripts and the texts that it holds."""
    first = [line for line in sample.uncommented if line != "---"][:_FEWEST_LINES]
    return all(map(_KEY, first[:2])) and sum(map(bool, map(_KEY, first))) > _FEWEST_LINES / 2


def _is_statement(line: str) -> bool:
    return line.endswith(_ENDS_STATEMENT) or bool(_STATEMENT(line))


def _is_setting(line: str) -> bool:
    return bool(SECTION(line) or _SETTING(line)) and not line.endswith(";")


def _is_line_of_grep(line: str) -> bool:
    return bool(files.MATCH(line) or _CONTEXT(line))


def _is_line_of_rg(line: str) -> bool:
    return bool(files.NUMBERED_MATCH(line) or files.IS_PATH(line) or line == "--")


def _is_line_of_ls(line: str) -> bool:
    return bool(files.LONG_ENTRY(line)) or line.startswith("total ") or " " not in line


def _is_bare_path(line: str) -> bool:
    return "/" in line and line.count(" ") < _FEWEST_LINES // 2 and not _NO_PATH(line)

"""Reads unified diffs, also as `git log -p` prints them: commits over files over hunks over code."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from ctxwire.compression.nested.indented import code_depths
from ctxwire.compression.nested.tree import Depths, Nesting

_COMMIT = -6
_ABOUT_COMMIT = -5
_FILE = -4
_ABOUT_FILE = -3
_HUNK = -2
# A line's counterpart is looked for within so many lines.
_LONGEST_CHANGE = 30

HUNK = re.compile(r"@@ -\d{1,9}(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@").match
_STARTS_COMMIT = re.compile(r"(?:commit|From) [0-9a-f]{7,64}\b").match
_GIT_PATHS = re.compile(r'diff --git (?:"?\w/)?.*? ("?)(?:\w/)?(?P<new>(?:(?! "?b/).)*)\1$').match
_ONLY_IN = re.compile(r"Only in (.+?): (.+)").match
_BINARY = re.compile(r"Binary files .+ and (.+) differ").match
_WORDS = re.compile(r"\w+").findall
_FATES = {"new file": "new", "deleted file": "deleted", "rename from": "renamed", "Binary files": "binary"}


@dataclass
class _Change:
    added: int = 0
    removed: int = 0
    fate: str = ""

    def __str__(self) -> str:
        counts = f"+{self.added} -{self.removed}" if self.added or self.removed else ""
        return f"{self.fate} {counts}".strip()


def read_diff(lines: Sequence[str]) -> Nesting:
    reader = _Reader(lines)
    while len(reader.depths) < len(lines):
        reader.read_on()
    # Where not all can be named, those with changed lines matter most.
    changes = sorted(reader.changes.items(), key=lambda item: not (item[1].added or item[1].removed))
    files = {name: str(change) for name, change in changes}
    return Nesting(reader.depths, reader.labels, files, partial(_counterpart, lines, reader.depths))


def _counterpart(lines: Sequence[str], depths: Depths, at: int) -> list[int]:
    """Returns the added line that is most like a removed one, or the other way round, within one change."""

    def is_changed(line: int) -> bool:
        return lines[line].startswith(("+", "-")) and (depths[line] or 0) >= 0

    if not is_changed(at):
        return []
    step = 1 if lines[at][0] == "-" else -1
    onward = range(at, len(lines) if step > 0 else -1, step)[:_LONGEST_CHANGE]
    others = [line for line in takewhile(is_changed, onward) if lines[line][0] != lines[at][0]]
    words = set(_WORDS(lines[at]))
    shared = {line: len(words.intersection(_WORDS(lines[line]))) for line in sorted(others)}
    best = max(shared, key=shared.__getitem__, default=None)
    return [best] if best is not None and shared[best] * 2 >= len(words) > 0 else []


class _Reader:
    """The reader follows each hunk by its counts, since a removed "-- comment" looks just like a file's header."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self.depths: list[int | None] = []
        self.labels: dict[int, int] = {}
        self.changes: dict[str, _Change] = defaultdict(_Change)
        self._change = _Change()
        # Whether a "diff" line has opened a file that has had no hunk yet, and whether git has named that file.
        self._is_opened = False
        self._is_named = False
        self._in_message = False
        self._wants_subject = False

    def read_on(self) -> None:
        """Reads the next line, or all of the hunk that it begins."""
        at = len(self.depths)
        line = self._lines[at]
        counts = HUNK(line)
        if counts:
            self.depths.append(_HUNK)
            self._read_hunk(int(counts[1] or 1), int(counts[2] or 1))
        else:
            self.depths.append(self._header_depth(at, line) if line.strip() else None)

    def _read_hunk(self, old: int, new: int) -> None:
        start = end = len(self.depths)
        while (old > 0 or new > 0) and end < len(self._lines):
            sign = self._lines[end][:1]
            if sign not in "+- \\":
                break
            old -= sign in "- "
            new -= sign in "+ "
            end += 1
        body = self._lines[start:end]
        signs = [line[:1] for line in body]
        self._change.added += signs.count("+")
        self._change.removed += signs.count("-")
        # A comment or an empty line at the end is still a part of the hunk.
        depths = code_depths([line[1:] for line in body])
        if depths and depths[-1] is None:
            depths[-1] = 0
        self.depths += depths
        self._is_opened = self._is_named = False

    def _header_depth(self, at: int, line: str) -> int:
        if _STARTS_COMMIT(line):
            self._in_message = self._wants_subject = True
            return _COMMIT
        if line.startswith(("diff ", "Index: ")):
            paths = _GIT_PATHS(line)
            self._is_opened = True
            self._is_named = bool(paths)
            self._in_message = False
            if paths:
                self._change = self.changes[paths["new"]]
            return _FILE
        if self._in_message:
            if self._wants_subject and line.startswith(("    ", "Subject: ")):
                self._wants_subject = False
                self.labels[at] = 1
            return _ABOUT_COMMIT
        return self._depth_in_file(at, line)

    def _depth_in_file(self, at: int, line: str) -> int:
        alone = _ONLY_IN(line)
        binary = None if self._is_named else _BINARY(line)
        if alone:
            self.changes[f"{alone[1]}/{alone[2]}"].fate = "on one side only"
        elif binary:
            self.changes[binary[1]].fate = "binary"
        if alone or binary or (line.startswith("--- ") and not self._is_opened):
            return _FILE
        if line.startswith("+++ ") and not self._is_named:
            old, new = (header[4:].partition("\t")[0] for header in (self._lines[at - 1], line))
            self._change = self.changes[old if new == "/dev/null" else new]
            self.labels[at] = 1
        for start, fate in _FATES.items():
            if line.startswith(start):
                self._change.fate = self._change.fate or fate
                self.labels[at] = 1
        # Outside any header it is a hunk's: its counts were wrong, or it says that a line break is missing.
        return _ABOUT_FILE if self._is_opened or line.startswith("+++ ") else 0

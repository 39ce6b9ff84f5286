"""Reads what tools print about many files: the matches of a search, and the contents of folders."""

import re
from collections import Counter
from collections.abc import Sequence

from ctxwire.compression.nested.tree import Nesting

# A path has a slash or an extension, which a time of day and a log's level lack.
_PATH = r"(?:[A-Z]:\\)?(?=[^\s:]*[A-Za-z])(?:[^\s:]*[/\\][^:\n]{0,200}?[^\s:]|[^\s:]*\.[A-Za-z]\w{0,11}|\w*[Ff]ile)"
MATCH = re.compile(rf"({_PATH}):(?!//)").match
_IS_CONTEXT = re.compile(r"(?:\.\w+|file)-\d+-").search
NUMBERED_MATCH = re.compile(r"\d+[:-]").match
IS_PATH = re.compile(rf"{_PATH}/?").fullmatch
# These are the branches that `tree` draws, in Unicode and in ASCII.
BRANCH = re.compile(r"[│|\s]*(?:[├└]─+|[|`+\\]--+) ?").match
LONG_ENTRY = re.compile(r"[-dlcbps][-rwxsStT]{9}[.+@]? +\d").match
FOLDER = re.compile(r"(?:\.|\S.{0,300}):").fullmatch


def read_matches(lines: Sequence[str]) -> Nesting:
    """Reads grep's output, in which each line names its file. The lines around a match stand under it."""
    names = list(map(MATCH, lines))
    has_context = "--" in lines
    depths: list[int | None] = []
    found = Counter[str]()
    is_after_match = False
    for line, name in zip(lines, names, strict=True):
        # A line of context is "path-12-text", and its text may have a colon.
        is_match = name and not (has_context and _IS_CONTEXT(name[1]))
        if name and is_match:
            found[name[1]] += 1
            is_after_match = True
            depths.append(0)
        elif line == "--":
            is_after_match = False
            depths.append(0)
        else:
            depths.append(1 if is_after_match else None)
    return Nesting(depths, files=_line_counts(found), has_entries=True)


def read_headed_matches(lines: Sequence[str]) -> Nesting:
    """Reads ripgrep's output, in which a file's name stands over its numbered lines."""
    depths: list[int | None] = []
    found = Counter[str]()
    name = ""
    for line in lines:
        number = NUMBERED_MATCH(line)
        if number:
            depths.append(1)
            found[name] += number[0].endswith(":")
        elif line.strip("-"):
            depths.append(0)
            name = line
        else:
            depths.append(None)
    del found[""]
    return Nesting(depths, files=_line_counts(found), has_entries=True)


def read_branches(lines: Sequence[str]) -> Nesting:
    """Reads the output of `tree`."""
    return Nesting([branch.end() if branch else 0 for branch in map(BRANCH, lines)], has_entries=True)


def read_folders(lines: Sequence[str]) -> Nesting:
    """Reads the output of `ls -R`, in which a folder's path and a colon stand over its entries."""
    depths: list[int | None] = []
    previous = ""
    for line in lines:
        is_folder = not previous and FOLDER(line)
        depths.append(0 if is_folder else 1 if line else None)
        previous = line
    return Nesting(depths, has_entries=True)


def read_paths(lines: Sequence[str]) -> Nesting:
    """Reads the output of `find`. Each line says all of its path, so none needs another."""
    return Nesting([0] * len(lines), has_entries=True)


def _line_counts(found: Counter[str]) -> dict[str, str]:
    return {name: "1 line" if count == 1 else f"{count} lines" for name, count in found.items()}

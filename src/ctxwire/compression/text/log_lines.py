"""The lines of a log, and what is known of them before any is chosen."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import TypeVar

from ctxwire.compression.index import Index
from ctxwire.compression.likeness import Likeness
from ctxwire.compression.text.stacks import Stacks
from ctxwire.compression.text.structure import Structure

K = TypeVar("K")

_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]{0,40}[A-Za-z]")
# A longer line is handled in pieces, each as if it were a line.
_LONGEST_LINE = 4000
_PIECE = re.compile(r".{1,400}\Z|.{200,400}[\s,;]|.{1,400}")


class LogLines:
    """These are a log's lines, less the empty ones. Everything else refers to a line by its place in `texts`.

    Attributes:
        texts: The lines, with any very long one in several pieces.
        source: For each of the texts, the number of the line that it is from.
        count: The number of lines, with the empty ones and before any was split.
        likeness: Which of the texts are alike, and which are rare.
        templates: For each of the texts, a key that it shares with those in the same wording.
        template_counts: How many of the texts have each template.
    """

    def __init__(self, text: str) -> None:
        lines = list(_plain_lines(text))
        self.count = len(lines)
        texts = list(filter(None, lines))
        self.source: Sequence[int] = range(len(texts))
        if max(map(len, texts), default=0) > _LONGEST_LINE:
            split = [_PIECE.findall(line) if len(line) > _LONGEST_LINE else [line] for line in texts]
            self.source = [number for number, pieces in enumerate(split) for _ in pieces]
            texts = list(chain.from_iterable(split))
        self.texts = texts
        self.index = Index(texts)
        self.stacks = Stacks(texts)
        self.structure = Structure(texts, self.stacks)
        self.likeness = Likeness(texts)
        self.templates = list(self.likeness.templates)
        # A rare line is no repeat of the common ones.
        for at in self.likeness.rarity:
            self.templates[at] = repr(self.likeness.kinds[at]).encode()
        self.template_counts = Counter(self.templates)

    def merge_templates(self, repeats: dict[int, int]) -> None:
        """Gives each line that repeats an earlier one in other words the template of that one."""
        for at, first in repeats.items():
            self.templates[at] = self.templates[first]
        if repeats:
            self.template_counts = Counter(self.templates)


def without_repeats(text: str) -> Iterator[str]:
    """Yields the text in pieces, with each run of equal lines as one line and a count.

    Nothing is lost but colours, repeated empty lines, and white space at the ends of lines.
    """
    separator = ""
    for line, run in groupby(_plain_lines(text)):
        times = len(list(run))
        yield f"{separator}{line} [{times} times]" if times > 1 and line else separator + line
        separator = "\n"


def without_colours(text: str) -> str:
    return _TERMINAL_CODE.sub("", text)


def first_of_each(order: Iterable[int], keys: list[K], seen: set[K]) -> Iterator[int]:
    """Yields each line whose key has not been seen, and adds that key to `seen`."""
    for at in order:
        if keys[at] not in seen:
            seen.add(keys[at])
            yield at


def _plain_lines(text: str) -> Iterator[str]:
    return map(str.rstrip, without_colours(text).splitlines())

"""Lines as a tree, in which each belongs to the nearest line above it that is less deep."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

# The parent of an outermost line.
NO_LINE = -1
# Text that is nested further than this is shown under its nearest lines only, which bounds the time.
_MOST_ANCESTORS = 24
# A block is named by this many of its lines.
_MOST_LABELS = 4

# None is for a line that opens and closes nothing, such as an empty one or a comment. It goes with what follows it.
Depths = Sequence[int | None]


@dataclass(frozen=True)
class Nesting:
    """A nesting is what a dialect's reader makes of some lines."""

    depths: Depths
    # These lines say which block they are in, as "name: api" does. Each maps to how many levels up that block is.
    labels: Mapping[int, int] = field(default_factory=dict)
    # The files that the text is about, each with a remark such as "+3 -1".
    files: Mapping[str, str] = field(default_factory=dict)
    # This returns the lines that must be seen with another, such as a diff's old line with the new, or an #if.
    companions: Callable[[int], Iterable[int]] = lambda at: ()
    # Whether the lines are one file of source code, whose line numbers a reader will want.
    is_source: bool = False
    # Whether each line is an entry, such as a file or a match, so that lines can be counted and compared.
    has_entries: bool = False
    # Whether it may be what a command says of a system's state, errors included, which looks just like YAML.
    may_be_state: bool = False
    # Whether a long line is a paragraph, which may be shortened by whole sentences.
    is_prose: bool = False


class Tree:
    """A tree says which lines give another its meaning, and which make a block with it. It works on their numbers.

    Attributes:
        parents: For each line, the one that it stands under, or `NO_LINE`.
        ends: For each line, the first that is past its block.
    """

    def __init__(self, lines: Sequence[str], nesting: Nesting) -> None:
        self._lines = lines
        self._depths = nesting.depths
        self._companions = nesting.companions
        self.parents, self.ends = _link(nesting.depths)
        self._labels: dict[int, list[int]] = defaultdict(list)
        self._labelled: dict[int, int] = {}
        for label, levels in nesting.labels.items():
            self._add_label(label, levels)

    def ancestors(self, at: int) -> list[int]:
        """Returns the lines that this one stands under, the nearest first."""
        found: list[int] = []
        at = self.parents[at]
        while at != NO_LINE and len(found) < _MOST_ANCESTORS:
            found.append(at)
            at = self.parents[at]
        return found

    def context(self, at: int) -> set[int]:
        """Returns the line with all that gives it meaning: its companions, the lines over them, and their labels."""
        blocks = [block for line in (at, *self._companions(at)) for block in (line, *self.ancestors(line))]
        lines = set(blocks)
        for block in blocks:
            for label in self._labels.get(block, ()):
                lines.update([label, self.parents[label]])
        return lines

    def block(self, at: int) -> range:
        """Returns the line and all under it, with the comments and decorators right above it."""
        start = at
        while start and self._is_remark(start - 1):
            start -= 1
        return range(start, self.ends[at])

    def children(self, at: int) -> list[int]:
        """Returns the lines right under this one. Those under `NO_LINE` are the outermost."""
        end = len(self._lines) if at == NO_LINE else self.ends[at]
        found = []
        child = at + 1
        while child < end:
            found.append(child)
            child = self.ends[child]
        return found

    def opens_block(self, at: int) -> bool:
        return self.ends[at] > at + 1

    def subjects(self) -> dict[int, int]:
        """Maps each label to the block that it names, and each comment to the line right below it."""
        subjects = dict(self._labelled)
        remarks = [at for at, depth in enumerate(self._depths[:-1]) if depth is None and self._lines[at].strip()]
        for at in reversed(remarks):
            if self._depths[at + 1] is not None:
                subjects[at] = at + 1
            elif at + 1 in subjects:
                subjects[at] = subjects[at + 1]
        return subjects

    def _is_remark(self, at: int) -> bool:
        return self._depths[at] is None and bool(self._lines[at].strip())

    def _add_label(self, label: int, levels: int) -> None:
        block = self.parents[label]
        if levels > 1 and block != NO_LINE:
            block = self.parents[block]
        if block != NO_LINE and len(self._labels[block]) < _MOST_LABELS:
            self._labels[block].append(label)
            self._labelled[label] = block


def _link(depths: Depths) -> tuple[list[int], list[int]]:
    """Returns each line's parent, and the end of its block."""
    count = len(depths)
    parents = [NO_LINE] * count
    ends = list(range(1, count + 1))
    open_lines = [NO_LINE]
    open_depths = [float("-inf")]
    # The first line past the last that had a depth.
    past = 0
    for at, depth in enumerate(depths):
        if depth is None:
            continue
        while open_depths[-1] >= depth:
            open_depths.pop()
            ends[open_lines.pop()] = past
        parents[at] = open_lines[-1]
        if past < at:
            parents[past:at] = [open_lines[-1]] * (at - past)
        past = at + 1
        open_lines.append(at)
        open_depths.append(depth)
    for at in open_lines[1:]:
        ends[at] = past
    return parents, ends

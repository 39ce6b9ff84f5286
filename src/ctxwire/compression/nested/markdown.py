"""Reads Markdown: headings over paragraphs, lists, tables and code."""

import re
from collections.abc import Sequence
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token

from ctxwire.compression.nested.indented import code_depths
from ctxwire.compression.nested.tree import Nesting

# A heading's depth is its level, and all else is deeper.
_BODY = 10
_MARKED = re.compile(r"\s*(?:#|```|~~~|[-=]+\s*$)").match
_BULLETS = ("- ", "* ", "+ ")
# A number such as "12." begins an item within so many characters.
_LONGEST_NUMBER = 4


def read_markdown(lines: Sequence[str]) -> Nesting:
    depths = _paragraph_depths(lines)
    # Of a run of plain lines the parser needs only the last two, to tell whether a rule under them makes a heading.
    is_marked = [bool(_MARKED(line)) for line in lines] + [True, True]
    numbers = [at for at in range(len(lines)) if is_marked[at] or is_marked[at + 1] or is_marked[at + 2]]
    tokens: list[Token] = []
    parser = _parser()
    parser.block.parse("\n".join(map(lines.__getitem__, numbers)), parser, {}, tokens)
    for token in tokens:
        if not token.map:
            continue
        start = numbers[token.map[0]]
        end = numbers[token.map[1] - 1] + 1
        if token.type == "heading_open":
            # The parser takes a whole paragraph over a rule for a heading, as the top of a front matter is.
            if end - start <= 2:
                depths[start] = int(token.tag[1])
        elif token.type == "fence":
            fence = depths[start] = _BODY + 2 * (len(lines[start]) - len(lines[start].lstrip()))
            inside = code_depths(lines[start + 1 : end])
            depths[start + 1 : end] = [None if depth is None else fence + 1 + depth for depth in inside]
    return Nesting(depths, is_prose=True)


@cache
def _parser() -> MarkdownIt:
    """Only the rules that tell a heading from a comment in code are on, since each takes time."""
    return MarkdownIt("zero").enable(["heading", "lheading", "fence"])


def _paragraph_depths(lines: Sequence[str]) -> list[int | None]:
    """Puts each line of a paragraph, an item or a table under its first, and a list under the paragraph before it."""
    depths: list[int | None] = []
    first = None
    for line in lines:
        text = line.lstrip()
        if not text:
            depths.append(None)
            first = None
            continue
        depth = _BODY + 2 * (len(line) - len(text))
        is_item = text.startswith(_BULLETS) or (text[0].isdigit() and ". " in text[:_LONGEST_NUMBER])
        if text[0] == "#":
            first = None
        elif is_item:
            depth += 1
            first = depth
        elif first is None:
            first = depth
        else:
            depth = max(depth, first + 1)
        depths.append(depth)
    return depths

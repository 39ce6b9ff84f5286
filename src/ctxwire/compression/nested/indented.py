"""Reads text that shows its nesting by indentation: source code, YAML, TOML and INI.

A language's own parser needs a whole file that is valid, and a tool often returns a part of one.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from ctxwire.compression.nested.tree import Nesting

# A column of indentation counts double, which leaves a depth between a line and those that are indented under it.
_COLUMN = 2
_TAB = 4
# This is less deep than any line of a document.
_DOCUMENT = -1
# Sections within sections stay less deep than any setting.
_SECTION = -100

# These are comments, decorators, directives, labels such as "public:", and a return type on a line of its own.
_REMARK = re.compile(
    r"#|//|/\*|\*(?:[ /]|$)|@[\w.]+(?:\(.*\))?$|-- |(?!else|try|finally|except|default)\w+:$"
    r"|(?:static|template ?<)[\w *<>,]*$"
).match
# These go on with the block that began at their own indentation.
_CONTINUES = re.compile(r"[)\]{}]|(?:end|fi|done|esac|where)$|(?:else|elif|elsif|except|finally|catch|rescue)\b").match
_DOCSTRING = re.compile(r"\s+r?(?:\"\"\"|''')\S").match
_DIRECTIVE = re.compile(r"\s*#\s*(if|el|endif)(?:n?def|se|if)?\b").match
_LONG_QUOTE = re.compile(r"\"\"\"|'''").findall

_NAME_KEY = r"(?i:name|id|key|title|alert|job_name|operationId|kind|namespace)"
_IS_LABEL = re.compile(rf"[\"']?{_NAME_KEY}[\"']? *[:=] *[^\s|>{{\[]").match
_STARTS_DOCUMENT = re.compile(r"---(?: |$)").match
_METADATA = ("metadata:", '"metadata": {')
SECTION = re.compile(r"\[\[?([^\[\],]+(?:\[[^\[\]]*\][^\[\],]*)?)\]\]?\s*(?:[#;].*)?$").match


def code_depths(lines: Sequence[str]) -> list[int | None]:
    """Returns the depth of each line of source code."""
    depths: list[int | None] = []
    for line in lines:
        text = line.lstrip()
        if not text or _REMARK(text):
            depths.append(None)
        else:
            depths.append(_indent(line, text) + bool(_CONTINUES(text)))
    _keep_strings_inside(lines, depths)
    return depths


def read_code(lines: Sequence[str]) -> Nesting:
    conditions = _conditions(lines)
    return Nesting(code_depths(lines), companions=lambda at: conditions.get(at, ()), is_source=True)


def _conditions(lines: Sequence[str]) -> dict[int, tuple[int, ...]]:
    """Maps each line within an #if to the nearest one, and to any #else of that which the line is under."""
    directives = {at: found[1] for at, line in enumerate(lines) if "#" in line and (found := _DIRECTIVE(line))}
    conditions: dict[int, tuple[int, ...]] = {}
    open_ones: list[tuple[int, ...]] = []
    for at, following in pairwise(directives):
        if directives[at] == "if":
            open_ones.append((at,))
        elif open_ones:
            first, *_ = open_ones.pop()
            open_ones += [(first, at)] if directives[at] == "el" else []
        if open_ones:
            conditions |= dict.fromkeys(range(at + 1, following + 1), open_ones[-1])
    return conditions


def read_keys(lines: Sequence[str]) -> Nesting:
    """Reads YAML, and whatever else has keys under keys, such as JSON that is cut off."""
    depths: list[int | None] = []
    labels = {}
    # The depth of the "metadata" that is open, under which Kubernetes names the object around it.
    metadata = None
    for at, line in enumerate(lines):
        text = line.lstrip()
        if not text or text[0] == "#":
            depths.append(None)
            continue
        # A list may be indented no further than its key.
        depth = _indent(line, text) + (text[0] in "-}]")
        depths.append(_DOCUMENT if _STARTS_DOCUMENT(line) else depth)
        if metadata is not None and depth <= metadata:
            metadata = None
        if text in _METADATA:
            metadata = depth
        elif _IS_LABEL(text):
            labels[at] = 1 if metadata is None else 2
    _open_first_document(depths)
    return Nesting(depths, labels, may_be_state=True)


def read_sections(lines: Sequence[str]) -> Nesting:
    """Reads TOML and INI. A table such as [job.limits] stands under the [[job]] that it belongs to."""
    depths: list[int | None] = []
    labels = {}
    arrays: list[str] = []
    for at, line in enumerate(lines):
        text = line.lstrip()
        section = SECTION(text) if text.startswith("[") else None
        if section:
            arrays = [array for array in arrays if section[1].startswith(f"{array}.")]
            depths.append(_SECTION + len(arrays))
            if text.startswith("[["):
                arrays.append(section[1])
        elif not text or text[0] in "#;":
            depths.append(None)
        else:
            depths.append(_indent(line, text) + (text[0] in "}]"))
            if _IS_LABEL(text):
                labels[at] = 1
    _keep_strings_inside(lines, depths)
    return Nesting(depths, labels)


def _indent(line: str, text: str) -> int:
    """Returns the depth of a line, given its text without the indentation."""
    width = len(line) - len(text)
    if line[0] == "\t":
        width = len(line[:width].expandtabs(_TAB))
    return _COLUMN * width


def _keep_strings_inside(lines: Sequence[str], depths: list[int | None]) -> None:
    """Puts the lines of a string in triple quotes under the one that opens it, however they are indented."""
    opening = None
    quote = ""
    for at in [at for at, line in enumerate(lines) if '"""' in line or "'''" in line]:
        for place, found in enumerate(_LONG_QUOTE(lines[at])):
            # Quotes within a string or a comment, or a text that starts within one, can put this out of step.
            # A docstring, whose quotes come first under a colon, puts it right again.
            is_docstring = place == 0 and _DOCSTRING(lines[at]) and lines[at - 1].endswith(":")
            if opening is None or is_docstring:
                opening = None if depths[at] is None else at
                quote = found
            elif found == quote:
                least = (depths[opening] or 0) + 1
                for inside in range(opening + 1, at + 1):
                    if lines[inside].strip():
                        depths[inside] = max(depths[inside] or 0, least)
                opening = None


def _open_first_document(depths: list[int | None]) -> None:
    """Lets the first line stand for the document where no "---" does, so that the document's labels have a block."""
    filled = (at for at, depth in enumerate(depths) if depth is not None)
    first = next(filled, None)
    second = next(filled, None)
    if first is not None and second is not None and depths[first] == depths[second] == 0:
        depths[first] = _DOCUMENT

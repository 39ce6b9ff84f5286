"""Reads XML into plain values."""

import re
from functools import lru_cache
from itertools import groupby
from typing import Any

from lxml import etree

from ctxwire.compression.readers.values import MAX_DEPTH, TEXT, TooDeep

_INDENTATION = re.compile(r">[ \t\r]*+\n\s*+(?=<)")
_BETWEEN_DIGITS = re.compile(r"\0(?<=\d\0)(?=\d)")
# lxml looks each attribute up by its name, which takes quadratic time. From this many, XPath is used instead.
_MANY_ATTRIBUTES = 100


def read_xml(text: str) -> dict[str, Any] | None:
    """Returns the root element's value under its name, or None if the text is malformed or declares entities.

    Entities are refused because libxml2 would expand them in attributes, whatever it is told.
    """
    root = _parse(text)
    return None if root is None else {_local(root.tag): _value(root, 1)}


def is_plain_data(text: str) -> bool:
    """Returns whether plain values say all that the XML does. They lose inline markup and the order of mixed tags."""
    root = _parse(text)
    if root is None:
        return True
    for element in root.iter("*"):
        runs = [tag for tag, _ in groupby(child.tag for child in element)]
        if runs and (len(set(runs)) < len(runs) or _has_text(element)):
            return False
    return True


def without_indentation(text: str) -> str:
    """Removes the indentation between tags, unless the document has parts in which white space is content."""
    return text if "<![CDATA[" in text or "xml:space" in text else _INDENTATION.sub(">", text)


def _parse(text: str) -> etree._Element | None:
    if "<!ENTITY" in text:
        return None
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        return etree.fromstring(text.lstrip().encode(errors="replace"), parser)
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in str(error):
            raise TooDeep from None
        return None


def _value(element: etree._Element, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise TooDeep
    text = (element.text or "").strip()
    value: dict[str, Any] = _attributes(element)
    children = [child for child in element if type(child.tag) is str]
    if children and _has_text(element):
        text = _running_text(element)
        children = []
    for child in children:
        name = _local(child.tag)
        item = _value(child, depth + 1) if len(child) or child.keys() else (child.text or "").strip()
        if name not in value:
            value[name] = item
        elif type(value[name]) is list:
            value[name].append(item)
        else:
            value[name] = [value[name], item]
    if not value:
        return text
    return value | {TEXT: text} if text else value


def _running_text(element: etree._Element) -> str:
    """Returns a sentence without the markup in it. Digits that only a tag parted get a space between them."""
    marked = "\0".join(map(str, element.itertext()))
    return _BETWEEN_DIGITS.sub(" ", marked).replace("\0", "").strip()


def _attributes(element: etree._Element) -> dict[str, str]:
    names = element.keys()
    if not names:
        return {}
    values: Any = element.values() if len(names) < _MANY_ATTRIBUTES else element.xpath("@*")
    short = list(map(_local, names))
    # Two namespaces may have the same name.
    keys = short if len(set(short)) == len(short) else map(str, names)
    return dict(zip(keys, map(str, values), strict=True))


def _has_text(element: etree._Element) -> bool:
    return bool("".join([element.text or "", *[child.tail or "" for child in element]]).strip())


@lru_cache(maxsize=512)
def _local(name: str) -> str:
    """Returns the name without its namespace."""
    return name.rpartition("}")[2]

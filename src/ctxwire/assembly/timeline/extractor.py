"""Finds entities and intents by rules."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ctxwire.errors import InvalidConfig
from ctxwire.model.entities import Entity, Extractor
from ctxwire.ranking import terms

_ID = r"[A-Za-z0-9][A-Za-z0-9_./-]{2,40}(?<![./-])"
_DIGIT = re.compile(r"\d").search
_CANDIDATE = re.compile(rf"(?<![A-Za-z0-9_./@$-]){_ID}(?![A-Za-z0-9_@])", re.ASCII)
_PLAIN_NUMBER = re.compile(r"\d+(?:[./-]\d{1,2}){1,2}|\d+\.\d+|\d{1,4}(?:st|nd|rd|th|am|pm|[a-z]{1,2})").fullmatch
# What comes just before an id and names its type: "order A17", "contract no. 5531", "user_id": "u7", 合同编号是C20.
_LABEL = re.compile(
    r"""(?:(?P<marked>[a-z]{3,20})(?:[ _]?(?:id|number|no\.|code|ref|reference)"?(?:\ is|:|=)?|\ ?\#)[ "\#]*
         | (?P<chinese>[\u4e00-\u9fff]{2})(?:编号|号码|单?号)[是为:： ]*
         | (?P<plain>[a-z]{3,20})(?:\ is|:)?\ )\Z""",
    re.IGNORECASE | re.VERBOSE,
).search
_ADDRESS = re.compile(
    r"(?P<url>https?://[^\s\"'<>]{1,200}(?<![.,)]))|(?P<email>(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,60}\.[a-z.]{1,20}\b)"
)
_INTENTS = {
    "complaint": r"\b(?:wrong|broken|complain\w*|unacceptable|not work\w*)\b|投诉|不满|不对",
    "cancel": r"\b(?:cancel\w*|refund\w*)\b|取消|退[款货订]",
    "change": r"\b(?:change|update|modify|reschedule|instead)\b|修改|改成|换成",
    "order": r"\b(?:book|reserve|buy|purchase)\b|预[订约]|购买",
    "question": r"[?？]|[吗呢]",
    "confirm": r"\A(?:yes|ok|okay|sure|correct|好的|可以|是的)",
    "thanks": r"\bthank|谢谢",
}
_MOST_ENTITIES, _READ = 20, 4000


class RuleExtractor:
    """Finds ids, emails and links, and a few common intents. Your own patterns, by name, are tried first."""

    def __init__(self, *, entities: Mapping[str, str] | None = None, intents: Mapping[str, str] | None = None) -> None:
        try:
            self._entities = [(name, re.compile(pattern)) for name, pattern in (entities or {}).items()]
            self._intents = [(name, re.compile(pattern, re.IGNORECASE)) for name, pattern in (intents or {}).items()]
        except (re.error, TypeError, AttributeError) as error:
            raise InvalidConfig(f'Patterns must be like {{"contract": r"C-\\d+"}}: {error}.') from error
        self._usual_intents = [(name, re.compile(pattern)) for name, pattern in _INTENTS.items()]

    def entities(self, text: str, /) -> list[Entity]:
        types = {found[0]: name for name, pattern in self._entities for found in pattern.finditer(text)}
        if "@" in text or "://" in text:
            types = {found[0]: str(found.lastgroup) for found in _ADDRESS.finditer(text)} | types
            text = _ADDRESS.sub(" ", text)
        for found in _CANDIDATE.finditer(text) if _DIGIT(text) else ():
            if _DIGIT(value := found[0]) and not _PLAIN_NUMBER(value) and value not in types:
                before = text[max(found.start() - 40, 0) : found.start()]
                if kind := _type_of(value, before):
                    types[value] = kind
        return [Entity(kind, value) for value, kind in list(types.items())[:_MOST_ENTITIES] if 0 < len(value) <= 256]

    def intent(self, text: str, /) -> str | None:
        own = (name for name, pattern in self._intents if pattern.search(text))
        lower = text[:300].lower()
        return next(own, None) or next((name for name, pattern in self._usual_intents if pattern.search(lower)), None)


def annotate(text: str, metadata: Mapping[str, Any], extractor: Extractor) -> tuple[list[Entity], list[str]]:
    """The entities in the text, which a prompt may offer, and those of the metadata, which only steer recall."""
    given = metadata.get("entities")
    if given is None:
        return list(extractor.entities(text[:_READ])), []
    items: Iterable[Any] = given.values() if isinstance(given, dict) else given if isinstance(given, list) else [given]
    return [], [str(item.get("value", "") if isinstance(item, dict) else item) for item in items]


def intent_of(text: str, metadata: Mapping[str, Any], extractor: Extractor) -> str | None:
    return given if isinstance(given := metadata.get("intent"), str) else extractor.intent(text[:_READ])


def _type_of(value: str, before: str) -> str | None:
    """A bare number is an id only where its label says so."""
    label = _LABEL(before)
    if label and (name := label["marked"] or label["chinese"]) and terms(name):
        return name.lower()
    if not any(map(str.isalpha, value)) and len(value) < 6:
        return None
    if label and label["plain"] and terms(label["plain"]):
        return label["plain"].lower()
    return "id" if len(value) > 4 else None

"""Stands in for a model: quotes the lines of the prompt that best match the question."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import Stemmer

NOT_A_MODEL = "(I am no language model: I only quote the prompt that was assembled.)"
FUNCTION_WORDS = re.compile(r"\b(a|an|and|are|can|did|do|does|how|i|is|it|me|my|of|s|the|to|was|what|where|you)\b")
# ctxwire's own frames and notes.
MARKUP = re.compile(r"</?(?:document|recalled|state|summary)|<@assistant|assistant: |\[.* omitted|…$")
SPEAKER = re.compile(r"\A(?:<@(?:user|tool)[^>]*>|user: )")


async def word_by_word(lines: Iterable[str], question: str) -> AsyncIterator[str]:
    """Takes its time as a model does, and more if it is asked to, so that there is an answer to follow or to stop."""
    pause = 0.3 if "slowly" in question else 0.005
    for word in re.findall(r"\s*\S+", "".join(lines)):
        yield word
        await asyncio.sleep(pause)


def quote_best_lines(messages: Sequence[Mapping[str, Any]], question: str, most: int = 2) -> Iterator[str]:
    lines = {
        SPEAKER.sub("", line): terms(SPEAKER.sub("", line))
        for message in messages
        # An assistant's lines would be this function's own earlier quotes.
        if message["role"] in ("user", "tool") and isinstance(message["content"], str)
        for line in message["content"].removesuffix(question).splitlines()
        if not MARKUP.match(line)
    }
    asked = terms(question)
    holders = Counter(term for found in lines.values() for term in found & asked)
    scores = {
        line: sum(math.log(1 + len(lines) / holders[term]) for term in found & asked) for line, found in lines.items()
    }
    best = sorted(scores, key=lambda line: -scores[line])[:most]
    quotes = [line for line in best if scores[line] > 0.75 * scores[best[0]]]

    yield NOT_A_MODEL
    for line in quotes:
        yield f"\n> {line}"
    if not quotes:
        yield "\nNo line of it matches your message."


def terms(text: str) -> set[str]:
    words = re.findall(r"[a-z0-9]+", FUNCTION_WORDS.sub(" ", text.lower()))
    return {*Stemmer.Stemmer("english").stemWords(words), *re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)}

"""The words of a query that are worth looking for in a large text."""

import re

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_HAN}](?:[^\W{_HAN}]|[-./@](?=[^\W{_HAN}])){{2,}}")
_BIGRAM = re.compile(rf"(?=([{_HAN}]{{2}}))")
# Each costs a pass over the text.
_MOST = 32


def names_in(query: str) -> list[str]:
    """Ids, paths, proper names and pairs of Chinese characters, in lower case."""
    names = []
    for match in _WORD.finditer(query):
        before = query[max(match.start() - 3, 0) : match.start()].rstrip(" ")
        opens_sentence = not before or before[-1] in ".!?\n"
        if not match[0].isalpha() or (match[0][0].isupper() and not opens_sentence):
            names.append(match[0].casefold())
    return list(dict.fromkeys([*names, *_BIGRAM.findall(query)]))[:_MOST]

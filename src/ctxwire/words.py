"""Finds the words of a text in any script, and their stems."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby

import Stemmer


def _character_class(characters: Iterable[str]) -> str:
    """Returns what goes between a pattern's brackets."""
    runs = groupby(enumerate(characters), key=lambda numbered: ord(numbered[1]) - numbered[0])
    ranges = [[character for _, character in run] for _, run in runs]
    return "".join(f"{run[0]}-{run[-1]}" for run in ranges)


def _is_unspaced(character: str) -> bool:
    """Unicode gives the letters of Chinese, Japanese and Korean a wide cell, and names those of the others."""
    if unicodedata.east_asian_width(character) == "W":
        return character.isalpha()
    is_sign = character.isalpha() or unicodedata.category(character).startswith("M")
    return is_sign and unicodedata.name(character, "").startswith(("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"))


# These scripts put no spaces between words, or as Korean does, none before a word's particles.
UNSPACED = _character_class(filter(_is_unspaced, map(chr, range(0xE00, 0xD800)))) + "\U00020000-\U0003ffff"
# Vowel signs and accents, which `\w` does not take for parts of a word.
_MARKS = [mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark).startswith("M")]
MARKS = _character_class(mark for mark in _MARKS if not _is_unspaced(mark))

_ASCII_WORD = re.compile(r"[a-z0-9]{1,40}")
_WORD = re.compile(rf"(?:[^\W_{UNSPACED}]|[{MARKS}]){{1,40}}")
_PAIR = re.compile(rf"(?=([{UNSPACED}]{{2}}|(?<![{UNSPACED}])[{UNSPACED}](?![{UNSPACED}])))")
# A Korean noun may be one syllable, with its particle after it.
_FIRST_SYLLABLE = re.compile("(?<![가-힣])[가-힣](?=[가-힣])")

# The stemmer for each script that has essentially one, by the first word of its letters' names.
_BY_SCRIPT = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "HEBREW": "yiddish",
    "TAMIL": "tamil",
}
# Nothing tells which language a word is of, so the others are tried on a query's words: see `roots_of`.
_OTHER_LANGUAGES = sorted({*Stemmer.algorithms()} - {*_BY_SCRIPT.values(), "english", "porter"})
# Some stemmer would cut almost any word to fewer letters.
_SHORTEST_ROOT = 4

_FUNCTION_WORDS = """
    a about again all also am an and any are as at be been being both but by can could d did do does doing for from had
    has have having he her here hers him his how i if in into is it its just ll m me my of on or our re s she should so
    some t than that the their them then there these they this those to too us ve very was we were what when where which
    while who whom whose why will with would you your
"""
# The forms that a stemmer cannot relate. A question has the first of each, and its answer often another.
_IRREGULAR = """
    become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought catch:caught child:children
    choose:chose,chosen come:came draw:drew,drawn drink:drank drive:drove,driven eat:ate,eaten fall:fell feel:felt
    find:found fly:flew,flown forget:forgot get:got,gotten give:gave,given go:went,gone,goes grow:grew,grown hear:heard
    hold:held keep:kept know:knew,known leave:left lose:lost make:made meet:met pay:paid ride:rode run:ran say:said
    see:saw,seen sell:sold send:sent sing:sang,sung sleep:slept speak:spoke,spoken spend:spent swim:swam take:took,taken
    teach:taught tell:told think:thought throw:threw wear:wore win:won write:wrote,written
"""
# Short ones, such as "a" and "in", are words of other languages too.
_ALSO_FOREIGN = {"also", "are", "can", "had", "has", "her", "was", "will"}
_ONLY_ENGLISH = {word for word in _FUNCTION_WORDS.split() if len(word) > 2} - _ALSO_FOREIGN


def _base_forms() -> dict[str, str]:
    """Maps each irregular form to its base, and each function word to the empty string."""
    bases = dict.fromkeys(_FUNCTION_WORDS.split(), "")
    for entry in _IRREGULAR.split():
        base, forms = entry.split(":")
        bases |= dict.fromkeys(forms.split(","), base)
    return bases


_READ_AS = _base_forms()


class _PerThread(threading.local):
    """This gives each thread stemmers of its own, since one must not be shared."""

    def __init__(self) -> None:
        # They have no cache, whose upkeep costs more than it saves.
        self.stemmers = {language: Stemmer.Stemmer(language, 0) for language in Stemmer.algorithms()}


_local = _PerThread()


def terms(text: str) -> list[str]:
    """Returns the stems of the text's words, less English function words, and then its pairs of unspaced letters."""
    if text.isascii():
        words = _ASCII_WORD.findall(text.lower())
        # Each word is its own default, so only those in the table change.
        stems: list[str] = _local.stemmers["english"].stemWords(filter(None, map(_READ_AS.get, words, words)))
        return stems
    text = unicodedata.normalize("NFKC", text).casefold()
    return [*filter(None, map(_term_of, _WORD.findall(text))), *_PAIR.findall(text), *_FIRST_SYLLABLE.findall(text)]


def plain_words(text: str) -> list[str]:
    """Returns about what `terms` does, but unstemmed, so that each word can be searched for in another text."""
    return [word for word in _WORD.findall(text.casefold()) if _READ_AS.get(word, word)] + _PAIR.findall(text)


def is_english(text: str) -> bool:
    return not _ONLY_ENGLISH.isdisjoint(_ASCII_WORD.findall(text.lower()))


def stem(word: str) -> str:
    """Returns the stem of a word in lower case, by its script's language. For the Latin script that is English."""
    language = "english" if word.isascii() else _BY_SCRIPT.get(_script_of(word), "english")
    return str(_local.stemmers[language].stemWord(word))


@lru_cache(maxsize=4096)
def roots_of(word: str) -> frozenset[tuple[str, str]]:
    """Returns each other language with the word's stem in it. Two words that share a pair may be forms of one."""
    stems = ((language, _local.stemmers[language].stemWord(word)) for language in _OTHER_LANGUAGES)
    return frozenset((language, root) for language, root in stems if len(root) >= _SHORTEST_ROOT)


def stemmer_for(text: str) -> Callable[[str], str]:
    """Returns what stems the words of a query, and of what is searched for it."""
    return stem if is_english(text) else _shortest_stem


def common_start(first: str, second: str) -> str:
    """Returns the longest text with which both words begin."""
    if second.startswith(first):
        return first
    length = 0
    most = min(len(first), len(second))
    while length < most and first[length] == second[length]:
        length += 1
    return first[:length]


def _shortest_stem(word: str) -> str:
    own = stem(word)
    # A stemmer may also change letters, and only what the word has can be searched for.
    starts = sorted(common_start(word, root) for _, root in roots_of(word))
    return min([own, *(start for start in starts if len(start) >= _SHORTEST_ROOT)], key=len)


@lru_cache(maxsize=2**14)
def _term_of(word: str) -> str:
    if not word.isascii() and _script_of(word) == "LATIN":
        # People leave accents out, and a plural may add one.
        word = "".join(letter for letter in unicodedata.normalize("NFD", word) if not unicodedata.combining(letter))
    return stem(_READ_AS.get(word, word))


def _script_of(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]

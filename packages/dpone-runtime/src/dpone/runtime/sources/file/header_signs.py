"""Weighs the signs that a first row of text names its columns, and is not one of their rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from math import prod

from dpone.runtime.sources.file.header_words import is_column_word, may_be_column_word

# How likely a value is to show each sign. One `_WORD` settles a row of up to three cells.
_WORD, _HINT, _STYLE = 0.002, 0.03, 0.04
_PROOF = 0.01
_IDENTIFIER = re.compile(r"[^\W\d_]+(_[^\W_]+)+|[A-Za-z][a-z]+([A-Z]+[a-z]*)+")


def names_its_columns(columns: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Each column comes as its first cell, and the values below that."""
    # Among many columns some differ by chance, so one that does not counts against a header.
    return prod(min(2 * _chance(name, values), 1.5) for name, values in columns) <= _PROOF


def _is_named(name: str, values: Sequence[str], is_word: Callable[[str], object]) -> bool:
    """Not in a list of such words, nor as `ID` above `NO` and `SE`."""
    if not is_word(name):
        return False
    is_code = name.isupper() and {(len(v), v.isupper()) for v in values} == {(len(name), True)}
    some = set(values[:50])
    return not is_code and 3 * sum(bool(is_word(value)) for value in some) <= len(some)


def _chance(name: str, values: Sequence[str]) -> float:
    """That a value would stand out from the others as this cell does."""
    chance = 1.0
    for trait in _TRAITS:
        seen = Counter(map(trait, values))
        if trait(name) not in seen:
            # Good and Turing's estimate for something that has not been seen yet.
            chance = min(chance, ([*seen.values()].count(1) + 1) / (len(values) + 1))
    lower = bool(values) and name.islower() and all(value[0].isupper() for value in values)
    if lower or _is_named(name, values, _IDENTIFIER.fullmatch):
        chance = min(chance, _STYLE)
    if _is_named(name, values, is_column_word):
        return chance * _WORD
    return chance * (_HINT if _is_named(name, values, may_be_column_word) else 1)


def _alphabet(text: str) -> str:
    return unicodedata.name(next(filter(str.isalpha, text), "0"), "").partition(" ")[0]


_TRAITS: tuple[Callable[[str], Hashable], ...] = (
    str,
    len,
    _alphabet,
    lambda text: (text.islower(), text.isupper()),
    lambda text: " " in text,
    lambda text: any(map(str.isdigit, text)),
)

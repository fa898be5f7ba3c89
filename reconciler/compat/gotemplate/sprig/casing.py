"""Sprig's functions that change the case of letters. Go maps one character to one, so ß has no upper case."""

import re
import unicodedata
from collections.abc import Callable

from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.sprig.strings import SPACE
from reconciler.compat.gotemplate.values import Function, runes

_CONNECTORS = "-_" + SPACE

# These patterns match a string of classes, one for each character: see `_class_of`.
_WORD = re.compile(r"[_ ]+|\.[._]*|9+|Aa+|A+?(?=Aa)|A+|a+|\?+")
_CAMEL_PART = re.compile(r"(_*)([^_]*)")


def _upper(character: str) -> str:
    return next((mapped for mapped in (character.upper(), character.title()) if len(mapped) == 1), character)


def _title(character: str) -> str:
    return mapped if len(mapped := character.title()) == 1 else character


def _lower(character: str) -> str:
    return character.lower()[0]


def _to_upper(text: str) -> str:
    return text.upper() if text.isascii() else "".join(map(_upper, runes(text)))


def _to_lower(text: str) -> str:
    return text.lower() if text.isascii() else "".join(map(_lower, runes(text)))


def _map_initials(text: str, separates: Callable[[str], bool], change: Callable[[str], str]) -> str:
    text = runes(text)
    return "".join(change(this) if separates(last) else this for last, this in zip(" " + text, text, strict=False))


def _separates_titles(character: str) -> bool:
    return not (character.isalnum() or character == "_") if character.isascii() else character in SPACE


def _swap_case(text: str) -> str:
    swapped, word_start = [], True
    for character in runes(text):
        category = unicodedata.category(character)
        if category in ("Lu", "Lt"):
            swapped.append(_lower(character))
        elif category == "Ll":
            swapped.append(_title(character) if word_start else _upper(character))
        else:
            swapped.append(character)
        word_start = character in SPACE
    return "".join(swapped)


def _class_of(character: str) -> str:
    """Classifies a character: space, dash `_`, punctuation `.`, number `9`, upper `A`, other letter `a`, else `?`."""
    if character in _CONNECTORS:
        return " " if character in SPACE else "_"
    category = unicodedata.category(character)
    ideograph = "\u4e00" <= character <= "\u9fcc" or "\u3400" <= character <= "\u4d85"
    if category[0] == "L" and not ideograph:
        return "A" if category == "Lu" else "a"
    return {"P": ".", "N": "9"}.get(category[0], "?")


def _delimit(text: str, delimiter: str) -> str:
    """Splits the text into lower-case words, and joins them with the delimiter."""
    spend(10 * len(text))
    words = list(_WORD.finditer("".join(map(_class_of, text))))
    kinds = "".join(word[0][0] for word in words).replace(" ", "_")
    breaks = _word_breaks(kinds)
    parts = []
    for index, (kind, match) in enumerate(zip(kinds, words, strict=True)):
        word = text[match.start() : match.end()]
        if index in breaks:
            parts.append(delimiter)
        parts.append(delimiter * len(word) if kind == "_" else _to_lower(word) if kind == "A" else word)
    return "".join(parts)


def _word_breaks(kinds: str) -> set[int]:
    """Finds where words start. A number joins the word before it unless lower case follows: `http2`, `http_2xx`."""
    groups = re.finditer(r"9[a9]*|[Aa?](?:9(?!a))?", kinds)
    return {group.start() for group in groups if group.start() and kinds[group.start() - 1] not in "_."}


def _camel_case(text: str) -> str:
    text = runes(text)
    spend(6 * len(text))
    classes = "".join("_" if character in _CONNECTORS else "a" for character in text)
    if "a" not in classes:
        return text + text[-1:]  # Sprig repeats the last of a string of connectors.
    parts = []
    for match in _CAMEL_PART.finditer(classes):
        connectors, word = text[match.start(1) : match.end(1)], text[match.start(2) : match.end(2)]
        parts += [connectors[:-1] if word and match.start() else connectors, _capitalise(word)]
    return "".join(parts)


def _capitalise(word: str) -> str:
    capitals = next((index for index, character in enumerate(word) if _class_of(character) != "A"), len(word))
    return _to_upper(word[:1]) + _to_lower(word[1:capitals]) + word[max(capitals, 1) :]


FUNCTIONS = {
    "upper": Function("string", _to_upper),
    "lower": Function("string", _to_lower),
    "title": Function("string", lambda text: _map_initials(text, _separates_titles, _title)),
    "untitle": Function("string", lambda text: _map_initials(text, SPACE.__contains__, _lower)),
    "swapcase": Function("string", _swap_case),
    "snakecase": Function("string", lambda text: _delimit(text, "_")),
    "kebabcase": Function("string", lambda text: _delimit(text, "-")),
    "camelcase": Function("string", _camel_case),
}

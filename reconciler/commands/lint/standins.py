"""Makes up a string, number or boolean that fits a variable's schema."""

import re
import string
import warnings
from collections.abc import Iterator
from importlib import import_module

from api.objects import Json, Object
from reconciler.compat.schema import Schema
from reconciler.compat.schema.structure import INT_OR_STRING

_WORD = "sample"
_LONGEST = 4096
_UUID = "00000000-0000-{}000-8000-00000000000{{}}"
# `{}` takes a digit, to tell the items of a list apart.
_FORMATS = {
    "bsonobjectid": "0" * 23 + "{}",
    "byte": "c2FtcGx{}",
    "cidr": "10.{}.0.0/16",
    "creditcard": "4111111111111111",
    "date": "203{}-01-02",
    "datetime": "203{}-01-02T03:04:05Z",
    "duration": "{}m",
    "email": "sample{}@example.com",
    "hexcolor": "#00000{}",
    "hostname": "sample{}.example.com",
    "ipv4": "192.0.2.{}",
    "ipv6": "2001:db8::{}",
    "isbn": "0000000000",
    "isbn10": "0000000000",
    "isbn13": "0000000000000",
    "mac": "02:00:00:00:00:0{}",
    "rgbcolor": "rgb(0,0,{})",
    "ssn": "000-00-000{}",
    "uri": "https://example.com/{}",
    "uuid": _UUID.format(4),
    **{f"uuid{version}": _UUID.format(version) for version in (3, 4, 5)},
}
_ALPHABET = string.ascii_lowercase + "1234567890" + string.ascii_uppercase + string.punctuation + " "
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s", "NOT_DIGIT": r"\D", "NOT_WORD": r"\W", "NOT_SPACE": r"\S"}
# What Go's dialect has and Python's lacks, each as a part of it that Python can read.
_GO_ONLY = {
    "[:alpha:]": "a-zA-Z",
    "[:alnum:]": "a-zA-Z0-9",
    "[:digit:]": "0-9",
    "[:xdigit:]": "0-9a-f",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:space:]": r"\s",
    r"\pL": "a",
    r"\p{L}": "a",
    r"\p{Ll}": "a",
    r"\p{Lu}": "A",
    r"\pN": "1",
    r"\p{N}": "1",
    r"\z": "$",
}


def stand_in(schema: Object, position: int = 0) -> Json:
    """Returns a value that fits, or else any of the right type. Each `position` gives another, where there are more."""
    checker, fitting, candidates = Schema(schema), [], []
    for candidate in _candidates(schema):
        candidates.append(candidate)
        if candidate not in fitting and not checker.validate(candidate):
            fitting.append(candidate)
            if len(fitting) > position:
                break
    return (fitting or candidates[:1])[-1]


def may_be_stand_in(value: Json) -> bool:
    return _WORD in value if isinstance(value, str) else type(value) in (int, float)


def _candidates(schema: Object) -> Iterator[Json]:
    if schema.get("enum"):
        yield from schema["enum"]
    elif schema.get("type") == "boolean":
        yield from (False, True)
    elif schema.get("type") in ("integer", "number"):
        yield from _numbers(schema)
    else:
        yield from _strings(schema)
        yield from _numbers(schema) if schema.get(INT_OR_STRING) else ()
    for branch in (*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _candidates({"type": schema.get("type"), **branch})


def _numbers(schema: Object) -> Iterator[float]:
    least, most = schema.get("minimum"), schema.get("maximum")
    start = 1 if least is None else least
    yield from range(start, start + 10)
    if most is not None:
        yield from range(most, most - 10, -1)
        if least is not None:
            yield (least + most) / 2


def _strings(schema: Object) -> Iterator[str]:
    least, most = min(schema.get("minLength", 0), _LONGEST), schema.get("maxLength", _LONGEST)
    if form := _FORMATS.get(schema.get("format", "").replace("-", "")):
        yield from map(form.format, range(1, 10))
    yield _WORD.ljust(least, "a")[:most]
    if pattern := schema.get("pattern"):
        yield from _matching(pattern, least)
    yield from (f"{letter}{_WORD}".ljust(least, "a")[:most] for letter in string.ascii_lowercase)


def _matching(pattern: str, least: int) -> Iterator[str]:
    """Yields strings that may match a pattern, with ever more repetitions."""
    for theirs, ours in _GO_ONLY.items():
        pattern = pattern.replace(theirs, ours)
    try:
        with warnings.catch_warnings(action="ignore"):
            # The standard library has no public parser of regular expressions.
            tree = import_module("re._parser").parse(pattern)
    except (re.error, OverflowError, RecursionError):
        return
    for variant in range(10):
        for length in dict.fromkeys((max(least, 1), least + 1, least + 2, 0)):
            spare = [max(length - len(_spell(tree, variant, [0])), 0)]
            text = _spell(tree, variant, spare)
            yield from (text, text.ljust(least, "a"), text.rjust(least, "a"))


def _spell(tree: Json, variant: int, spare: list[int]) -> str:
    """Spells one match of a parsed pattern. Optional repetitions use up `spare[0]` characters between them."""
    text = ""
    for code, argument in tree:
        match str(code):
            case "LITERAL":
                text += chr(argument)
            case "ANY" | "NOT_LITERAL" | "IN":
                text += _character(str(code), argument, variant)
            case "BRANCH":
                text += _spell(argument[1][variant % len(argument[1])], variant, spare)
            case "SUBPATTERN":
                text += _spell(argument[3], variant, spare)
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _repeat(*argument, variant=variant, spare=spare)
    return text[:_LONGEST]


def _repeat(least: int, most: int, body: Json, *, variant: int, spare: list[int]) -> str:
    once = _spell(body, variant, [0])
    extra = min(most - least, spare[0] // len(once)) if once else 0
    spare[0] -= extra * len(once)
    if not (count := min(least + extra, _LONGEST)):
        return ""
    return _spell(body, variant, spare) + once * (count - 1)


def _character(code: str, argument: Json, variant: int) -> str:
    if code != "IN":
        allowed = [char for char in _ALPHABET if code == "ANY" or ord(char) != argument]
    else:
        negated = str(argument[0][0]) == "NEGATE"
        allowed = [char for char in _ALPHABET if any(_is_member(char, *each) for each in argument) != negated]
    return allowed[variant % len(allowed)] if allowed else ""


def _is_member(char: str, code: object, argument: Json) -> bool:
    match str(code):
        case "LITERAL":
            return bool(ord(char) == argument)
        case "RANGE":
            return bool(argument[0] <= ord(char) <= argument[1])
        case "CATEGORY":
            return bool(re.match(_CATEGORIES[str(argument).removeprefix("CATEGORY_")], char))
    return False

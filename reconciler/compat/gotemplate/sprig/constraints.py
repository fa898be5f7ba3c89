"""`semverCompare`: the constraint language of Masterminds/semver 3.4."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.sprig.versions import IDENTIFIERS, Version, parse_version
from reconciler.compat.gotemplate.values import Function

_SPACE = r"[ \t\n\f\r]"
_PART = r"[0-9xX*|]++"
_VERSION = rf"v?{_PART}(?:\.{_PART}){{0,2}}(?:-{IDENTIFIERS})?(?:\+{IDENTIFIERS})?"
_OPERATOR = r"(?:!=|>=|=>|<=|=<|~>|[=><~^]|)"
_HYPHEN_RANGE = re.compile(rf"{_SPACE}*+({_VERSION}){_SPACE}++-{_SPACE}++({_VERSION}){_SPACE}*+")
_TERM = re.compile(rf"({_OPERATOR}){_SPACE}*+({_VERSION})")
_SPACED_TERM = rf"{_OPERATOR}{_SPACE}*+{_VERSION}"
_CONJUNCTION = re.compile(rf"{_SPACE}*+{_SPACED_TERM}(?:(?:{_SPACE}*+,|{_SPACE}){_SPACE}*+{_SPACED_TERM})*+{_SPACE}*+")
_NUMBERS_AND_SUFFIX = re.compile(r"v?([^-+]*)([^+]*)")
_WILDCARDS = ("x", "X", "*")


@dataclass(frozen=True)
class _Bound:
    """A version in a constraint. `given` counts the numbers before any wildcard or gap; the others are 0."""

    version: Version
    given: int

    def prefix_order(self, version: Version, length: int) -> int:
        ours, theirs = _numbers(self.version)[:length], _numbers(version)[:length]
        return (theirs > ours) - (theirs < ours)


def _numbers(version: Version) -> tuple[int, int, int]:
    return version.major, version.minor, version.patch


def _parse_bound(text: str) -> _Bound:
    numbers, prerelease = _NUMBERS_AND_SUFFIX.findall(text)[0]
    parts = numbers.split(".")
    given = next((index for index, part in enumerate(parts) if part in _WILDCARDS), len(parts))
    return _Bound(parse_version(".".join([*parts[:given], "0", "0", "0"][:3]) + prerelease), given)


def _tilde(version: Version, bound: _Bound) -> bool:
    if version.compare(bound.version) < 0:
        return False
    if _numbers(bound.version) == (0, 0, 0) and bound.given in (0, 3):
        return True
    return bound.prefix_order(version, min(bound.given, 2)) == 0


def _caret(version: Version, bound: _Bound) -> bool:
    if version.compare(bound.version) < 0:
        return False
    if bound.version.major or bound.given == 1:
        return bound.prefix_order(version, 1) == 0
    return bound.prefix_order(version, 2 if bound.version.minor or bound.given == 2 else 3) == 0


def _equal(version: Version, bound: _Bound) -> bool:
    return version.compare(bound.version) == 0 if bound.given == 3 else _tilde(version, bound)


def _different(version: Version, bound: _Bound) -> bool:
    if bound.given not in (1, 2):
        return version.compare(bound.version) != 0
    return bound.prefix_order(version, bound.given) != 0 or (bound.given == 2 and version.pre != bound.version.pre)


def _above(version: Version, bound: _Bound) -> bool:
    return (bound.prefix_order(version, bound.given) if bound.given in (1, 2) else version.compare(bound.version)) > 0


def _at_most(version: Version, bound: _Bound) -> bool:
    if bound.given == 3:
        return version.compare(bound.version) <= 0
    return bound.prefix_order(version, bound.given or 2) <= 0


def _at_least(version: Version, bound: _Bound) -> bool:
    return version.compare(bound.version) >= 0


_OPERATORS: Mapping[str, Callable[[Version, _Bound], bool]] = {
    "": _equal,
    "=": _equal,
    "!=": _different,
    ">": _above,
    "<": lambda version, bound: not _at_least(version, bound),
    ">=": _at_least,
    "=>": _at_least,
    "<=": _at_most,
    "=<": _at_most,
    "~": _tilde,
    "~>": _tilde,
    "^": _caret,
}


def _parse_conjunction(text: str) -> list[tuple[str, _Bound]]:
    if not _CONJUNCTION.fullmatch(text):
        raise Fault("improper version constraint")
    return [(operator, _parse_bound(bound)) for operator, bound in _TERM.findall(text)]


def _satisfies(version: Version, terms: list[tuple[str, _Bound]]) -> bool:
    # A prerelease is considered only by a group of terms that names one.
    if version.pre and not any(bound.version.pre for _, bound in terms):
        return False
    return all(_OPERATORS[operator](version, bound) for operator, bound in terms)


def _compare(constraint: str, text: str) -> bool:
    spend(50 + 10 * len(constraint) + len(constraint) ** 2 // 32)  # Looking for ranges can take quadratic time.
    alternatives = [_parse_conjunction(part) for part in _HYPHEN_RANGE.sub(r">= \1, <= \2 ", constraint).split("||")]
    version = parse_version(text)
    return any(_satisfies(version, terms) for terms in alternatives)


FUNCTIONS = {"semverCompare": Function("string string", _compare)}

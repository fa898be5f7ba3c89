"""The values that `semver` returns, with the methods of Masterminds/semver's Version."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.values import MAX_UINT64, Function, Int, Map, Struct, Uint64

IDENTIFIERS = r"[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+"
_VERSION = re.compile(rf"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(?:-({IDENTIFIERS}))?(?:\+({IDENTIFIERS}))?")
_LEADING_ZERO = re.compile(r"(?:^|\.)0[0-9]++(?:\.|$)")
_POINTER = "*semver.Version"


@dataclass(frozen=True, eq=False)
class Version(Struct):
    major: int
    minor: int
    patch: int
    pre: str = ""
    metadata: str = ""
    original: str = ""
    pointer: bool = True

    def __str__(self) -> str:
        spend(len(self.original) // 32)
        suffix = f"{'-' * bool(self.pre)}{self.pre}{'+' * bool(self.metadata)}{self.metadata}"
        return f"{self.major}.{self.minor}.{self.patch}{suffix}"

    @property
    def go_type(self) -> str:
        return _POINTER if self.pointer else _POINTER[1:]

    def fields(self) -> Map:
        numbers = {"major": Uint64(self.major), "minor": Uint64(self.minor), "patch": Uint64(self.patch)}
        return {**numbers, "pre": self.pre, "metadata": self.metadata, "original": self.original}

    def methods(self) -> Mapping[str, Function]:
        return _POINTER_METHODS if self.pointer else _VALUE_METHODS

    @cached_property
    def _precedence(self) -> tuple[Any, ...]:
        parts = [(0, n, "") if (n := _uint64(part)) is not None else (1, 0, part) for part in self.pre.split(".")]
        return self.major, self.minor, self.patch, not self.pre, parts

    def compare(self, other: "Version") -> int:
        spend(5 + len(self.pre) + len(other.pre))
        return (self._precedence > other._precedence) - (self._precedence < other._precedence)


def _uint64(text: str) -> int | None:
    digits = text.lstrip("0") or "0"
    return int(digits) if text.isdigit() and len(digits) <= 20 and int(digits) <= MAX_UINT64 else None


def parse_version(text: str) -> Version:
    """Parses a version as leniently as Sprig does: `v1.2` is 1.2.0."""
    spend(30 + len(text))
    if match := _VERSION.fullmatch(text):
        major, minor, patch = (_uint64(digits or "0") for digits in match.group(1, 2, 3))
        pre = match[4] or ""
        if major is not None and minor is not None and patch is not None and not _LEADING_ZERO.search(pre):
            return Version(major, minor, patch, pre, match[5] or "", text)
    raise Fault("invalid semantic version")


def _derive(version: Version, **changes: Any) -> Version:
    derived = replace(version, pointer=False, **changes)
    return replace(derived, original=f"{'v' * version.original.startswith('v')}{derived}")


def _release(version: Version, major: int, minor: int, patch: int) -> Version:
    numbers = {"major": major & MAX_UINT64, "minor": minor & MAX_UINT64, "patch": patch & MAX_UINT64}
    return _derive(version, pre="", metadata="", **numbers)


def _with_suffix(version: Version, field: str, text: str) -> Version:
    spend(len(text))
    if text and (not re.fullmatch(IDENTIFIERS, text) or (field == "pre" and _LEADING_ZERO.search(text))):
        raise Fault("invalid prerelease or metadata")
    return _derive(version, **{field: text})


def _comparison(decide: Callable[[int], Any]) -> Function:
    return Function(_POINTER, lambda version, other: decide(version.compare(other)))


_VALUE_METHODS = {
    "String": Function("", str),
    "Value": Function("", str),
    "Major": Function("", lambda version: Uint64(version.major)),
    "Minor": Function("", lambda version: Uint64(version.minor)),
    "Patch": Function("", lambda version: Uint64(version.patch)),
    "Prerelease": Function("", lambda version: version.pre),
    "Metadata": Function("", lambda version: version.metadata),
    "IncMajor": Function("", lambda v: _release(v, v.major + 1, 0, 0)),
    "IncMinor": Function("", lambda v: _release(v, v.major, v.minor + 1, 0)),
    # The next patch after a prerelease is that release itself.
    "IncPatch": Function("", lambda v: _release(v, v.major, v.minor, v.patch + (not v.pre))),
    "SetPrerelease": Function("string", lambda version, text: _with_suffix(version, "pre", text)),
    "SetMetadata": Function("string", lambda version, text: _with_suffix(version, "metadata", text)),
}
_POINTER_METHODS = {
    **_VALUE_METHODS,
    "Original": Function("", lambda version: version.original),
    "Compare": _comparison(Int),
    "Equal": _comparison(lambda order: order == 0),
    "LessThan": _comparison(lambda order: order < 0),
    "LessThanEqual": _comparison(lambda order: order <= 0),
    "GreaterThan": _comparison(lambda order: order > 0),
    "GreaterThanEqual": _comparison(lambda order: order >= 0),
}

FUNCTIONS = {"semver": Function("string", parse_version)}

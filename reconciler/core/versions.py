"""Kubernetes versions, read leniently and ordered with their build metadata."""

import functools
import re
from dataclasses import dataclass

_IDENTIFIERS = r"[0-9A-Za-z-]{1,256}(?:\.[0-9A-Za-z-]{1,256})*"
_NUMBER = r"([0-9]{1,19})"
_VERSION = re.compile(rf"v?{_NUMBER}(?:\.{_NUMBER}(?:\.{_NUMBER}(?:-({_IDENTIFIERS}))?(?:\+({_IDENTIFIERS}))?)?)?")


class VersionError(ValueError):
    """A version cannot be read, or cannot follow another."""


@dataclass(frozen=True)
class Version:
    major: int
    minor: int
    patch: int
    prerelease: tuple[str, ...]
    build: tuple[str, ...]

    def __str__(self) -> str:
        tags = (f"{sign}{'.'.join(parts)}" for sign, parts in (("-", self.prerelease), ("+", self.build)) if parts)
        return f"v{self.major}.{self.minor}.{self.patch}{''.join(tags)}"

    @property
    def precedence(self) -> tuple[int, int, int, bool, list[tuple[int, str]]]:
        """Returns a sort key in semantic versioning's order, which ignores build metadata."""
        return self.major, self.minor, self.patch, not self.prerelease, list(map(_identifier, self.prerelease))

    def is_later_than(self, other: "Version") -> bool:
        """Returns whether this version is later. Of two builds that differ in a word, each counts as later."""
        if self.precedence != other.precedence:
            return self.precedence > other.precedence
        for mine, theirs in zip(self.build, other.build, strict=False):
            if _identifier(mine) != _identifier(theirs):
                return not (mine.isdigit() or theirs.isdigit()) or _identifier(mine) > _identifier(theirs)
        return len(self.build) > len(other.build)

    def is_unordered_with(self, other: "Version") -> bool:
        return self.is_later_than(other) and other.is_later_than(self)


@functools.lru_cache(maxsize=1024)
def parse_version(text: str) -> Version:
    if not (match := _VERSION.fullmatch(text.strip())):
        raise VersionError(f"{text!r} is not a version such as v1.34.0")
    major, minor, patch = (int(number or 0) for number in match.groups()[:3])
    prerelease, build = (tuple(tag.split(".")) if tag else () for tag in match.groups()[3:])
    return Version(major, minor, patch, prerelease, build)


def _identifier(text: str) -> tuple[int, str]:
    """Returns a sort key: numbers sort by value, and before words."""
    return (0, text.lstrip("0").zfill(256)) if text.isdigit() else (1, text)

"""Reads and edits a container's arguments, in each spelling that Go takes: `--v=2`, `-v=2`, `--v 2`, `--flag`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

FEATURE_GATES = "--feature-gates"
_BOOLEANS = ("true", "false")


class _Use(NamedTuple):
    start: int
    end: int
    value: str


def _uses(args: Sequence[str], flag: str, boolean: bool = False) -> Iterator[_Use]:
    for index, arg in enumerate(args):
        name, equals, value = arg.partition("=")
        if name.lstrip("-") != flag.lstrip("-") or name.startswith("-") != flag.startswith("-"):
            continue
        following = args[index + 1] if index + 1 < len(args) else "-"
        # A word after a boolean flag is a subcommand, not its value.
        if equals or following.startswith("-") or (boolean and following not in _BOOLEANS):
            yield _Use(index, index + 1, value)
        else:
            yield _Use(index, index + 2, following)


def has_flag(args: Sequence[str], flag: str) -> bool:
    return any(_uses(args, flag))


def with_flags(args: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Returns the arguments with each given flag set once: where it first appeared, or else at the end."""
    edited = list(args)
    for flag, value in values.items():
        uses = list(_uses(edited, flag, boolean=value in _BOOLEANS))
        for use in reversed(uses):
            del edited[use.start : use.end]
        edited.insert(uses[0].start if uses else len(edited), f"{flag}={value}")
    return edited


def feature_gates(args: Sequence[str]) -> dict[str, str]:
    """Returns the feature gates that are set, with their values as written."""
    pairs = (gate.partition("=") for use in _uses(args, FEATURE_GATES) for gate in use.value.split(","))
    return {name.strip(): value.strip() for name, _, value in pairs if name.strip()}

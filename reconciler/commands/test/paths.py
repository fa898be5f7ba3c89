"""Paths to a field, as `plan` and `explain` print them, and with list items chosen by a key."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from api.objects import Json, dig
from reconciler.core.plan.changes import ABSENT
from reconciler.core.plan.provenance import value_at

_STEP = re.compile(r"""(?:^|(?<!^)\.)([\w-]+)|\[(?:"([^"]*)"|'([^']*)'|([^\[\]"'=]+)(?:=([^\[\]]*))?)\]""")
_FORM = "must be of the form spec.files[0].path, metadata.labels[example.com/team] or spec.args[name=v].value"


class Step(NamedTuple):
    key: str
    having: str | None  # With it, the step chooses the list item whose `key` has this value.
    written: str  # The path up to and including this step.


def parse_path(text: str) -> list[Step]:
    """Raises ValueError for text that is not a path."""
    steps: list[Step] = []
    position, text = 0, text.removeprefix("$").removeprefix(".")
    while position < len(text) or not steps:
        if not (match := _STEP.match(text, position)):
            raise ValueError(_FORM)
        *keys, having = match.groups()
        position = match.end()
        key = next(each for each in keys if each is not None)
        steps.append(Step(key, having and having.strip("\"'"), text[:position]))
    return steps


def find(value: Json, path: str) -> tuple[Json, str]:
    """Returns the value at a path, or ABSENT and what is there instead. Raises LookupError if several items match."""
    parent = "the object"
    for step in parse_path(path):
        if step.having is None:
            below = value_at(value, (step.key,))
        else:
            below, *others = [*_items(value, step)] or [ABSENT]
            if others:
                raise LookupError(f"{step.written} matches {len(others) + 1} items; choose one by its index")
        if below is ABSENT:
            return ABSENT, f"{step.written} is not set; {parent} {_holds(value)}"
        value, parent = below, step.written
    return value, ""


def _items(value: Json, step: Step) -> Iterator[Json]:
    for item in value if isinstance(value, list) else ():
        found = dig(item, step.key)
        if found is not None and step.having == (found if isinstance(found, str) else json.dumps(found)):
            yield item


def _holds(value: Json) -> str:
    if isinstance(value, dict):
        return f"has {', '.join(value)}" if value else "is empty"
    return f"is a list of {len(value)}" if isinstance(value, list) else "is not an object or a list"

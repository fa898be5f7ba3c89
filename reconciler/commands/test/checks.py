"""Compares what a case expects with what happened. A check that fails gives lines that say how."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from api.objects import Json, Object, format_path, same
from reconciler.commands.plan.report import Action, ClusterReport, Effect
from reconciler.commands.screen import show_value
from reconciler.commands.test.cases import NO_IMPACT, Expectation, MachineCounts
from reconciler.commands.test.outcomes import Outcome
from reconciler.commands.test.paths import find
from reconciler.commands.test.snapshots import Snapshots
from reconciler.commands.test.suites import Test
from reconciler.compat import goyaml
from reconciler.compat.schema.patterns import compiled
from reconciler.core.plan.changes import ABSENT

_MOST_LINES = 60


@dataclass(frozen=True)
class Failure:
    where: str
    message: str
    details: Sequence[str] = ()


class _Mismatch(Exception):
    def __init__(self, message: str, details: Sequence[str] = ()) -> None:
        rest = len(details) - _MOST_LINES
        self.message, self.details = message, [*details[:_MOST_LINES], *([f"and {rest:,} more lines"] * (rest > 0))]


def failures_of(test: Test, outcome: Outcome, snapshots: Snapshots) -> Iterator[Failure]:
    if outcome.error and not (outcome.cause and test.case.expect[0].check == "error"):
        yield Failure(test.where(), "the Cluster fails", [outcome.error])
        return
    for index, expected in enumerate(test.case.expect):
        try:
            if expected.check == "error":
                _check_error(expected.error, outcome)
            elif expected.check in ("impact", "machines"):
                assert outcome.report
                _check_edit(expected, outcome.report, outcome.objects)
            elif expected.check == "snapshot":
                _check_snapshot(test.case.name, expected, outcome.objects, snapshots)
            else:
                _check_value(expected, outcome.objects)
        except _Mismatch as mismatch:
            message = ": ".join(filter(None, (expected.place, mismatch.message)))
            yield Failure(test.where("expect", index), message, mismatch.details)


def _check_error(text: str, outcome: Outcome) -> None:
    if text not in outcome.cause:
        found = "the error is another" if outcome.error else "there is none"
        raise _Mismatch(
            f"expected an error with {show_value(text)}, but {found}", [outcome.error] * bool(outcome.error)
        )


def _look_up(expected: Expectation, objects: Mapping[str, Object], *, may_lack: bool = False) -> Json:
    if expected.role not in objects:
        if may_lack and not expected.path:
            return ABSENT
        raise _Mismatch("the Cluster has no such role; it has these", list(objects))
    try:
        value, why_not = find(objects[expected.role], expected.path) if expected.path else (objects[expected.role], "")
    except LookupError as error:
        raise _Mismatch(str(error)) from None
    if value is ABSENT and not may_lack:
        raise _Mismatch(why_not.removeprefix(f"{expected.path} "))
    return value


def _check_value(expected: Expectation, objects: Mapping[str, Object]) -> None:
    value = _look_up(expected, objects, may_lack=not expected.exists)
    match expected.check:
        case "exists" if not expected.exists and value is not ABSENT:
            raise _Mismatch("should not exist, but is", _lines(value))
        case "equals" if not same(expected.equals, value):
            raise _difference(expected.equals, value)
        case "contains" if not _contains(value, expected.contains):
            raise _Mismatch(f"does not contain {show_value(expected.contains)}; it is", _lines(value))
        case "matches" if not (isinstance(value, str) and compiled(expected.matches).search(value)):
            raise _Mismatch(f"is not text that matches {expected.matches}; it is", _lines(value))


def _contains(value: Json, part: Json) -> bool:
    if isinstance(value, str):
        return isinstance(part, str) and part in value
    if isinstance(value, list):
        return any(_has_fields(item, part) for item in value)
    return isinstance(value, dict) and _has_fields(value, part)


def _has_fields(value: Json, part: Json) -> bool:
    if isinstance(value, dict) and isinstance(part, dict):
        return all(key in value and _has_fields(value[key], each) for key, each in part.items())
    return same(value, part)


def _check_snapshot(name: str, expected: Expectation, objects: Mapping[str, Object], snapshots: Snapshots) -> None:
    value = _look_up(expected, objects) if expected.role else objects
    recorded = snapshots.recorded(name, expected, value)
    if recorded is ABSENT:
        raise _Mismatch(f"{snapshots.file} has no such snapshot; record it with --update-snapshots")
    if not same(recorded, value):
        raise _Mismatch(
            "differs from its snapshot; --update-snapshots accepts this", _diff(recorded, value, "snapshot")
        )


def _difference(expected: Json, actual: Json) -> _Mismatch:
    if any(isinstance(each, dict | list) or _lines(each)[1:] for each in (expected, actual)):
        return _Mismatch("differs", _diff(expected, actual, "expected"))
    return _Mismatch(f"expected {show_value(expected)}, but it is {show_value(actual)}")


def _diff(expected: Json, actual: Json, label: str) -> list[str]:
    """Returns a unified diff of the two as YAML. Each hunk is headed by the keys that lead to its first change."""
    old, new = _lines(expected), _lines(actual)
    lines = [f"--- {label}", "+++ actual"]
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(2):
        tag, start, _, new_start, _ = next(each for each in hunk if each[0] != "equal")
        parents = _parents(new, new_start) if tag == "insert" else _parents(old, start)
        lines += [f"@@ {' > '.join(parents)}".rstrip()] if parents or lines[2:] else []
        for tag, start, end, new_start, new_end in hunk:
            lines += [f"{' ' if tag == 'equal' else '-'} {line}" for line in old[start:end]]
            lines += [f"+ {line}" for line in new[new_start:new_end] if tag != "equal"]
    return lines


def _parents(lines: Sequence[str], index: int) -> list[str]:
    def depth(line: str) -> int:
        return len(line) - len(line.lstrip(" -"))

    parents, below = [], depth(lines[index])
    for line in reversed(lines[:index]):
        if line.strip() and depth(line) < below:
            below = depth(line)
            parents.append(line[below:].partition(":")[0])
    return parents[::-1]


def _lines(value: Json) -> list[str]:
    text = goyaml.dump_all([json.loads(json.dumps(value, sort_keys=True))])
    return text.removesuffix("...\n").removesuffix("\n").split("\n")


def _check_edit(expected: Expectation, report: ClusterReport, objects: Mapping[str, Object]) -> None:
    """Checks an edit's impact. What the brake holds counts too, as it happens once the brake is released."""
    effects = [each for each in report.effects if expected.role in ("", str(each.role))]
    if expected.check == "machines":
        machines = vars(report.machines + report.held_machines)
        faults = [
            f"{field.alias or name} is {machines[name]}, not {getattr(expected.machines, name)}"
            for name, field in MachineCounts.model_fields.items()
            if machines[name] != getattr(expected.machines, name)
        ]
        if faults:
            raise _Mismatch(f"machines: {'; '.join(faults)}", list(_described(effects)))
        return
    if expected.role and not effects:
        _look_up(expected, objects)
    happens = {each.action for each in effects}
    actual = [action.value for action in Action if action in happens] or [NO_IMPACT]
    if set(expected.impact) not in (set(actual), set(actual) - {Action.IN_PLACE.value}):
        message = f"expected impact [{', '.join(expected.impact)}], but it is [{', '.join(actual)}]"
        raise _Mismatch(message, list(_described(effects)))


def _described(effects: Sequence[Effect]) -> Iterator[str]:
    for effect in sorted(effects, key=lambda each: list(Action).index(each.action)):
        yield f"{effect.action}: {effect.role}" + (f", because {effect.cause}" if effect.cause else "")
        for field in effect.fields:
            yield f"  {format_path(field.path)}: {show_value(field.before)} → {show_value(field.after)}"
            yield f"    cause: {field.cause}"

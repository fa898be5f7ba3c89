"""Evaluates and validates the `x-kubernetes-validations` of a schema."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from api.objects import FieldPath, Json, Object
from reconciler.compat.budget import Budget, size_of
from reconciler.compat.schema.cel.meter import Meter, RuleError
from reconciler.compat.schema.cel.shapes import Shape, shape_of
from reconciler.compat.schema.constraints import list_key
from reconciler.compat.schema.structure import LIST_TYPE, RULES, child, entries, lies_under
from reconciler.compat.schema.violation import ABSENT, DUPLICATE, FORBIDDEN, INVALID, NOT_SUPPORTED, REQUIRED, Violation

if TYPE_CHECKING:
    from reconciler.compat.schema.cel.engine import Program

_REASONS = (DUPLICATE, FORBIDDEN, INVALID, REQUIRED)
_MAX_MESSAGE = 2048
_RUN_UNITS = 100
_MAX_DETAIL = 5 << 10
_LINE_BREAK = re.compile("[\r\n]")
_FIELD = re.compile(r"\.[\s?]*([A-Za-z_]\w*)")
_STEP = re.compile(r"\.([^.\[\]]+)|\['((?:\\['\\]|[^'\\])*)'\]")


class Rules:
    """The rules of one schema. Those of a CRD are not type-checked again: the API server has done that."""

    def __init__(self, root: Object, *, type_check: bool = True) -> None:
        self._root, self._type_check = root, type_check
        self._programs: dict[tuple[int, int, str], Program | str] = {}  # Or why it does not compile.
        self._costs: dict[tuple[int, int, str], int] = {}

    def check(self, value: Json, old: Json, budget: Budget, path: FieldPath = ()) -> list[Violation]:
        meter, faults = Meter(budget), []
        for node, place, part, old_part in _ruled(self._root, path, value, old):
            for rule in node[RULES]:
                if fault := self._run(node, rule, meter, place, part, old_part):
                    faults.append(fault)
                if meter.exhausted:
                    return faults
        return faults

    def _run(
        self, node: Object, rule: Object, meter: Meter, path: FieldPath, value: Json, old: Json
    ) -> Violation | None:
        meter.budget.spend(_RUN_UNITS + len(rule.get("rule", "")) // 8 + len(rule.get("message", "")) // 8)
        text = " ".join(rule.get("rule", "").split())
        try:
            program = self._program(node, rule, "rule", meter.budget)
            if program.uses_old and old is ABSENT and not rule.get("optionalOldSelf"):
                return None
            passed = program.evaluate(meter, value, old)
            if not isinstance(passed, bool):
                raise RuleError("it must evaluate to a bool")
        except RuleError as error:
            return Violation(path, INVALID, f"cannot evaluate the rule {text}: {error}")
        if passed:
            return None
        return Violation(
            (*path, *(_field_path(node, rule.get("fieldPath", "")) or ())),
            rule["reason"] if rule.get("reason") in _REASONS else INVALID,
            rule.get("message", "").strip() or f"failed rule: {text}",
            self._detail(node, rule, meter, value, old),
        )

    def _detail(self, node: Object, rule: Object, meter: Meter, value: Json, old: Json) -> str:
        """Evaluates `messageExpression`. As in Kubernetes, the plain message is used if it fails."""
        if not rule.get("messageExpression"):
            return ""
        try:
            detail = self._program(node, rule, "messageExpression", meter.budget).evaluate(meter, value, old)
        except RuleError:
            return ""
        detail = detail.strip() if isinstance(detail, str) else ""
        return "" if _LINE_BREAK.search(detail) or len(detail.encode()) > _MAX_DETAIL else detail

    def _program(self, node: Object, rule: Object, keyword: str, budget: Budget) -> "Program":
        key = id(node), id(rule), keyword
        if key not in self._costs:
            self._costs[key] = _compiling_cost(node, rule.get(keyword, ""))
        budget.spend_once((self, key), self._costs[key], is_cached=key in self._programs)
        if key not in self._programs:
            try:
                self._programs[key] = _compile(shape_of(node), rule, keyword, type_check=self._type_check)
            except RuleError as error:
                self._programs[key] = str(error)
        if isinstance(program := self._programs[key], str):
            raise RuleError(program)
        return program


def _compiling_cost(node: Object, text: str) -> int:
    """Returns what to charge for compiling. The type checker is told of each field that is named, in every object."""
    typed = {key: part for key, part in node.items() if key != RULES}
    return 25_000 + 25 * len(text) + 8 * size_of(typed) + len(set(_FIELD.findall(text))) * (3000 + size_of(typed))


def _compile(shape: Shape | None, rule: Object, keyword: str, *, type_check: bool) -> "Program":
    # The engine takes 20 MB, and most schemas have no rule.
    from reconciler.compat.schema.cel.engine import compile_expression

    if shape is None:
        raise RuleError("its schema has no type")
    result = ("bool" if keyword == "rule" else "string") if type_check else None
    return compile_expression(rule.get(keyword, ""), shape, result, optional_old=bool(rule.get("optionalOldSelf")))


def _ruled(node: Object, path: FieldPath, value: Json, old: Json) -> Iterator[tuple[Object, FieldPath, Json, Json]]:
    """Yields each part of a value that has rules, with its old value. Null counts as absent."""
    if value is None:
        return
    if node.get(RULES):
        yield node, path, value, ABSENT if old is None else old
    keyed = node.get(LIST_TYPE) == "map" and isinstance(old, list)
    before = {list_key(node, item): item for item in old} if keyed else old if isinstance(old, dict) else {}
    for step, part in entries(value):
        if schema := child(node, step):
            yield from _ruled(schema, (*path, step), part, before.get(list_key(node, part) if keyed else step, ABSENT))


def _field_path(node: Object, text: str) -> FieldPath | None:
    """Parses a path such as `.a['b.c']` into steps. Returns None unless the schema has them all."""
    if _STEP.sub("", text):
        return None
    steps = tuple(plain or re.sub(r"\\(.)", r"\1", quoted) for plain, quoted in _STEP.findall(text))
    found: Object | None = node
    for step in steps:
        found = None if found is None else child(found, step)
    return None if found is None else steps


def check_rule_definitions(node: Object, path: FieldPath, budget: Budget) -> Iterator[Violation]:
    for index, rule in enumerate(node.get(RULES, ())):
        place = (*path, RULES, index)
        faults = [Violation((*place, keyword), kind, message) for keyword, kind, message in _wording_faults(node, rule)]
        yield from faults or _compile_faults(node, rule, place, budget, in_list=lies_under("items", path))


def _wording_faults(node: Object, rule: Object) -> Iterator[tuple[str, str, str]]:
    text, message = rule.get("rule", "").strip(), rule.get("message", "")
    if not text:
        yield "rule", REQUIRED, "is required"
    elif message and (not message.strip() or _LINE_BREAK.search(message.strip())):
        yield "message", INVALID, "must be one line that is not blank"
    elif len(message.encode()) > _MAX_MESSAGE:
        yield "message", INVALID, f"must have at most {_MAX_MESSAGE} bytes"
    elif not message and _LINE_BREAK.search(text):
        yield "message", REQUIRED, "is required when the rule has line breaks"
    if rule.get("messageExpression", "").isspace():
        yield "messageExpression", REQUIRED, "must not be blank"
    if (rule.get("reason") or INVALID) not in _REASONS:
        yield "reason", NOT_SUPPORTED, f"must be one of {', '.join(_REASONS)}"
    if _field_path(node, rule.get("fieldPath", "")) is None:
        yield "fieldPath", INVALID, "must name a field of the schema, as .a.b or ['a.b']"


def _compile_faults(
    node: Object, rule: Object, path: FieldPath, budget: Budget, *, in_list: bool
) -> Iterator[Violation]:
    for keyword in filter(rule.get, ("rule", "messageExpression")):
        budget.spend(_compiling_cost(node, rule[keyword]))
        try:
            program = _compile(shape_of(node), rule, keyword, type_check=True)
        except RuleError as error:
            yield Violation((*path, keyword), INVALID, f"does not compile: {error}")
        else:
            if keyword == "rule" and program.uses_old and in_list:
                yield Violation((*path, keyword), INVALID, "cannot use oldSelf in a list: its items have no identity")

"""Compares the variables that a class defines with those that its patches read."""

from collections.abc import Iterator, Mapping, Sequence

from api.clusterclass import ClusterClass, VariableDefinition
from api.errors import InvalidObject
from api.objects import Object
from reconciler.commands.lint.problem import Problem
from reconciler.compat.schema.keywords import read_keywords
from reconciler.compat.schema.structure import PRESERVE, child
from reconciler.core.desired.inline import Expression, InlinePatch, compile_patch
from reconciler.core.validation.patches import BUILTINS

_BUILTIN_PATHS = [tuple(name.split(".")) for name in BUILTINS]
_BUILTIN_GROUPS = {path[:length] for path in _BUILTIN_PATHS for length in range(1, len(path))}
_BUILTIN_LEAVES = set(_BUILTIN_PATHS) - _BUILTIN_GROUPS


def check_use(cls: ClusterClass) -> Iterator[Problem]:
    """Compares the defined variables with those that patches read, for a class that admission accepts."""
    try:
        patches = [compile_patch(cls.ref, index, patch) for index, patch in enumerate(cls.spec.patches)]
    except InvalidObject:
        return  # Rendering reports it.
    defined = {each.name: each for each in cls.spec.variables}
    expressions = [expression for patch in patches for expression in patch.expressions]
    for expression in expressions:
        for path in sorted(filter(None, expression.reads)):
            if cause := _undefined(path, defined):
                yield Problem("undefined-variable", cls.ref, expression.at, cause, subject=cause)
    for patch in patches:
        yield from _unguarded(cls, patch, defined)
    yield from _unused(cls, expressions)


def _schema(variable: VariableDefinition) -> Object:
    return read_keywords(variable.schema_.open_api_v3_schema)[0]


def _undefined(path: tuple[str, ...], defined: Mapping[str, VariableDefinition]) -> str:
    if path[0] == "builtin":
        known = path in _BUILTIN_GROUPS or any(path[: len(leaf)] == leaf for leaf in _BUILTIN_LEAVES)
        return "" if known else f"reads {'.'.join(path)}, which is not a builtin variable"
    if path[0] not in defined:
        return f"reads variable {path[0]}, which is not in spec.variables"
    node = _schema(defined[path[0]])
    for depth, step in enumerate(path[1:], start=2):
        below = child(node, 0 if node.get("type") == "array" and step.isdecimal() else step)
        if below is None:
            return "" if node.get(PRESERVE) else f"reads {'.'.join(path[:depth])}, which the variable's schema lacks"
        node = below
    return ""


def _unguarded(cls: ClusterClass, patch: InlinePatch, defined: Mapping[str, VariableDefinition]) -> Iterator[Problem]:
    """Finds unguarded uses of `valueFrom.variable`, which fail for a Cluster that leaves the variable out."""
    guarded = {path[:1] for path in patch.enabled_if.reads} if patch.enabled_if else set()
    for expression in patch.expressions:
        for path in expression.reads if expression.at[-1] == "variable" else ():
            if path[0] in defined and not {path[:1], ()} & guarded and (name := _optional(path, defined[path[0]])):
                cause = f"fails for a Cluster that does not set {name}; require it, give it a default, or add enabledIf"
                yield Problem("unset-variable", cls.ref, expression.at, cause)


def _optional(path: tuple[str, ...], variable: VariableDefinition) -> str:
    """Returns the first part of the path that a valid Cluster may lack."""
    node = _schema(variable)
    if not variable.required and node.get("default") is None:
        return path[0]
    for depth, step in enumerate(path[1:], start=2):
        if (below := node.get("properties", {}).get(step)) is None:
            break
        if step not in node.get("required", ()) and below.get("default") is None:
            return ".".join(path[:depth])
        node = below
    return ""


def _unused(cls: ClusterClass, expressions: Sequence[Expression]) -> Iterator[Problem]:
    read = {path[:1] for expression in expressions for path in expression.reads}
    if () in read or any(patch.external for patch in cls.spec.patches):
        return
    for index, variable in enumerate(cls.spec.variables):
        if (variable.name,) not in read:
            path = ("spec", "variables", index, "name")
            yield Problem("unused-variable", cls.ref, path, f"no patch reads variable {variable.name}")

"""Renders one Cluster, going on past the operations that fail, so that one run finds them all."""

from collections.abc import Iterator
from dataclasses import replace

from api.errors import InvalidObject
from api.objects import Object, Ref
from reconciler.commands.lint.crds import check_draft
from reconciler.commands.lint.drafts import check_drafts, is_insertion
from reconciler.commands.lint.problem import Problem
from reconciler.compat.jsonpatch import PathNotFound
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.inline import InlinePatch, Operation
from reconciler.core.gates import Gates
from reconciler.sources.files.fileset import FileSet

NO_PATCH = InlinePatch(None, ())
_MAX_FAILURES = 50


def try_out(
    files: FileSet, cluster: Object, blueprint: Blueprint, gates: Gates, *, is_made_up: bool = False
) -> Iterator[Problem]:
    """Renders the Cluster, skipping failed operations. Raises InvalidObject for any other failure."""
    failed: list[Operation] = []
    for _ in range(_MAX_FAILURES):
        try:
            plan = files.first_plan(cluster, gates, blueprint)
        except InvalidObject as error:
            if patch := _failing_condition(blueprint, error):
                yield Problem("render-fails", error.ref, error.path, error.cause, True)
                failed += [each for _, operations in patch.definitions for each in operations]
                patches = [NO_PATCH if each is patch else each for each in blueprint.patches]
                blueprint = replace(blueprint, patches=patches)
                continue
            if not (found := _failing(blueprint, error)):
                raise
            has_crd, operation = bool(files.schema(*found[0])), found[1]
            # What builds on an operation that was left out fails for that reason alone.
            if not any(earlier.path == operation.path[: len(earlier.path)] != operation.path for earlier in failed):
                yield _explain(error, operation, has_crd=has_crd)
            failed.append(operation)
            blueprint = replace(blueprint, patches=[_without(patch, operation) for patch in blueprint.patches])
        else:
            yield from check_drafts(plan.desired, files)
            for draft in () if failed and not is_made_up else plan.desired.values():
                yield from check_draft(draft, Ref.of(cluster), files, is_made_up=is_made_up)
            return


def _failing_condition(blueprint: Blueprint, error: InvalidObject) -> InlinePatch | None:
    patches = blueprint.patches if error.ref == blueprint.cls.ref else ()
    return next((each for each in patches if each.enabled_if and each.enabled_if.at == error.path), None)


def _failing(blueprint: Blueprint, error: InvalidObject) -> tuple[tuple[str, str], Operation] | None:
    """Returns the apiVersion and kind of the template that was being patched, and the operation."""
    for patch in blueprint.patches if error.ref == blueprint.cls.ref else ():
        for selector, operations in patch.definitions:
            for operation in operations:
                if error.path in (operation.at, operation.value.at):
                    return (selector.api_version, selector.kind), operation
    return None


def _without(patch: InlinePatch, failed: Operation) -> InlinePatch:
    definitions = tuple(
        (selector, tuple(each for each in operations if each is not failed))
        for selector, operations in patch.definitions
    )
    return replace(patch, definitions=definitions)


def _explain(error: InvalidObject, operation: Operation, *, has_crd: bool) -> Problem:
    ref, cause, at = error.ref, error.cause, (*operation.at, "path")
    if error.path == operation.value.at:
        return Problem(
            "unset-variable" if error.path[-1] == "variable" else "render-fails", ref, error.path, cause, True
        )
    appends = is_insertion(operation)
    if not isinstance(error.__cause__, PathNotFound):
        return Problem("absent-list" if appends else "render-fails", ref, at, cause, True)
    if appends and has_crd:
        return Problem("absent-list", ref, at, f"{cause}; add the list before adding to it", True)
    filler = "the provider's webhook" if has_crd else "the template's CRD, which was not given, or its webhook"
    return Problem("absent-list" if appends else "absent-path", ref, at, f"{cause}, unless {filler} fills in a default")

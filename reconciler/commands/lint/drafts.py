"""Finds what patches did to a Cluster's objects that their author cannot have meant."""

from collections.abc import Callable, Iterator, Mapping

from api.objects import Json, dig, format_path, name_of, overlap
from reconciler.commands.lint.problem import Problem
from reconciler.compat.schema.structure import entries
from reconciler.core.desired.draft import Draft, Layer, Write
from reconciler.core.desired.inline import Operation
from reconciler.core.plan.provenance import value_at
from reconciler.core.roles import BOOTSTRAP, CONTROL_PLANE, CONTROL_PLANE_MACHINES, Role
from reconciler.sources.files.fileset import FileSet

NO_VALUE = "<no value>"


def check_drafts(drafts: Mapping[Role, Draft], files: FileSet) -> Iterator[Problem]:
    for draft in drafts.values():
        for write in _patched(draft):
            yield from _replaced_metadata(draft, write)
            yield from _stray_values(draft, write)
            yield from _nested_list(draft, write, files)
        yield from _appends_to_empty(draft, files)
        yield from _endless_rotation(draft, drafts)


def _patched(draft: Draft) -> list[Write]:
    return [write for write in draft.writes if write.source.layer is Layer.PATCH]


def _problem(rule: str, write: Write, message: str, *, is_error: bool = False) -> Problem:
    assert write.source.ref
    return Problem(rule, write.source.ref, write.source.path, f"patch {write.source.patch} {message}", is_error)


def _holds(value: Json, test: Callable[[Json], bool]) -> bool:
    return test(value) or any(_holds(part, test) for _, part in entries(value))


def _outcome(draft: Draft, write: Write) -> Json:
    """Returns what the finished object has where the write went, or the list that it went into. `...` if nothing."""
    node: Json = draft.object
    for step in write.path:
        if isinstance(node, list):
            break
        node = dig(node, step, default=...)
    return node


def _place(draft: Draft, write: Write) -> str:
    path = write.path[:-1] if is_insertion(write) else write.path
    return f"{format_path(path)} of {draft.object['kind']}"


def is_insertion(write: Write | Operation) -> bool:
    """Returns whether it adds an item at either end of a list."""
    return write.op == "add" and write.path[-1] in ("-", "0")


def _stray_values(draft: Draft, write: Write) -> Iterator[Problem]:
    def reaches(test: Callable[[Json], bool]) -> bool:
        return write.op != "remove" and _holds(write.value, test) and _holds(_outcome(draft, write), test)

    if reaches(lambda value: isinstance(value, str) and NO_VALUE in value):
        yield _problem("no-value", write, f"puts {NO_VALUE} in {_place(draft, write)}: it prints an unset variable")
    if reaches(lambda value: value is None):
        yield _problem("null-value", write, f"puts null in {_place(draft, write)}; empty output is null, not nothing")


def _nested_list(draft: Draft, write: Write, files: FileSet) -> Iterator[Problem]:
    def is_nested(value: Json) -> bool:
        return isinstance(value, list) and any(isinstance(item, list) for item in value)

    def is_mixed(value: Json) -> bool:
        return is_nested(value) and not all(isinstance(item, list) for item in value)

    outcome = _outcome(draft, write)
    if _holds([write.value] if is_insertion(write) else write.value, is_nested) and _holds(outcome, is_nested):
        # A few fields are lists of lists. No schema allows a mix, and a CRD that was given is checked separately.
        mixed = _holds(outcome, is_mixed)
        if mixed or not files.schema(draft.object["apiVersion"], draft.object["kind"]):
            message = (
                f"nests a list in a list at {_place(draft, write)}; an add inserts one item, even if that is a list"
            )
            yield _problem("nested-list", write, message, is_error=mixed)


def _appends_to_empty(draft: Draft, files: FileSet) -> Iterator[Problem]:
    """Finds the first insertion into each list that a template writes as `[]`. A webhook's round trip drops those."""
    for index, write in enumerate(draft.writes):
        if write.source.layer is not Layer.PATCH or not is_insertion(write):
            continue
        path = write.path[:-1]
        last = next((each for each in reversed(draft.writes[:index]) if overlap(each.path, path)), None)
        if last and last.source.layer is Layer.TEMPLATE and last.source.ref in files.documents:
            written = files.documents[last.source.ref].object
            if value_at(written, (*last.source.path, *path[len(last.path) :])) == []:
                message = (
                    f"adds to {_place(draft, write)}, an empty list that the provider's webhook may drop from "
                    "the template, which makes the patch fail; add the list in a patch first"
                )
                yield _problem("absent-list", write, message)


def _replaced_metadata(draft: Draft, write: Write) -> Iterator[Problem]:
    merges = [each for each in draft.writes if each.op == "merge" and each.path[: len(write.path)] == write.path]
    lost = sorted({key for each in merges for key in each.value if key not in (dig(draft.object, *each.path) or {})})
    # Any Cluster may give its control plane labels, whether or not this one does.
    passes_on = any("metadata" in path for path in write.source.reads)
    blocks = draft.role == CONTROL_PLANE and len(write.path) == 2 and write.path[0] == "metadata" and not passes_on
    if blocks or lost:
        what = "what the class and the Cluster put there" if blocks else ", ".join(lost)
        message = f"replaces all of {_place(draft, write)}, which wipes out {what}; add one key at a time"
        yield _problem("metadata-replaced", write, message)


def _endless_rotation(draft: Draft, drafts: Mapping[Role, Draft]) -> Iterator[Problem]:
    """Finds templates that would rotate forever: a rotation changes the name, and their spec depends on the name."""
    copies = [each for role, each in drafts.items() if role.is_copy and role.parent == draft.role.parent]
    for named in copies if draft.role.is_copy else ():
        for write in _naming(draft, named):
            if named is draft or any(_naming(named, draft)):
                whose = "its own name" if named is draft else f"the name of a {named.object['kind']} that names it"
                message = f"gives {draft.object['kind']} {whose}, so it would rotate and replace machines for ever"
                yield _problem("endless-rotation", write, message, is_error=_has_name_of(write.value, named))


def _naming(draft: Draft, named: Draft) -> Iterator[Write]:
    """Returns the writes to one template's spec that hold the name of another, or are computed from it."""
    if named.role == CONTROL_PLANE_MACHINES:
        builtin = "controlPlane.machineTemplate.infrastructureRef"
    else:
        builtin = f"machineDeployment.{'bootstrap.configRef' if named.role.part == BOOTSTRAP else 'infrastructureRef'}"
    for write in _patched(draft):
        reads = ("builtin", *builtin.split("."), "name") in write.source.reads
        if write.path[0] == "spec" and (
            reads or (_has_name_of(write.value, named) and _has_name_of(_outcome(draft, write), named))
        ):
            yield write


def _has_name_of(value: Json, named: Draft) -> bool:
    return _holds(value, lambda part: isinstance(part, str) and name_of(named.object) in part)

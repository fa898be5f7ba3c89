"""Says what kind of drift each field is, and how to remove it."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from api import keys
from api.errors import UserError
from api.objects import FieldPath, Json, Object, Ref, format_path, group_of, put, version_of
from reconciler.compat import jsonpatch
from reconciler.compat.schema.structure import entries
from reconciler.core.desired.draft import Draft
from reconciler.core.plan import outcomes
from reconciler.core.plan.changes import ABSENT, value_differences
from reconciler.core.plan.drift import Claim
from reconciler.core.plan.impact.rules import Rules, worst
from reconciler.core.plan.impact.ruling import Impact
from reconciler.core.plan.provenance import value_at
from reconciler.core.plan.scaling import REPLICAS
from reconciler.core.roles import Role

_LAST_APPLIED = ("metadata", "annotations", keys.LAST_APPLIED)
_CONSEQUENCES = {Impact.IN_PLACE: "replaces no machine", Impact.REPLACES: "replaces machines"}


class Kind(StrEnum):
    ADDED = "added"  # The topology does not set it, and so never removes it.
    CHANGED = "changed"  # The topology sets another value, and has not put it back yet.
    CO_OWNED = "co-owned"  # The topology sets the same value, and can no longer remove it.
    SET = "set"  # It is added or changed, but what the topology sets is unknown.


class Topology(NamedTuple):
    observed: Mapping[Role, Object]
    desired: Mapping[Role, Draft]
    rules: Rules


class Remedy(NamedTuple):
    advice: str
    arguments: tuple[str, ...] = ()  # Of kubectl.

    def command(self, flags: Sequence[str]) -> str | None:
        return shlex.join(["kubectl", *flags, *self.arguments]) if self.arguments else None


@dataclass(frozen=True)
class Finding:
    cluster: Ref
    role: Role
    object: Ref
    claim: Claim
    kind: Kind
    remedy: Remedy  # Several findings may have the same one, which removes them all.

    @property
    def field(self) -> str:
        return format_path(self.claim.path)


def findings_of(
    cluster: Object, role: Role, obj: Object, claims: Sequence[Claim], topology: Topology | UserError
) -> Iterator[Finding]:
    """Yields a finding for each claim. Without the topology, none is said to be safe to remove."""
    groups: dict[tuple[int, Kind, Remedy | Impact | None], list[Claim]] = {}
    draft = topology.desired.get(role) if isinstance(topology, Topology) else None
    if any(claim.path == _LAST_APPLIED for claim in claims):
        obj = put(obj, _LAST_APPLIED, "")  # A snapshot does not keep it.
    for claim in claims:
        way: Remedy | Impact | None  # Claims that need a patch share it, if they have the same effect on machines.
        if claim.is_shared:
            kind, way = Kind.CO_OWNED, None
        elif not isinstance(topology, Topology) or not draft or claim.value_in(obj) is ABSENT:
            kind, way = Kind.SET, _by_hand(obj, claim, topology)
        elif (wanted := claim.value_in(draft.object)) is not ABSENT:
            restored = jsonpatch.edit(obj, "replace", _tokens(claim.path), wanted)
            kind, way = Kind.CHANGED, _left_to_controller(cluster, _impact(topology, role, obj, restored))
        elif claim.path == REPLICAS:
            kind, way = Kind.ADDED, Remedy("Set replicas in the Cluster's topology. Removing the field would reset it.")
        else:
            # A template that is edited in place is not rotated.
            without = jsonpatch.edit(obj, "remove", _tokens(claim.path))
            kind, way = Kind.ADDED, Impact.IN_PLACE if role.is_copy else _impact(topology, role, obj, without)
        groups.setdefault((obj["metadata"]["managedFields"].index(claim.entry), kind, way), []).append(claim)
    for (index, kind, way), group in groups.items():
        if not isinstance(way, Remedy):
            way = (
                _disowning(obj, index, group)
                if way is None
                else _removal(obj, draft.object if draft else {}, group, way)
            )
        yield from (Finding(Ref.of(cluster), role, Ref.of(obj), claim, kind, way) for claim in group)


def _impact(topology: Topology, role: Role, before: Object, after: Object) -> Impact:
    return worst(topology.rules.ruled(role, list(value_differences(before, after)), confirmed=True))


def _consequence(impact: Impact) -> str:
    return _CONSEQUENCES.get(impact, "may replace machines")


def _by_hand(obj: Object, claim: Claim, topology: Topology | UserError) -> Remedy:
    version = str(claim.entry.get("apiVersion") or obj["apiVersion"])
    if isinstance(topology, UserError):
        cause = f"Whether the topology sets it is unknown: {topology}"
    elif claim.value_in(obj) is ABSENT:
        cause = f"It was set at {version}, and has another name at {obj['apiVersion']}"
    else:
        cause = "The object has left the topology, and is to be deleted"
    return Remedy(f"{cause}. Removing it by hand may replace machines:", ("edit", *_named(obj, version)))


def _left_to_controller(cluster: Object, impact: Impact) -> Remedy:
    name, namespace = (cluster["metadata"][key] for key in ("name", "namespace"))
    when = "once the Cluster is unpaused" if outcomes.paused(cluster) else "unless it is stopped or holds the change"
    return Remedy(
        f"The controller puts it back {when}, which {_consequence(impact)}. To keep it, make the same change in the "
        f"Cluster or its class. See `topologist explain {namespace}/{name}`."
    )


def _removal(obj: Object, desired: Object, claims: Sequence[Claim], impact: Impact) -> Remedy:
    # Cluster API's CRDs refuse most empty maps and lists, so one that would be left empty goes too.
    paths = list(_widest(obj, {each.path for each in claims}, (), kept={"spec": {}} | desired))
    # A list's item is named by its place, so the patch must fail if the list may have changed.
    indexed = {path[0] for path in paths if any(isinstance(step, int) for step in path)}
    guards = ["generation" if each == "spec" else "resourceVersion" for each in sorted(indexed, key=str)]
    tests = [_test(("metadata", key), obj["metadata"][key]) for key in guards]
    advice = f"{_stop_applying(claims)}To remove {_it(claims)}, which {_consequence(impact)}:"
    return Remedy(advice, _patch(obj, tests, paths))


def _disowning(obj: Object, index: int, claims: Sequence[Claim]) -> Remedy:
    entry, at = claims[0].entry, ("metadata", "managedFields", index)
    paths = list(_widest(entry["fieldsV1"], {each.keys for each in claims}, (), kept=ABSENT))
    tests = [_test((*at, key), entry[key]) for key in ("manager", "operation") if key in entry]
    advice = f"{_stop_applying(claims)}To leave {_it(claims)} to the topology alone, which changes no value:"
    return Remedy(advice, _patch(obj, tests, [(*at, "fieldsV1", *path) if path else at for path in paths]))


def _stop_applying(claims: Sequence[Claim]) -> str:
    is_applied = claims[0].entry.get("operation") == "Apply"
    return f"Have {claims[0].manager} stop applying {_it(claims)}. " if is_applied else ""


def _widest(value: Json, unwanted: Collection[FieldPath], path: FieldPath, kept: Json) -> Iterator[FieldPath]:
    """Yields the paths to remove, in order. A map or a list goes with all its contents, unless `kept` has it."""
    if path in unwanted:
        yield path
    elif any(each[: len(path)] == path for each in unwanted):
        children = {(*path, step): each for step, each in entries(value) if step != "."}
        below = [found for at, each in children.items() for found in _widest(each, unwanted, at, kept)]
        yield from [path] if below == list(children) and value_at(kept, path) is ABSENT else below


def _patch(obj: Object, tests: Sequence[Object], paths: Sequence[FieldPath]) -> tuple[str, ...]:
    removals = ({"op": "remove", "path": jsonpatch.format_pointer(_tokens(path))} for path in reversed(paths))
    patch = json.dumps([*tests, *removals], separators=(",", ":"))
    return "patch", *_named(obj, obj["apiVersion"]), "--type=json", "-p", patch


def _test(path: FieldPath, value: Json) -> Object:
    return {"op": "test", "path": jsonpatch.format_pointer(_tokens(path)), "value": value}


def _named(obj: Object, api_version: str) -> tuple[str, ...]:
    kind = f"{obj['kind'].lower()}.{version_of(api_version)}.{group_of(api_version)}"
    return kind, obj["metadata"]["name"], "-n", obj["metadata"]["namespace"]


def _tokens(path: FieldPath) -> tuple[str, ...]:
    return tuple(map(str, path))


def _it(claims: Collection[Claim]) -> str:
    return "it" if len(claims) == 1 else "them"

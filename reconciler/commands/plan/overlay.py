"""Overlays the files on a management cluster's objects, and has the API server validate each."""

from collections.abc import Collection, Iterator

from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import InvalidObject, Transient, UserError
from api.objects import Object, Ref, dig, put, same
from reconciler.commands.plan import inputs
from reconciler.commands.plan.applying import (
    apply_stored,
    authored,
    contested,
    is_client_side,
    last_applied,
    left_in_place,
    with_fresh_defaults,
)
from reconciler.commands.plan.report import Edit
from reconciler.core.desired import variables
from reconciler.core.desired.blueprint import Blueprint, class_of, template_refs
from reconciler.core.handover import with_marker_kept
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.simulate.operations import by_name
from reconciler.core.simulate.overlay import Overlay
from reconciler.core.simulate.simulation import Subject
from reconciler.core.validation.class_updates import clusters_named
from reconciler.sources import trim
from reconciler.sources.caches import CLUSTER, CLUSTER_CLASS
from reconciler.sources.dryruns import SnapshotDryRuns
from reconciler.sources.files.fileset import FileSet
from reconciler.sources.snapshot import Classes, Snapshot


class FileOverlay:
    """Overlays files on a snapshot, which must have loaded the Clusters, the classes and the given objects' kinds."""

    def __init__(
        self,
        snapshot: Snapshot,
        files: FileSet,
        given: dict[Ref, Object],
        pruned: Collection[Ref],
        dry_runs: SnapshotDryRuns,
    ) -> None:
        self._snapshot, self._files, self._given, self._dry_runs = snapshot, files, given, dry_runs
        self.reader = Overlay(snapshot)
        self.edits = [Edit(ref, "removed") for ref in pruned]
        for ref in pruned:
            self.reader.remove(ref)
        self.errors: list[str] = []
        self.unconfirmed: list[str] = []
        self.notes: list[str] = []
        self._defaults_lost: list[Object] = []  # The Clusters that lose a stored default.
        classes = {Ref.of(each): each for each in snapshot.all(CLUSTER_CLASS)}
        classes |= {ref: obj for ref, obj in given.items() if ref[:2] == inputs.CLASS_KIND}
        edited = {*given, *pruned}
        parts = {ref: {ref, *_templates_of(obj)} & edited for ref, obj in classes.items()}
        # Each class that is among the files or has a template among them, with those of its parts that are.
        self.classes = {ref: own for ref, own in parts.items() if own}

    async def run(self, before: Classes, after: Classes, rollouts: Rollouts) -> None:
        """Applies templates, then classes, then Clusters. `after` compiles from `self.reader`."""
        for ref, given in self._given.items():
            stored = self._snapshot.whole.get(ref)
            result = await self._applied(given, stored, before) if stored else authored(given)
            if stored and class_of(stored) and class_of(result) and is_client_side(stored):
                result = self._defaulted_anew(given, stored, result, await after.subject(result, rollouts))
            if not stored or not same(result, stored):
                result = await self._admitted(result, stored)
            if not stored or not same(result, stored):
                if stored and not same(result.get("spec"), stored.get("spec")):
                    result = put(result, ("metadata", "generation"), stored["metadata"]["generation"] + 1)
                self.edits.append(Edit(ref, "changed" if stored else "added"))
                self.reader.add(trim.in_detail(result["apiVersion"], ref.kind)(result))
        self.notes += self._unused()
        if self._defaults_lost:
            cause = "client-side apply replaces the list of variables, so the class's present defaults are taken by"
            self.notes.append(f"{cause} {clusters_named(self._defaults_lost)}")

    def changes_class(self, ref: Ref | None) -> bool:
        return any(map(self.reader.has_changed, self.classes.get(ref, ()) if ref else ()))

    async def _applied(self, given: Object, stored: Object, before: Classes) -> Object:
        ref, previous = Ref.of(given), last_applied(stored)
        if previous is None and (kept := left_in_place(stored, self._snapshot.with_defaults(given))):
            self.notes.append(
                f"{ref} has no record of an earlier apply, so what its file lacks stays: {', '.join(kept)}"
            )
        for field, manager, is_conflict in dict.fromkeys(contested(stored, given)):
            outcome = (
                "a server-side apply is refused unless it forces conflicts"
                if is_conflict
                else "it stays although the file drops it"
            )
            self.notes.append(f"{ref}: {field} is owned by {manager}, so {outcome}")
        if ref[:2] != inputs.CLUSTER_KIND:
            return self._snapshot.with_defaults(apply_stored(stored, given))
        blueprint = await before.of(stored) if class_of(stored) else None
        return with_marker_kept(apply_stored(stored, given, inputs.defaulted_variables(blueprint)), stored)

    def _defaulted_anew(self, given: Object, stored: Object, kept: Object, subject: Subject) -> Object:
        """Returns the Cluster after a client-side apply. `kept` is the same with its stored defaults."""
        if not isinstance(subject.blueprint, Blueprint):
            return kept
        definitions = subject.blueprint.definitions
        fresh = with_marker_kept(with_fresh_defaults(stored, given, definitions), stored)
        if same(*(by_name(variables.with_defaults(each, definitions)) for each in (fresh, kept))):
            return kept
        self._defaults_lost.append(stored)
        return fresh

    async def _admitted(self, result: Object, stored: Object | None) -> Object:
        ref = Ref.of(result)
        if other := self._depends_on_an_edit(ref, result):
            self.unconfirmed.append(f"a {ref.kind} was not dry-run, as {other} changes with it")
            return result
        try:
            return await self._dry_runs.admit(result, stored)
        except UserError as error:
            if isinstance(error, Transient):
                raise
            self.errors.append(f"{self._files.place(ref, ())}: {ref}: {error}")
            return result

    def _depends_on_an_edit(self, ref: Ref, obj: Object) -> str:
        """Names the edit that this depends on: webhooks would check it against the old class or the old Clusters."""
        if ref[:2] == inputs.CLUSTER_KIND:
            cls = class_of(obj)
            return "its class" if cls and self.reader.has_changed(cls) else ""
        for each, given in self._given.items() if ref in self.classes else ():
            stored = self._snapshot.whole.get(each)
            if stored and class_of(stored) == ref and not _has_topology_of(stored, given):
                return "one of its Clusters"
        return ""

    def _unused(self) -> Iterator[str]:
        """Notes unused files. The likely cause of "no change" is a file that was meant for another namespace."""
        used = {class_of(cluster) for cluster in (*self._snapshot.all(CLUSTER), *self._given.values())}
        used |= {part for cls, parts in self.classes.items() for part in parts - {cls}}
        for ref, obj in self._given.items():
            if ref not in used and ref[:2] != inputs.CLUSTER_KIND:
                user = "Cluster uses" if ref[:2] == inputs.CLASS_KIND else "class refers to"
                yield f"no {user} {ref}{_elsewhere(ref, self._snapshot.all((obj['apiVersion'], ref.kind)))}"
            elif ref not in self._snapshot.whole and (
                hint := _elsewhere(ref, self._snapshot.all((obj["apiVersion"], ref.kind)))
            ):
                yield f"{ref} is new{hint}"


def _elsewhere(ref: Ref, objects: Collection[Object]) -> str:
    found = [other.namespace for other in map(Ref.of, objects) if other.name == ref.name]
    is_astray = found and ref.namespace not in found
    return f"; there is one of that name in {found[0]}, and -n sets the namespace of the files" if is_astray else ""


def _templates_of(obj: Object) -> Iterator[Ref]:
    try:
        cls = parse(ClusterClass, obj)
    except InvalidObject:
        return  # Its Clusters fail already, whatever its templates say.
    yield from (Ref(ref.group, ref.kind, cls.metadata.namespace, ref.name) for _, _, ref in template_refs(cls))


def _has_topology_of(stored: Object, given: Object) -> bool:
    """Returns whether the file leaves the Cluster's topology as it is, stored defaults aside."""
    names = {each["name"] for each in dig(stored, *variables.VARIABLES) or ()}
    result = apply_stored(stored, given, names)
    return same(dig(result, *variables.TOPOLOGY), dig(stored, *variables.TOPOLOGY))

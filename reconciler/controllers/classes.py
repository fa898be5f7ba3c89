"""The ClusterClass reconciler: compiles each class for its Clusters, owns its templates, and reports its status."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import to_json

from api import keys
from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import Transient, UserError
from api.objects import Json, Object, Ref, annotations_of, is_deleting, labels_of
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.component import Reconciler
from reconciler.controllers.writer import Writer
from reconciler.core.desired import blueprint as blueprints
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.compiler import compile_class
from reconciler.core.plan.class_status import ClassResult, class_status, owners_with_class, references_outcome
from reconciler.core.plan.conditions import Outcome
from reconciler.core.questions import drive
from reconciler.core.reader import Missing, Unreadable
from reconciler.kube.queue import WorkQueue
from reconciler.kube.wire import now
from reconciler.sources.answers import LiveAnswerer, Servers
from reconciler.sources.caches import CLUSTER_CLASS, Caches
from reconciler.sources.settings import Settings
from reconciler.sources.trim import identity_inputs


@dataclass(frozen=True)
class _Compiled:
    """One version of a class, and what came of it: a blueprint, or the reason that there is none."""

    inputs: Json
    result: Blueprint | UserError

    @property
    def version(self) -> Json:
        if isinstance(found := self.result, UserError):
            return self.inputs, str(found)
        return (
            self.inputs,
            # After a restore from a backup, a generation is given out a second time.
            found.cls.spec,
            [(identity_inputs(each), each.get("spec")) for each in found.templates.values()],
            to_json(found.variables),
            found.contract,
        )


class ClassReconciler(Reconciler[Ref]):
    """Compiles classes and reports their status. In a standby and under --observe it compiles but writes nothing."""

    failure = "Cannot reconcile the class"

    def __init__(self, caches: Caches, writer: Writer, servers: Servers, settings: Settings) -> None:
        self.queue = WorkQueue("clusterclass", settings.class_concurrency)
        self._caches, self._writer, self._servers, self._settings = caches, writer, servers, settings
        self._compiled: dict[Ref, _Compiled] = {}
        self._users: dict[Ref, set[Ref]] = defaultdict(set)  # The classes that refer to each template.
        self._quiet_at: dict[Ref, float] = {}
        self._outdated: set[Ref] = set()  # Compiled before the caches were last listed again.
        self._listeners: list[Callable[[Ref], None]] = []
        caches.subscribe(self._on_change)
        caches.on_crd_change(self.resync)

    def subscribe(self, listener: Callable[[Ref], None]) -> None:
        """Registers a listener that is called when a class has been recompiled or is gone."""
        self._listeners.append(listener)

    async def start(self) -> None:
        await self.queue.run(self.process)

    async def take_over(self) -> None:
        # Each class now counts as edited, so its templates are read from the server before it is used again.
        self._compiled = {ref: _Compiled(None, compiled.result) for ref, compiled in self._compiled.items()}

    async def lead(self) -> None:
        self.resync()

    def after_relist(self) -> None:
        self._outdated = set(self._compiled)
        self.resync()

    def resync(self) -> None:
        for obj in self._caches.all(CLUSTER_CLASS):
            self.queue.add(Ref.of(obj))

    async def blueprint_for(self, cluster: Object) -> Blueprint | None:
        """Returns the class's blueprint, or None until its latest version is compiled; subscribers are told then."""
        ref = blueprints.class_of(cluster)
        assert ref
        await self._caches.load([CLUSTER_CLASS], ref.namespace)
        if self._caches.get(*CLUSTER_CLASS, ref.namespace, ref.name) is None:
            raise Missing(Ref.of(cluster), ("spec", "topology", "classRef"), keys.API_VERSION, ref)
        return self.blueprint(ref)

    def blueprint(self, ref: Ref) -> Blueprint | None:
        """Returns the class's blueprint, or None until it is compiled. Raises UserError if it cannot be used."""
        obj, compiled = self._caches.get(*CLUSTER_CLASS, ref.namespace, ref.name), self._compiled.get(ref)
        if not obj or not compiled or ref in self._outdated or compiled.inputs != identity_inputs(obj):
            return None
        if isinstance(compiled.result, UserError):
            raise UserError(str(compiled.result))  # Of no special type: no reconcile of a Cluster can cure it.
        return compiled.result

    def log_fields(self, key: Ref) -> dict[str, str]:
        return {"cluster_class": f"{key.namespace}/{key.name}"}

    def is_due(self, key: Ref) -> bool:
        if (obj := self._caches.get(*CLUSTER_CLASS, key.namespace, key.name)) is None:
            self._forget(key)
            return False
        # A sync from Git edits templates and their class seconds apart. Acting on half of it would roll twice.
        wait = self._quiet_at.get(key, 0) - time.monotonic()
        if wait > 0 and key in self._compiled and not self._is_edited(obj):
            self.queue.add(key, after=wait)
            return False
        return True

    async def reconcile(self, key: Ref) -> None:
        """Reconciles one class. Raises to be retried, but only after notifying the Clusters and writing the status."""
        obj = self._caches.get(*CLUSTER_CLASS, key.namespace, key.name)
        assert obj
        try:
            cls = parse(ClusterClass, obj)
            await self._load_templates(cls, afresh=self._is_edited(obj))
        except UserError as error:
            if not isinstance(error, Transient):
                await self._publish(obj, error)
                await self._report(obj, ClassResult(Outcome("Unknown", "InternalError", str(error)), None, None))
            raise
        self._quiet_at.pop(key, None)
        answerer = LiveAnswerer(self._servers, None, self.queue.release_slot, writes=not self._settings.observe)
        found = await drive(compile_class(obj, self._caches, self._settings.gates), answerer)
        if found.variables_error:
            answerer.note_failure()
        await self._publish(obj, found.result)
        owner_error = None if keys.PAUSED in annotations_of(obj) else await self._own_templates(obj, cls)
        references = references_outcome(cls, self._caches.crd_index, found.templates_error or owner_error)
        await self._report(obj, ClassResult(references, found.variables, found.variables_error))
        if failure := found.result if isinstance(found.result, UserError) else owner_error:
            raise failure

    async def _report(self, obj: Object, result: ClassResult) -> None:
        def patch_for(latest: Object) -> Object | None:
            status = class_status(latest, result, now()) if identity_inputs(latest) == identity_inputs(obj) else None
            return status and {"status": merge_patch(latest.get("status") or {}, status)}

        if self._is_ours_to_write(obj):
            await self._writer.edit(obj, patch_for, "status")

    def _is_edited(self, obj: Object) -> bool:
        compiled = self._compiled.get(Ref.of(obj))
        return compiled is not None and compiled.inputs != identity_inputs(obj)

    async def _load_templates(self, cls: ClusterClass, *, afresh: bool) -> None:
        """Brings the class's templates into the caches. The compiler reports a kind that cannot be read."""
        namespace, refs = cls.metadata.namespace, {ref for _, _, ref in blueprints.template_refs(cls)}
        self._index(cls.ref, [Ref(ref.group, ref.kind, namespace, ref.name) for ref in refs])
        await self._caches.load({(ref.api_version, ref.kind) for ref in refs}, namespace)
        for ref in refs:
            with suppress(Unreadable):
                informer = self._caches.informer(ref.api_version, ref.kind, namespace)
                # Each kind has a watch of its own, so an edit that came before the class's may not have arrived.
                if afresh or not informer.get(namespace, ref.name):
                    await informer.refresh(namespace, ref.name)

    async def _own_templates(self, obj: Object, cls: ClusterClass) -> UserError | None:
        """Makes the class an owner of its templates. Continues past failures, and returns the first."""

        def patch_for(template: Object) -> Object | None:
            owners = owners_with_class(template, obj)
            return {"metadata": {"ownerReferences": owners}} if owners else None

        failure = None
        for _, _, ref in blueprints.template_refs(cls) if self._is_ours_to_write(obj) else ():
            try:
                if template := self._caches.get(ref.api_version, ref.kind, cls.metadata.namespace, ref.name):
                    await self._writer.edit(template, patch_for)
            except UserError as error:
                failure = failure or error
        return failure

    async def _publish(self, obj: Object, result: Blueprint | UserError) -> None:
        """Tells the subscribers, unless nothing has changed. They compare blueprints by identity."""
        if isinstance(result, Blueprint):
            await self._caches.load_everywhere(result.kinds)
        if self._caches.relists.under_way:
            raise Transient("the caches are being listed again")
        ref, compiled = Ref.of(obj), _Compiled(identity_inputs(obj), result)
        if is_changed := ref not in self._compiled or self._compiled[ref].version != compiled.version:
            self._compiled[ref] = compiled
        if is_changed or ref in self._outdated:
            self._outdated.discard(ref)
            self._announce(ref)

    def _is_ours_to_write(self, obj: Object) -> bool:
        wanted = self._settings.watch_filter
        return (
            self._writer.has_sole_charge
            and not is_deleting(obj)
            and wanted in ("", labels_of(obj).get(keys.WATCH_FILTER))
        )

    def _announce(self, ref: Ref) -> None:
        for listener in self._listeners:
            listener(ref)

    def _forget(self, ref: Ref) -> None:
        self._compiled.pop(ref, None)
        self._quiet_at.pop(ref, None)
        self._outdated.discard(ref)
        self.queue.forget(ref)
        self._index(ref, [])
        self._announce(ref)

    def _index(self, cls: Ref, templates: Sequence[Ref]) -> None:
        for template, users in list(self._users.items()):
            users.discard(cls)
            if not users:
                del self._users[template]
        for template in templates:
            self._users[template].add(cls)

    def _watch_ahead(self, obj: Object) -> None:
        """Starts watching the providers' kinds, so that at start-up they are listed alongside Cluster API's own."""
        with suppress(UserError):
            for role, _, ref in blueprints.template_refs(parse(ClusterClass, obj)):
                made = ref.kind if role.is_copy else ref.kind.removesuffix("Template")
                self._caches.watch([(ref.api_version, ref.kind), (ref.api_version, made)], obj["metadata"]["namespace"])

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj
        ref, is_class = Ref.of(obj), (obj["apiVersion"], obj["kind"]) == CLUSTER_CLASS
        if is_class and not old and not self._settings.namespaces:
            self._watch_ahead(obj)
        elif not is_class and ref not in self._users:
            return
        edited = not old or not new or identity_inputs(old) != identity_inputs(new)
        if not edited and self._writer.is_writing(obj):
            return
        for cls in [ref] if is_class else self._users[ref]:
            compiled = self._compiled.get(cls)
            completes_class = not old and not (compiled and isinstance(compiled.result, Blueprint))
            if edited and not is_class and not completes_class:
                self._quiet_at[cls] = time.monotonic() + self._settings.template_quiet_period
            self.queue.add(cls)

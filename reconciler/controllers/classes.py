"""The ClusterClass loop: compiles each class for its Clusters, owns its templates, and reports its status."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import structlog

from api import keys
from api.base import parse
from api.clusterclass import ClusterClass
from api.common import TemplateRef
from api.errors import UserError
from api.objects import Json, Object, Ref, annotations_of, dig, is_deleting, labels_of, same
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers import metrics
from reconciler.controllers.writer import Writer
from reconciler.core.desired import blueprint as blueprints
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.definitions import check_conflicts, discover
from reconciler.core.plan.class_status import ClassResult, class_status, owners_with_class, references_outcome
from reconciler.core.reader import Missing
from reconciler.kube.queue import WorkQueue
from reconciler.kube.wire import now
from reconciler.sources.answers import Answers
from reconciler.sources.caches import CLUSTER_CLASS, Caches
from reconciler.sources.refusals import is_transient
from reconciler.sources.settings import Settings
from reconciler.sources.trim import identity_inputs

log = structlog.get_logger()


@dataclass(frozen=True)
class _Compiled:
    """One version of a class, and what came of it: a blueprint, or the reason that there is none."""

    inputs: Json
    result: Blueprint | str


class ClassReconciler:
    """Runs in a standby and under --observe too, where it compiles and writes nothing."""

    def __init__(self, caches: Caches, writer: Writer, answers: Answers, settings: Settings) -> None:
        self.queue: WorkQueue[Ref] = WorkQueue("clusterclass", settings.class_concurrency)
        self._caches, self._writer, self._answers, self._settings = caches, writer, answers, settings
        self._compiled: dict[Ref, _Compiled] = {}
        self._users: dict[Ref, set[Ref]] = defaultdict(set)  # The classes that refer to each template.
        self._quiet_at: dict[Ref, float] = {}
        self._listeners: list[Callable[[Ref], None]] = []
        caches.subscribe(self._on_change)
        caches.on_crd_change(self.add_all)

    def subscribe(self, listener: Callable[[Ref], None]) -> None:
        """Hears when a class has been judged anew, or is gone."""
        self._listeners.append(listener)

    def distrust_caches(self) -> None:
        """Each class then counts as edited, so its templates are read from the server before it is used again."""
        self._compiled = {ref: _Compiled(None, compiled.result) for ref, compiled in self._compiled.items()}

    def add_all(self) -> None:
        for obj in self._caches.all(CLUSTER_CLASS):
            self.queue.add(Ref.of(obj))

    async def blueprint_for(self, cluster: Object) -> Blueprint | None:
        """None while the class's latest version has not been judged; subscribers hear when it has."""
        ref = blueprints.class_of(cluster)
        assert ref
        await self._caches.load([CLUSTER_CLASS], ref.namespace)
        if self._caches.get(*CLUSTER_CLASS, ref.namespace, ref.name) is None:
            raise Missing(Ref.of(cluster), ("spec", "topology", "classRef"), keys.API_VERSION, ref)
        return self.blueprint(ref)

    def blueprint(self, ref: Ref) -> Blueprint | None:
        """Raises UserError for a class that cannot be used."""
        obj, compiled = self._caches.get(*CLUSTER_CLASS, ref.namespace, ref.name), self._compiled.get(ref)
        if not obj or not compiled or compiled.inputs != identity_inputs(obj):
            return None
        if isinstance(compiled.result, str):
            raise UserError(compiled.result)
        return compiled.result

    async def reconcile(self, ref: Ref) -> None:
        obj, compiled = self._caches.get(*CLUSTER_CLASS, ref.namespace, ref.name), self._compiled.get(ref)
        if obj is None:
            self._forget(ref)
            return
        edited = compiled is not None and compiled.inputs != identity_inputs(obj)
        # A sync from Git edits templates and their class seconds apart. Acting on half of it would roll twice.
        if compiled and not edited and (wait := self._quiet_at.get(ref, 0) - time.monotonic()) > 0:
            self.queue.add(ref, after=wait)
            return
        self._quiet_at.pop(ref, None)
        with metrics.RECONCILE_DURATION.labels(self.queue.name).time():
            try:
                await self._compile_and_report(obj, edited=edited)
            except UserError as error:
                metrics.RECONCILES.labels(self.queue.name, "error").inc()
                retry_in = round(self.queue.retry(ref), 1)
                log.warning("Cannot reconcile the class", cluster_class=_key(ref), error=str(error), retry_in=retry_in)
            else:
                metrics.RECONCILES.labels(self.queue.name, "success").inc()
                self.queue.forget(ref)

    async def _compile_and_report(self, obj: Object, *, edited: bool) -> None:
        """Raises whatever calls for a retry. The Clusters have been told by then, and the status has been written."""
        try:
            cls = parse(ClusterClass, obj)
        except UserError as error:
            await self._publish(obj, str(error))
            raise
        templates, template_fault = await self._read_templates(cls, afresh=edited)
        variables, variables_fault = await self._discover(cls)
        result = self._compile(obj, cls, templates, variables or [], template_fault or variables_fault)
        await self._publish(obj, result)
        verdict, owner_fault = None, None
        if keys.PAUSED not in annotations_of(obj):
            owner_fault = await self._own_templates(obj, cls)
            references = references_outcome(cls, self._caches.crd_index, template_fault or owner_fault)
            verdict = ClassResult(references, variables, variables_fault)
        if self._is_ours_to_write(obj):
            await self._writer.edit(obj, lambda latest: _status_patch(obj, latest, verdict), "status")
        if fault := UserError(result) if isinstance(result, str) else owner_fault:
            raise fault

    async def _read_templates(
        self, cls: ClusterClass, *, afresh: bool
    ) -> tuple[dict[TemplateRef, Object], UserError | None]:
        namespace, refs = cls.metadata.namespace, {ref for _, _, ref in blueprints.template_refs(cls)}
        self._index(cls.ref, [Ref(ref.group, ref.kind, namespace, ref.name) for ref in refs])
        await self._caches.load({(ref.api_version, ref.kind) for ref in refs}, namespace)
        try:
            for ref in refs:
                informer = self._caches.informer(ref.api_version, ref.kind, namespace)
                # Each kind has a watch of its own, so an edit that came before the class's may not have arrived.
                if afresh or not informer.get(namespace, ref.name):
                    await informer.refresh(namespace, ref.name)
            self._quiet_at.pop(cls.ref, None)
            templates = blueprints.read_templates(cls, self._caches)
            for ref in refs:
                self._caches.crd_index.latest(ref.group, ref.kind)
        except UserError as error:
            if is_transient(error):
                raise
            return {}, error
        return templates, None

    async def _discover(self, cls: ClusterClass) -> tuple[Sequence[Object] | None, UserError | None]:
        variables = None
        try:
            variables = await self._answers.resolve(
                discover(cls, self._settings.gates), release_slot=self.queue.release_slot
            )
            check_conflicts(cls, variables)
        except UserError as error:
            return variables, error
        return variables, None

    async def _own_templates(self, obj: Object, cls: ClusterClass) -> UserError | None:
        """Goes on past a template that fails, and gives the first failure."""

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

    def _compile(
        self,
        obj: Object,
        cls: ClusterClass,
        templates: Mapping[TemplateRef, Object],
        variables: Sequence[Object],
        fault: UserError | None,
    ) -> Blueprint | str:
        if (
            keys.PAUSED in cls.metadata.annotations
            and dig(obj, "status", "observedGeneration") != cls.metadata.generation
        ):
            return f"{cls.ref} is paused, and was changed or moved since it was last reconciled"
        if fault:
            return str(fault)
        try:
            contract = self._caches.crd_index.contract(*blueprints.control_plane_kind(cls, templates))
            last = self._unchanged(obj, templates)
            if last and last.contract == contract and same(last.variables, variables):
                return last
            return blueprints.compile_class(cls, templates, variables, contract)
        except UserError as error:
            return str(error)

    def _unchanged(self, obj: Object, templates: Mapping[TemplateRef, Object]) -> Blueprint | None:
        """The last blueprint, if it was made from this version of the class and of its templates."""
        compiled = self._compiled.get(Ref.of(obj))
        if not compiled or compiled.inputs != identity_inputs(obj) or isinstance(last := compiled.result, str):
            return None
        is_same = all(identity_inputs(last.templates[ref]) == identity_inputs(templates[ref]) for ref in templates)
        return last if is_same else None

    async def _publish(self, obj: Object, result: Blueprint | str) -> None:
        if isinstance(result, Blueprint):
            await self._caches.load_everywhere(result.kinds)
        ref, compiled = Ref.of(obj), _Compiled(identity_inputs(obj), result)
        if self._compiled.get(ref) != compiled:
            self._compiled[ref] = compiled
            self._announce(ref)

    def _is_ours_to_write(self, obj: Object) -> bool:
        wanted = self._settings.watch_filter
        return self._writer.enabled and not is_deleting(obj) and wanted in ("", labels_of(obj).get(keys.WATCH_FILTER))

    def _announce(self, ref: Ref) -> None:
        for listener in self._listeners:
            listener(ref)

    def _forget(self, ref: Ref) -> None:
        self._compiled.pop(ref, None)
        self._quiet_at.pop(ref, None)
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
        """So that at start-up the providers' kinds are listed at the same time as Cluster API's own."""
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


def _status_patch(compiled: Object, latest: Object, verdict: ClassResult | None) -> Object | None:
    if identity_inputs(latest) != identity_inputs(compiled):
        return None
    status = class_status(latest, verdict, now())
    return status and {"status": merge_patch(latest.get("status") or {}, status)}


def _key(ref: Ref) -> str:
    return f"{ref.namespace}/{ref.name}"

"""The lifecycle hooks of one reconcile: which are pending, and which block."""

from collections.abc import Mapping

from api import keys
from api.errors import Transient, UserError
from api.objects import Json, Object, Ref, annotations_of, dig, is_deleting, present, put, without
from reconciler.core.desired.upgrade_plans import UpgradePlans
from reconciler.core.questions import Asking, CallHook, HookAnswer, ask

BEFORE_CREATE = "BeforeClusterCreate"
AFTER_INITIALIZED = "AfterControlPlaneInitialized"
BEFORE_UPGRADE = "BeforeClusterUpgrade"
BEFORE_CONTROL_PLANE = "BeforeControlPlaneUpgrade"
AFTER_CONTROL_PLANE = "AfterControlPlaneUpgrade"
BEFORE_WORKERS = "BeforeWorkersUpgrade"
AFTER_WORKERS = "AfterWorkersUpgrade"
AFTER_UPGRADE = "AfterClusterUpgrade"
BEFORE_DELETE = "BeforeClusterDelete"

SKIP_DELETE_HOOK = f"to delete without that hook, annotate the Cluster with {keys.OK_TO_DELETE}"

_ANNOTATION_RETRY_SECONDS = 1200


def pending_hooks(cluster: Object) -> set[str]:
    return set(filter(None, annotations_of(cluster).get(keys.PENDING_HOOKS, "").split(",")))


def awaits_delete_hook(cluster: Object) -> bool:
    """Returns whether it has a topology and is being deleted, and `BeforeClusterDelete` has not yet allowed that."""
    has_topology = bool(dig(cluster, "spec", "topology"))
    return has_topology and is_deleting(cluster) and keys.OK_TO_DELETE not in annotations_of(cluster)


def for_extension(obj: Object) -> Object:
    """Returns an object without the bookkeeping that no patch or hook should see."""
    annotations = without(annotations_of(obj), (keys.LAST_APPLIED, keys.CONVERSION_DATA))
    metadata = without(obj["metadata"], ("managedFields", "annotations")) | present(annotations=annotations)
    return {**without(obj, ("status",)), "metadata": metadata}


def plan_fields(plans: UpgradePlans) -> Object:
    return present(
        controlPlaneUpgrades=[{"version": version} for version in plans.control_plane],
        workersUpgrades=[{"version": version} for version in plans.workers],
    )


class Hooks:
    """Calls lifecycle hooks and tracks the pending ones. With the gate off none is pending, called or blocking.

    A pending hook is written to the Cluster before anything that it follows, and cleared only after it has answered.
    So a kill may repeat a hook, and cannot lose one.
    """

    def __init__(self, cluster: Object, *, enabled: bool) -> None:
        self._cluster, self.enabled = cluster, enabled
        self.pending = pending_hooks(cluster) if enabled else set()
        self.blocking: dict[str, HookAnswer] = {}

    def add_pending(self, *hooks: str) -> None:
        if self.enabled:
            self.pending.update(hooks)

    def blocks(self, hook: str, **fields: Json) -> Asking[bool]:
        """Calls the hook, and returns whether it blocks."""
        if self.enabled:
            request = {"cluster": for_extension(self.marked(self._cluster)), **fields}
            answer = yield from ask(CallHook(hook, Ref.of(self._cluster), request))
            if answer.retry_after:
                self.blocking[hook] = answer
        return hook in self.blocking

    def still_pending(self, hook: str, **fields: Json) -> Asking[bool]:
        """Calls the hook if it is pending, and clears it unless it blocks."""
        if hook in self.pending and not (yield from self.blocks(hook, **fields)):
            self.pending.remove(hook)
        return hook in self.pending

    def blocks_deletion(self) -> Asking[bool]:
        """Calls `BeforeClusterDelete`. A block or a failure says how to go on without the hook."""
        try:
            if not (yield from self.blocks(BEFORE_DELETE)):
                return False
        except UserError as error:
            raise (Transient if isinstance(error, Transient) else UserError)(f"{error} ({SKIP_DELETE_HOOK})") from None
        answer = self.blocking[BEFORE_DELETE]
        self.blocking[BEFORE_DELETE] = HookAnswer(answer.retry_after, f"{answer.message} ({SKIP_DELETE_HOOK})".lstrip())
        return True

    def annotation_blocks_upgrade(self) -> bool:
        found = sorted(key for key in annotations_of(self._cluster) if key.startswith(keys.BEFORE_UPGRADE_PREFIX))
        if self.enabled and found:
            message = (
                f"annotation {found[0]} is set" if len(found) == 1 else f"annotations [{', '.join(found)}] are set"
            )
            self.blocking[BEFORE_UPGRADE] = HookAnswer(_ANNOTATION_RETRY_SECONDS, message)
        return BEFORE_UPGRADE in self.blocking

    def marked(self, cluster: Object) -> Object:
        """Returns the Cluster with the annotation that lists the hooks that are pending now."""
        if not self.enabled or self.pending == pending_hooks(cluster):
            return cluster
        return annotate(cluster, {keys.PENDING_HOOKS: ",".join(sorted(self.pending)) or None})


def annotate(obj: Object, changes: Mapping[str, str | None]) -> Object:
    """Sets annotations. A value of None removes one."""
    annotations = {key: value for key, value in {**annotations_of(obj), **changes}.items() if value is not None}
    return put(obj, ("metadata",), without(obj["metadata"], ("annotations",)) | present(annotations=annotations))

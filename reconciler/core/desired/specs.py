"""What the class and the topology put into the spec of the control plane, a worker and a health check."""

from datetime import UTC, datetime

from api.objects import Json, Object, dig, present, without
from reconciler.core.desired import metadata
from reconciler.core.desired.draft import Draft, Layer, Source
from reconciler.core.desired.scope import Member, Scope
from reconciler.core.desired.variables import TOPOLOGY
from reconciler.core.roles import DEPLOYMENT

MACHINE_TEMPLATE = ("spec", "machineTemplate")
TIMEOUTS = ("nodeDrainTimeout", "nodeVolumeDetachTimeout", "nodeDeletionTimeout")
_MACHINE = ("spec", "template", "spec")
NODE_STARTUP_SECONDS = 600


class Settings:
    """A member's entries in the class and in the topology."""

    def __init__(self, scope: Scope, member: Member) -> None:
        self.cls = (
            scope.blueprint.entries[member.class_path],
            Source(Layer.CLASS, scope.blueprint.cls.ref, member.class_path),
        )
        self.topology = member.topology.wire(), Source(Layer.TOPOLOGY, scope.ref, member.topology_path)
        self.version_source = Source(Layer.TOPOLOGY, scope.ref, (*TOPOLOGY, "version"))

    def given(self, *field: str) -> list[tuple[Json, Source]]:
        """Returns the values that are set, the one that wins last."""
        return [
            (value, source.below(*field))
            for entry, source in (self.cls, self.topology)
            if (value := dig(entry, *field)) is not None
        ]

    def copy(self, draft: Draft, field: tuple[str, ...], to: tuple[str, ...]) -> None:
        for value, source in self.given(*field):
            draft.set(to, value, source)


def fill_control_plane(draft: Draft, settings: Settings, version: str, contract: str) -> None:
    draft.set(("spec", "version"), version, settings.version_source)
    settings.copy(draft, ("replicas",), ("spec", "replicas"))
    for after, source in settings.given("rollout", "after"):
        draft.set(("spec", "rollout", "after"), _utc(after), source)
    machine = MACHINE_TEMPLATE if contract == "v1beta1" else (*MACHINE_TEMPLATE, "spec")
    for field in "readinessGates", "taints":
        settings.copy(draft, (field,), (*machine, field))
    for timeout in TIMEOUTS:
        for seconds, source in settings.given("deletion", f"{timeout}Seconds"):
            if contract == "v1beta1":
                draft.set((*machine, timeout), _duration(seconds), source)
            else:
                draft.set((*machine, "deletion", f"{timeout}Seconds"), seconds, source)


def fill_worker(draft: Draft, settings: Settings, version: str, cluster: str) -> None:
    draft.set(("spec", "clusterName"), cluster)
    settings.copy(draft, ("replicas",), ("spec", "replicas"))
    draft.set((*_MACHINE, "clusterName"), cluster)
    draft.set((*_MACHINE, "version"), version or None, settings.version_source)
    for field in "failureDomain", "minReadySeconds", "readinessGates", "taints":
        settings.copy(draft, (field,), (*_MACHINE, field))
    for timeout in TIMEOUTS:
        settings.copy(draft, ("deletion", f"{timeout}Seconds"), (*_MACHINE, "deletion", f"{timeout}Seconds"))
    if draft.role.kind != DEPLOYMENT:
        for domains, source in settings.given("failureDomains"):
            draft.set(("spec", "failureDomains"), domains or None, source)  # Only a class may have an empty list.
        return
    draft.set(("spec", "selector", "matchLabels"), metadata.system_labels(cluster, draft.role))
    settings.copy(draft, ("deletion", "order"), ("spec", "deletion", "order"))
    settings.copy(draft, ("healthCheck", "remediation", "maxInFlight"), ("spec", "remediation", "maxInFlight"))
    # One block: a topology that sets only `after` also discards the class's strategy.
    for rollout, source in settings.given("rollout"):
        draft.set(("spec", "rollout"), {**rollout, **present(after=_utc(rollout.get("after")))}, source)


def health_check(settings: Settings) -> tuple[Object, Source] | None:
    """Returns the block that defines a member's health check, whole, unless it has none."""
    if dig(settings.topology[0], "healthCheck", "enabled") is False:
        return None
    defined = [(block, source) for block, source in settings.given("healthCheck") if block.keys() - {"enabled"}]
    return defined[-1] if defined else None


def fill_health_check(draft: Draft, block: Object, source: Source, cluster: str) -> None:
    draft.set(("spec", "clusterName"), cluster)
    draft.set(("spec", "selector", "matchLabels"), metadata.health_check_selector(draft.role.parent))
    draft.set(("spec", "checks", "nodeStartupTimeoutSeconds"), NODE_STARTUP_SECONDS)
    for section in "checks", "remediation":
        for field, value in without(block.get(section, {}), ("maxInFlight",)).items():
            draft.set(("spec", section, field), value, source.below(section, field))


def _utc(time: str | None) -> str | None:
    return time and datetime.fromisoformat(time.upper()).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _duration(seconds: int) -> str:
    """Formats a duration as Go does."""
    hours, minutes = seconds // 3600, seconds // 60 % 60
    return f"{f'{hours}h' if hours else ''}{f'{minutes}m' if seconds >= 60 else ''}{seconds % 60}s"

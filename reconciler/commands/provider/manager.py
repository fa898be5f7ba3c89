"""Applies a document's `manager` section to the manager's container, with the flags that the operator sets."""

from collections.abc import Iterator, Sequence

from api.objects import FieldPath, Object, dig, present, put
from reconciler.commands.provider.document import LeaderElection, Manager
from reconciler.commands.provider.flags import FEATURE_GATES, feature_gates, has_flag, with_flags

_INSECURE = "--insecure-diagnostics"


def apply_manager(container: Object, manager: Manager) -> Object:
    args = container.get("args") or []
    args = with_flags(args, {**_flags(manager, args), **manager.additional_args})
    if manager.feature_gates:
        gates = {**feature_gates(args), **{name: _text(on) for name, on in manager.feature_gates.items()}}
        args = with_flags(args, {FEATURE_GATES: ",".join(f"{name}={gates[name]}" for name in sorted(gates))})
    for _, probe, endpoint in _probes(manager):
        if dig(container, probe, "httpGet"):
            container = put(container, (probe, "httpGet", "path"), f"/{endpoint}")
    return {**container, **present(args=args)}


def manager_notes(container: Object, manager: Manager) -> Iterator[tuple[FieldPath, str]]:
    """Yields a note for each field that `apply_manager` leaves unused, or uses where the operator would not."""
    no_flag = "ignored: the operator has no flag for it"
    if manager.graceful_shut_down:
        yield ("gracefulShutDown",), no_flag
    for name in sorted(manager.controller.wire().keys() - {"groupKindConcurrency"}):
        yield ("controller", name), no_flag
    election = manager.leader_election
    for name in present(**election.wire()):
        if name == "resourceLock":
            yield ("leaderElection", name), no_flag
        elif name != "leaderElect" and not election.leader_elect:
            yield ("leaderElection", name), "ignored unless leaderElect is true"
        elif name.startswith("resource") and not _lease(election):
            yield ("leaderElection", name), "ignored unless resourceName and resourceNamespace are both set"
    for name, probe, _ in _probes(manager):
        if not dig(container, probe, "httpGet"):
            yield ("health", name), f"ignored: the container has no HTTP {probe}"
    args = container.get("args") or []
    args = with_flags(args, _flags(manager, args))
    for flag in manager.additional_args:
        if has_flag(args, flag):
            yield ("additionalArgs", flag), "replaces a flag that is already set; the operator may refuse that"


def _flags(manager: Manager, args: Sequence[str]) -> dict[str, str]:
    concurrency = manager.controller.group_kind_concurrency
    insecure = manager.metrics.insecure_diagnostics
    values = {
        **{f"--{kind.lower()}-concurrency": count for kind, count in concurrency.items()},
        "--max-concurrent-reconciles": manager.max_concurrent_reconciles,
        "--v": manager.verbosity,
        "--sync-period": manager.sync_period,
        "--namespace": manager.cache_namespace,
        "--profiler-address": manager.profiler_address,
        "--health-addr": manager.health.health_probe_bind_address,
        "--metrics-bind-addr": manager.metrics.bind_address,
        "--diagnostics-address": manager.metrics.diagnostics_address,
        # Some managers lack this flag and would not start, and false is what they do without it.
        _INSECURE: insecure if insecure or has_flag(args, _INSECURE) else None,
        "--webhook-host": manager.webhook.host,
        "--webhook-port": manager.webhook.port,
        "--webhook-cert-dir": manager.webhook.cert_dir,
        **_election_flags(manager.leader_election),
    }
    return {flag: _text(value) for flag, value in present(**values).items()}


def _election_flags(election: LeaderElection) -> Object:
    if not election.leader_elect:
        return {"--leader-elect": election.leader_elect}
    return {
        "--leader-elect": True,
        "--leader-election-id": _lease(election),
        "--leader-elect-lease-duration": election.lease_duration,
        "--leader-elect-renew-deadline": election.renew_deadline,
        "--leader-elect-retry-period": election.retry_period,
    }


def _lease(election: LeaderElection) -> str:
    parts = (election.resource_namespace, election.resource_name)
    return "/".join(parts) if all(parts) else ""


def _probes(manager: Manager) -> list[tuple[str, str, str]]:
    """Returns the field, the probe and the name of each endpoint that is named."""
    probes = [
        ("livenessEndpointName", "livenessProbe", manager.health.liveness_endpoint_name),
        ("readinessEndpointName", "readinessProbe", manager.health.readiness_endpoint_name),
    ]
    return [(field, probe, endpoint) for field, probe, endpoint in probes if endpoint]


def _text(value: str | int | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

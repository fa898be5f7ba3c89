"""`switch --dry-run`: the same steps as commits, for a kustomization of Cluster API or for the Cluster API Operator."""

from collections.abc import Iterator, Sequence

from api.objects import Object, drop, name_of
from reconciler.commands.doctor.survey import Survey
from reconciler.commands.switch import installation
from reconciler.commands.switch.installation import SKIPS_OURS, TURNED_OFF
from reconciler.compat.goyaml import dump_all
from reconciler.core.handover import InCharge
from reconciler.sources.managers import TOPOLOGY_GATE, manager_index

_LAST = "Then run this command without --dry-run. It leaves what is in place"


def as_commits(found: Survey, to: InCharge, *, for_all: bool, is_last: bool) -> str:
    """Returns YAML documents, each under a comment. `is_last` says that topologist will have no Cluster left."""
    commits: list[list[tuple[str, Object | None]]]
    if to is InCharge.TOPOLOGIST:
        hooks = map(_without_ca, installation.wanted_webhooks(found, for_all=for_all))
        if for_all:
            added = [("add this beside topologist, or set the chart's webhooks.register", each) for each in hooks]
            commits = [[*added], [*_core(found, TURNED_OFF, gate=True)], [*_core(found, TURNED_OFF, gate=False)]]
            last = f"{_LAST}, and removes what a hand-over by Cluster has left."
        else:
            added = [("add this beside topologist", each) for each in (*installation.wanted_fence(found), *hooks)]
            commits = [[*added], [*_core(found, SKIPS_OURS, gate=True)]]
            last = f"{_LAST}, and marks the Clusters."
    elif for_all:
        gate = list(_core(found, TURNED_OFF, gate=True)) if installation.to_flip(found, on=True) else []
        commits = [[*gate], [*_core(found, None, gate=True)], [("remove topologist's webhooks, and any fence", None)]]
        last = f"{_LAST}, and removes the pins."
    else:
        first = "# Run this command without --dry-run. The Clusters' files in Git do not change.\n"
        commits = [[*_core(found, None, gate=True)], [("remove the fence and topologist's webhooks", None)]]
        return first + (_numbered(commits) if is_last else "")
    return f"{_numbered(commits)}# {last}\n"


def _without_ca(configuration: Object) -> Object:
    """Leaves out the CA that cert-manager injected. In Git, a sync would put it back after it has been renewed."""
    entries = [drop(each, ("clientConfig", "caBundle")) for each in configuration["webhooks"]]
    return {**configuration, "webhooks": entries}


def _numbered(commits: Sequence[Sequence[tuple[str, Object | None]]]) -> str:
    parts = ["# Let each commit sync, and run `topologist doctor`, before you make the next.\n"]
    for number, commit in enumerate(filter(None, commits), 1):
        for advice, obj in commit:
            comment = f"# Commit {number}: {advice}.\n"
            parts.append(f"---\n{comment}{dump_all([obj])}" if obj else comment)
    return "".join(parts)


def _core(found: Survey, condition: Object | None, *, gate: bool) -> Iterator[tuple[str, Object]]:
    """Yields what turns Cluster API's released components, with their gate on, into those of one step."""
    core, deployment = found.core[0], found.core_deployments[0]
    patches = []
    if condition:
        for entry in installation.their_entries(found, condition):
            conditions = [*installation.other_conditions(entry, TURNED_OFF, SKIPS_OURS), condition]
            patches.append(_patch(entry.configuration, installation.entry_patch(entry, conditions)))
    at = f"/spec/template/spec/containers/{manager_index(deployment['spec']['template']['spec']['containers'])}/args/-"
    gate_off = (
        [] if gate else [_patch(deployment, [{"op": "add", "path": at, "value": installation.gate_argument(on=False)}])]
    )
    component = {
        "apiVersion": "kustomize.config.k8s.io/v1alpha1",
        "kind": "Component",
        "patches": [*patches, *gate_off],
    }
    advice = "with kustomize, make this a component of Cluster API's core components, in place of any earlier one"
    yield advice, component
    provider = {
        "apiVersion": "operator.cluster.x-k8s.io/v1alpha2",
        "kind": "CoreProvider",
        "metadata": {"name": "cluster-api", "namespace": core.ref.namespace},
        "spec": {"manager": {"featureGates": {**core.gates, TOPOLOGY_GATE: gate}}, "patches": patches},
    }
    yield "or with the Cluster API Operator, put these fields into your CoreProvider", provider


def _patch(obj: Object, operations: Sequence[Object]) -> Object:
    return {"target": {"kind": obj["kind"], "name": name_of(obj)}, "patch": dump_all([list(operations)])}

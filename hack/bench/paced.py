"""The `paced` scenario: a rotation under a policy with waves, windows and history. Machines are replaced at once."""

from concurrent.futures import ThreadPoolExecutor

from api import rollout
from api.objects import Object, dig, name_of
from hack.bench import phases
from hack.bench.fleet import CLASS_NAMESPACE, Fleet
from hack.bench.subject import Subject
from reconciler.core.plan.conditions import Outcome, find, with_condition
from reconciler.kube.wire import now
from reconciler.sandbox.client import Api
from reconciler.sandbox.machines import replica_counts

_EVERY_GENERATION = 1 << 30  # A status that is said to be of this generation never has to be reported again.
_ALWAYS_OPEN = {"schedule": "0 * * * *", "duration": "2h", "timeZone": "Europe/Berlin"}
_POLICY = {
    "apiVersion": rollout.API_VERSION,
    "kind": "RolloutPolicy",
    "metadata": {"name": "example", "namespace": CLASS_NAMESPACE},
    "spec": {
        "classes": ["example"],
        "paces": ["Class", "Cluster"],
        "waves": [
            {"name": "canary", "selector": {"matchLabels": {"stage": "canary"}}, "windows": [_ALWAYS_OPEN]},
            {"name": "prod", "selector": {}, "windows": [_ALWAYS_OPEN]},
        ],
        "maxConcurrent": "10%",
        "soak": "1s",
        "quietPeriod": "1s",
    },
}


def run(fleet: Fleet, subject: Subject) -> None:
    api = fleet.api
    phases.create(fleet, subject, "--template-quiet-period=1s")
    api.merge("Cluster", "c0", {"metadata": {"labels": {"stage": "canary"}}}, "team-0")
    with ThreadPoolExecutor(8) as pool:
        for kind in "ExampleControlPlane", "MachineDeployment", "Cluster":
            for _ in pool.map(lambda obj: _report_healthy(api, obj), api.list(kind, namespace="")):
                pass
    subject.settle("the statuses to be taken in", lambda: True)

    def is_ready() -> bool:
        return bool(dig(find(api.get("RolloutPolicy", "example"), "Ready"), "status") == "True")

    phases.measure("pinning", fleet, subject, lambda: fleet.create_all([_POLICY]), is_ready)
    phases.rotate(fleet, subject)


def _report_healthy(api: Api, obj: Object) -> None:
    if obj["kind"] == "Cluster":
        status = with_condition(obj["status"], "Available", Outcome("True", "Available"), _EVERY_GENERATION, now())
    else:
        replicas = obj["spec"]["replicas"]
        status = {**replica_counts(replicas, replicas, replicas), "observedGeneration": _EVERY_GENERATION}
        status |= {"version": version} if (version := obj["spec"].get("version")) else {}
    api.status(obj["kind"], name_of(obj), status, obj["metadata"]["namespace"])

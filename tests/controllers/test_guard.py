import math

from api import keys
from tests.support import example
from tests.support.switch import CORE, GATE_OFF, GATE_ON, core_deployment, core_pod
from tests.support.waiting import eventually

ACTIVE = "topologist_upstream_active"
STOPPED = "topology controller is active; writing nothing"
ALL_BUT_WORKLOADS = [
    {
        "apiGroups": [f"{part}cluster.x-k8s.io" for part in ("", "infrastructure.", "controlplane.", "bootstrap.")],
        "resources": ["*"],
        "verbs": ["*"],
    },
    {"apiGroups": ["apiextensions.k8s.io", "topologist.dev"], "resources": ["*"], "verbs": ["*"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["*"]},
]


def set_args(api, *args):
    api.json_patch("Deployment", CORE, {"op": "add", "path": "/spec/template/spec/containers/0/args", "value": args})


def looks(running):
    return [(each.verb, each.resource) for each in running.requests() if each.resource in ("deployments", "pods")]


def test_writes_stop_and_resume_with_upstreams_controller(api, controller, topology):
    api.create_all([core_deployment(GATE_ON), core_pod("old", GATE_ON), *example.class_objects(), example.cluster()])
    running, demo = controller(f"--core-namespace={api.namespace}"), topology()
    running.settle()
    assert running.metric(ACTIVE) == 1

    set_args(api, GATE_OFF)
    api.create(core_pod("new", GATE_OFF))
    running.settle()
    assert running.metric(ACTIVE) == 1, "the old Pod still runs"
    assert running.writes() == []
    assert running.logs.count(STOPPED) == 1
    assert "Cannot reconcile" not in running.logs

    api.purge("Pod", "old")
    demo.reconciled()
    assert running.metric(ACTIVE) == 0
    running.settle()

    set_args(api, GATE_ON)
    eventually(lambda: running.metric(ACTIVE) == 1)
    before = running.writes()
    demo.set_variables(image="noble")
    running.settle()
    assert running.writes() == before

    api.merge("Deployment", CORE, {"spec": {"replicas": 0}})
    eventually(lambda: demo["MachineDeployment/general/infrastructure"]["spec"]["template"]["spec"]["image"] == "noble")
    assert sorted(each for each in looks(running) if each[0] != "watch") == [("list", "deployments"), ("list", "pods")]


def test_a_core_manager_that_is_kept_away_stops_nothing(api, controller, topology):
    api.create_all([core_deployment(GATE_ON, "--namespace=other"), *example.class_objects(), example.cluster()])
    running, demo = controller(f"--core-namespace={api.namespace}"), topology()
    demo.reconciled()
    set_args(api, GATE_ON, f"--namespace={api.namespace}")
    eventually(lambda: running.metric(ACTIVE) == 1)
    set_args(api, GATE_ON, "--watch-filter=theirs")
    eventually(lambda: running.metric(ACTIVE) == 0)

    worker = demo.names()["MachineDeployment/general"]
    for kind, name in ("Cluster", "demo"), ("ClusterClass", "example"), ("MachineDeployment", worker):
        for label, active in ("theirs", 1), ("another", 0):
            api.merge(kind, name, {"metadata": {"labels": {keys.WATCH_FILTER: label}}})
            eventually(lambda active=active: running.metric(ACTIVE) == active)


def test_nothing_is_written_before_the_answer_is_known(api, controller, proxy, topology):
    api.create_all([*example.class_objects(), example.cluster()])
    fault = proxy.fail(500, verb="list", resource="pods", times=math.inf)
    running = controller(f"--core-namespace={api.namespace}", proxy=proxy, ready=False)
    eventually(lambda: proxy.seen(verb="watch", resource="clusters"))
    seen = fault.hits
    eventually(lambda: fault.hits > seen)
    assert proxy.writes() == []
    fault.clear()
    topology().reconciled()
    assert running.logs.count("Found no Cluster API core manager") == 1


def test_hidden_evidence_is_reported_once(api, controller, topology, user):
    api.create_all([core_deployment(GATE_ON), *example.class_objects(), example.cluster()])
    running = controller(f"--core-namespace={api.namespace}", user=user(ALL_BUT_WORKLOADS))
    topology().reconciled()
    assert running.logs.count("Cannot tell whether Cluster API's topology controller is active") == 1
    assert 2 <= len(looks(running)) <= 4

"""Which of the Machines that exist an edit replaces."""

import pytest

from api import keys
from reconciler.core.plan.impact.ruling import Impact
from tests.support.edits import REMOVED
from tests.support.previews import CLASS, DEMO, GENERAL, SIZE, WORKER_TEMPLATE
from tests.support.simulated import INFRASTRUCTURE, KUBEADM, PLANE, Running

TOPOLOGY_PLANE = "/spec/topology/controlPlane"
STRATEGY = f"{GENERAL}/rollout/strategy/type"
ON_DELETE, RESIZE = {DEMO: {STRATEGY: "OnDelete"}}, {WORKER_TEMPLATE: {SIZE: "huge"}}
ARGS = [{"name": "v", "value": "3"}]
INIT, JOIN = (f"{KUBEADM}/{part}Configuration/nodeRegistration" for part in ("init", "join"))
OLD_TEMPLATE = {"/spec/template/spec/infrastructureRef/name": "old"}
WORKER_CLASS = "/spec/workers/machineDeployments/0"
SICK = {"conditions": [{"type": "Ready", "status": "False"}]}


def case(name, edits, before=None, **counts):
    return pytest.param(before, edits, counts, id=name)


@pytest.mark.parametrize(
    ("before", "edits", "counts"),
    [
        case(
            "a default spelt out",
            {PLANE: {f"{KUBEADM}/format": "cloud-config", f"{JOIN}/imagePullPolicy": "IfNotPresent"}},
        ),
        case("another pull policy", {PLANE: {f"{JOIN}/imagePullPolicy": "Always"}}, replaced=2),
        case("an empty list is none", {PLANE: {f"{KUBEADM}/preKubeadmCommands": []}}),
        case("no taints are not the default taints", {PLANE: {f"{INIT}/taints": [], f"{JOIN}/taints": []}}, replaced=3),
        case("zero is not unset", {PLANE: {f"{KUBEADM}/verbosity": 0}}, replaced=3),
        case("a shared field", {PLANE: {f"{KUBEADM}/clusterConfiguration/apiServer/extraArgs": ARGS}}, replaced=3),
        case("DNS", {PLANE: {f"{KUBEADM}/clusterConfiguration/dns/imageTag": "v2"}}),
        case("discovery", {PLANE: {f"{KUBEADM}/joinConfiguration/discovery/tlsBootstrapToken": "a"}}),
        case(
            "the gate that is on anyway",
            {PLANE: {f"{KUBEADM}/clusterConfiguration/featureGates/ControlPlaneKubeletLocalMode": True}},
        ),
        case("init alone, where the first Machine matches join", {PLANE: {f"{INIT}/kubeletExtraArgs": ARGS}}),
        case(
            "init alone, where it does not",
            {PLANE: {f"{INIT}/name": "c"}},
            {PLANE: {f"{INIT}/name": "a", f"{JOIN}/name": "b"}},
            replaced=1,
        ),
        case("join alone", {PLANE: {f"{JOIN}/kubeletExtraArgs": ARGS}}, replaced=2),
        case(
            "join alone, with one Machine",
            {PLANE: {f"{JOIN}/kubeletExtraArgs": ARGS}},
            {DEMO: {f"{TOPOLOGY_PLANE}/replicas": 1}},
        ),
        case("init and join", {PLANE: {f"{INIT}/name": "a", f"{JOIN}/name": "a"}}, replaced=3),
        case(
            "outdated Machines are deleted first",
            {PLANE: {f"{JOIN}/name": "a"}, DEMO: {f"{TOPOLOGY_PLANE}/replicas": 1}},
            deleted=2,
        ),
        case("a scale-up with a rotation", RESIZE | {DEMO: {f"{GENERAL}/replicas": 3}}, replaced=2, created=1),
        *(
            each
            for name, at, size in (("control plane", TOPOLOGY_PLANE, 3), ("worker", GENERAL, 2))
            for each in (
                case(f"{name}: a time before its Machines", {DEMO: {f"{at}/rollout/after": "2029-01-01T00:00:00Z"}}),
                case(f"{name}: a time since", {DEMO: {f"{at}/rollout/after": "2030-05-01T00:00:00Z"}}, replaced=size),
                case(
                    f"{name}: a time soon",
                    {DEMO: {f"{at}/rollout/after": "2030-06-01T00:05:00Z"}},
                    may_be_replaced=size,
                ),
                case(
                    f"{name}: a time to come",
                    {DEMO: {f"{at}/rollout/after": "2031-01-01T00:00:00Z"}},
                    replaced_later=size,
                ),
                case(
                    f"{name}: a time removed",
                    {DEMO: {f"{at}/rollout": REMOVED}},
                    {DEMO: {f"{at}/rollout/after": "2029-01-01T00:00:00Z"}},
                ),
                case(
                    f"{name}: remediation by annotation",
                    {DEMO: {f"{at}/metadata/annotations": {keys.REMEDIATE: ""}}},
                    may_be_replaced=size,
                ),
            )
        ),
        case("entering OnDelete", ON_DELETE),
        case("a rotation under OnDelete", RESIZE, ON_DELETE, replaced_later=2),
        case("a rotation while entering OnDelete", RESIZE | ON_DELETE, replaced_later=2),
        case("a rotation while leaving OnDelete", RESIZE | {DEMO: {STRATEGY: "RollingUpdate"}}, ON_DELETE, replaced=2),
        case("leaving OnDelete with no backlog", {DEMO: {STRATEGY: "RollingUpdate"}}, ON_DELETE),
        case(
            "a rotation under a pause",
            RESIZE,
            {DEMO: {f"{GENERAL}/metadata/annotations": {keys.PAUSED: ""}}},
            replaced_later=2,
        ),
        case("a failure domain", {DEMO: {f"{GENERAL}/failureDomain": "b"}}, replaced=2),
        case(
            "a condition of working Nodes",
            {CLASS: {f"{WORKER_CLASS}/healthCheck/checks/unhealthyNodeConditions/0/status": "True"}},
            may_be_replaced=2,
        ),
        case(
            "a shorter timeout",
            {CLASS: {f"{WORKER_CLASS}/healthCheck/checks/unhealthyNodeConditions/0/timeoutSeconds": 1}},
        ),
        case("the infrastructure cluster, with no pool", {INFRASTRUCTURE: {"/spec/template/spec/region": "south"}}),
    ],
)
def test_an_edit_is_counted_from_the_machines(before, edits, counts):
    assert Running(before).counts(edits) == counts


@pytest.mark.parametrize("leaving", [{STRATEGY: "RollingUpdate"}, {f"{GENERAL}/rollout": REMOVED}])
def test_leaving_on_delete_replaces_the_backlog(leaving):
    running = Running(ON_DELETE, machines=False)
    assert running.counts({DEMO: leaving}) == {"may_be_replaced": 2}
    running.add_machine_set("old", 1, OLD_TEMPLATE)
    running.add_machine_set("new", 1)
    assert running.counts({DEMO: leaving}) == {"replaced": 1}


def test_going_back_to_a_machine_set_keeps_its_machines():
    running = Running({DEMO: {f"{GENERAL}/failureDomain": "b"}}, machines=False)
    running.add_machine_set("old", 2, {"/spec/template/spec/failureDomain": "a"})
    running.add_machine_set("new", 1)
    assert running.counts({DEMO: {f"{GENERAL}/failureDomain": "a"}}) == {"replaced": 1}


def test_machines_count_and_not_replicas():
    running = Running(machines=False)
    running.add_machine_set("scaled", 7)
    assert running.counts(RESIZE) == {"replaced": 7}
    assert running.counts({DEMO: {"/spec/topology/workers": REMOVED}}) == {"deleted": 7}


def test_without_configurations_the_oldest_machine_may_be_the_first():
    running = Running()
    running.configs.clear()
    assert running.counts({PLANE: {f"{JOIN}/name": "a"}}) == {"replaced": 2, "may_be_replaced": 1}
    assert running.counts({PLANE: {f"{KUBEADM}/verbosity": 2}}) == {"replaced": 3}


def test_certificates_are_counted_by_their_dates():
    running = Running(machines=False)
    running.add_plane_machine("soon", certificatesExpiryDate="2030-06-10T00:00:00Z")
    running.add_plane_machine("late", certificatesExpiryDate="2031-06-10T00:00:00Z")
    running.add_plane_machine("unknown")
    edit = {PLANE: {"/spec/template/spec/rollout/before/certificatesExpiryDays": 30}}
    assert running.counts(edit) == {"replaced": 1, "replaced_later": 1, "may_be_replaced": 1}


def test_an_edit_to_a_health_check_may_replace_machines_that_are_unhealthy():
    running = Running()
    running.add_machine_set("sick", 1, **SICK)
    edit = {CLASS: {f"{WORKER_CLASS}/healthCheck/checks/unhealthyNodeConditions/0/timeoutSeconds": 1}}
    assert running.counts(edit) == {"may_be_replaced": 1}


def test_with_in_place_updates_an_extension_decides():
    assert Running().counts(RESIZE, "InPlaceUpdates=true") == {"may_be_replaced": 2}


def test_a_rollout_goes_by_the_cautious_reading():
    result = Running().simulate({PLANE: {f"{INIT}/kubeletExtraArgs": ARGS}})
    assert (result.impact, len(result.disruptions)) == (Impact.IN_PLACE, 1)


@pytest.mark.parametrize(
    ("before", "edits"),
    [
        ({STRATEGY: "OnDelete"}, {DEMO: {STRATEGY: "RollingUpdate"}}),
        ({}, {DEMO: {f"{GENERAL}/metadata/annotations": {keys.REMEDIATE: ""}}}),
        ({}, {CLASS: {f"{WORKER_CLASS}/healthCheck/checks/unhealthyNodeConditions/0/status": "True"}}),
        ({}, {INFRASTRUCTURE: {"/spec/template/spec/region": "south"}}),
    ],
)
def test_the_brake_holds_what_may_replace(before, edits):
    running = Running({DEMO: {"/metadata/annotations": {keys.BRAKE: ""}, **before}}, pools=["spot"], machines=False)
    result = running.simulate(edits)
    assert (bool(result.machines), result.held_machines.may_be_replaced) == (False, 2)

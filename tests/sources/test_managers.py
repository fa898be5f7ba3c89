import pytest

from api.objects import put
from reconciler.sources.managers import ManagerProcess
from tests.support.switch import GATE_OFF, GATE_ON, core_deployment, core_pod


def with_container(**fields):
    pod = core_pod("a")
    pod["spec"]["containers"][0].update(fields)
    return pod


def from_variable(arg, **source):
    return with_container(args=[arg], env=[{"name": "GATE", **source}])


ELSEWHERE = {"configMapKeyRef": {"name": "gates", "key": "gate"}}
SIDECAR = {"name": "proxy", "args": [GATE_OFF]}


@pytest.mark.parametrize(
    ("obj", "runs"),
    [
        pytest.param(core_deployment(GATE_ON), True, id="gate on"),
        pytest.param(core_deployment(GATE_OFF), False, id="gate off"),
        pytest.param(core_deployment("--leader-elect"), False, id="the gate is off by default"),
        pytest.param(core_deployment(GATE_ON, replicas=0), False, id="no replicas"),
        pytest.param(core_deployment("--feature-gates", "ClusterTopology = T"), True, id="two words"),
        pytest.param(core_deployment("--feature_gates=ClusterTopology=1"), True, id="an underscore"),
        pytest.param(core_deployment(GATE_ON, "--feature-gates=ClusterTopology=False"), False, id="the last counts"),
        pytest.param(core_deployment(GATE_ON, "--feature-gates=RuntimeSDK=false"), True, id="two flags add up"),
        pytest.param(core_deployment("--feature-gates=AllAlpha=true"), True, id="all alpha gates"),
        pytest.param(core_deployment(f"{GATE_OFF},AllAlpha=true"), False, id="all alpha gates but this"),
        pytest.param(with_container(command=["/manager", GATE_ON]), True, id="in the command"),
        pytest.param(from_variable("--feature-gates=ClusterTopology=$(GATE)", value="false"), False, id="a variable"),
        pytest.param(
            from_variable("--feature-gates=ClusterTopology=$(GATE)", valueFrom=ELSEWHERE), True, id="a hidden value"
        ),
        pytest.param(from_variable("--feature-gates=$(GATE)", valueFrom=ELSEWHERE), True, id="a hidden list"),
        pytest.param(
            put(core_pod("a"), ("spec", "containers"), [SIDECAR, {"name": "manager", "args": [GATE_ON]}]),
            True,
            id="behind a sidecar",
        ),
        pytest.param(
            put(core_pod("a", GATE_ON), ("metadata", "deletionTimestamp"), "2026-01-01T00:00:00Z"),
            True,
            id="a Pod in its grace period",
        ),
        pytest.param(put(core_pod("a", GATE_ON), ("status", "phase"), "Failed"), False, id="an evicted Pod"),
    ],
)
def test_whether_a_core_manager_runs_topologies(obj, runs):
    assert ManagerProcess.of(obj).runs_topologies is runs


def test_a_limit_that_cannot_be_read_is_no_limit():
    assert ManagerProcess.of(from_variable("--namespace=$(GATE)", value="fleet")).value("namespace") == "fleet"
    assert ManagerProcess.of(from_variable("--namespace=$(GATE)", valueFrom=ELSEWHERE)).value("namespace") == ""

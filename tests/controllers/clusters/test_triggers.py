"""What others do while one of our writes is in flight still queues the Cluster."""

from types import SimpleNamespace

import pytest

from api import keys
from reconciler.controllers.clusters.triggers import Key, Triggers

KEY = Key("team", "shop")


def obj(kind, *conditions, version="ours", **status):
    labels = {keys.OWNED: "", keys.CLUSTER_NAME: KEY.name}
    return {
        "apiVersion": keys.API_VERSION,
        "kind": kind,
        "metadata": {**KEY._asdict(), "uid": "uid", "resourceVersion": version, "generation": 1, "labels": labels},
        "status": {"conditions": [{"type": name, "status": "True"} for name in conditions], **status},
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param(obj("Cluster"), obj("Cluster", "TopologyReconciled"), [], id="our own status"),
        pytest.param(
            obj("Cluster"), obj("Cluster", "ControlPlaneInitialized", version="theirs"), [KEY], id="a hook falls due"
        ),
        pytest.param(None, obj("ExampleControlPlane"), [], id="our own creation"),
        pytest.param(None, obj("ExampleControlPlane", version="theirs"), [KEY], id="an edit right after it"),
        pytest.param(
            obj("ExampleControlPlane"), obj("ExampleControlPlane", versions=[1]), [KEY], id="news in our answer"
        ),
        pytest.param(obj("ExampleMachineTemplate"), None, [], id="a template that the pass takes back"),
        pytest.param(obj("MachineDeployment"), None, [KEY], id="a worker that the clean-up lets go"),
    ],
)
def test_a_change_during_our_write(old, new, expected):
    queued, listeners = [], []
    triggers = Triggers(
        SimpleNamespace(add=lambda key, _: queued.append(key)),
        SimpleNamespace(subscribe=listeners.append, on_crd_change=id, cluster=lambda *_: obj("Cluster")),
        SimpleNamespace(leading=True, is_writing=lambda _: True),
    )
    with triggers.during_reconcile(KEY) as written:
        listeners[0](old, new)
        written.add("ours")
    assert queued == expected

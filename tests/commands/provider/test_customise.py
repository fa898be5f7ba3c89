"""What each field of a provider document does to the components."""

import copy

import pytest

from api.base import parse
from api.errors import InvalidObject
from api.objects import dig, format_path
from reconciler.commands.provider.components import customise
from reconciler.commands.provider.document import Provider
from reconciler.commands.provider.flags import with_flags

MAIN = "capx-controller-manager"


def deployment(name=MAIN, **manager):
    containers = [{"name": "proxy"}, {"name": "manager", **manager}]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "capx"},
        "spec": {"template": {"spec": {"containers": containers, "nodeSelector": {"old": "yes"}}}},
    }


def rendered(spec, *components, namespace="capx"):
    metadata = {"name": "x", "namespace": namespace}
    document = {"apiVersion": "operator.cluster.x-k8s.io/v1alpha2", "kind": "CoreProvider", "metadata": metadata}
    components = components or (deployment(),)
    untouched = copy.deepcopy(components)
    result = customise(parse(Provider, {**document, "spec": spec}), components)
    assert components == untouched
    return result


def manager_of(obj):
    return dig(obj, "spec", "template", "spec", "containers")[1]


@pytest.mark.parametrize(
    ("before", "flag", "after"),
    [
        ("--a=1", "--v=2", "--a=1 --v=2"),
        ("--v=1 --a=1 -v=3", "--v=2", "--v=2 --a=1"),
        ("--v 1 --a", "--v=2", "--v=2 --a"),
        ("--vmodule=a v", "--v=2", "--vmodule=a v --v=2"),
        ("--on --a", "--on=false", "--on=false --a"),
        ("--on serve", "--on=false", "--on=false serve"),
    ],
)
def test_a_flag_is_set_once_however_it_was_spelt(before, flag, after):
    assert with_flags(before.split(), dict([flag.split("=")])) == after.split()


@pytest.mark.parametrize(
    ("manager", "before", "after"),
    [
        ({"featureGates": {"B": True}}, "--feature-gates=C=true,B=false", "--feature-gates=B=true,C=true"),
        (
            {"featureGates": {"A": False}},
            "--feature-gates B=1 --feature-gates=C=0",
            "--feature-gates=A=false,B=1,C=0",
        ),
        ({"verbosity": 0}, "--v=2", "--v=0"),
        ({"syncPeriod": "1m30.5s"}, "", "--sync-period=91s"),
        ({"syncPeriod": "0s"}, "--a", "--a"),
        ({"maxConcurrentReconciles": 5}, "", "--max-concurrent-reconciles=5"),
        ({"controller": {"groupKindConcurrency": {"MachineSet": 3}}}, "", "--machineset-concurrency=3"),
        ({"leaderElection": {"leaderElect": False}}, "--leader-elect", "--leader-elect=false"),
        (
            {"leaderElection": {"leaderElect": True, "leaseDuration": "1m", "renewDeadline": "40s"}},
            "",
            "--leader-elect=true --leader-elect-lease-duration=60s --leader-elect-renew-deadline=40s",
        ),
        (
            {"leaderElection": {"leaderElect": True, "resourceNamespace": "a", "resourceName": "b"}},
            "",
            "--leader-elect=true --leader-election-id=a/b",
        ),
        ({"metrics": {"insecureDiagnostics": False}}, "--a", "--a"),
        ({"metrics": {"insecureDiagnostics": False}}, "--insecure-diagnostics", "--insecure-diagnostics=false"),
        ({"cacheNamespace": "a", "webhook": {"port": 9444}}, "", "--namespace=a --webhook-port=9444"),
        ({"additionalArgs": {"--b": "x=y"}}, "--a", "--a --b=x=y"),
    ],
)
def test_manager_flags(manager, before, after):
    result = rendered({"manager": manager}, deployment(args=before.split()))
    assert result.objects == [deployment(args=after.split())]
    assert result.notes == []


def test_the_manager_wins_over_container_arguments():
    container = {"name": "manager", "args": {"--v": "9", "--feature-gates": "A=true"}}
    spec = {"manager": {"verbosity": 3, "featureGates": {"B": True}}, "deployment": {"containers": [container]}}
    assert manager_of(rendered(spec).objects[0])["args"] == ["--v=3", "--feature-gates=A=true,B=true"]


def test_container_fields():
    kept, new = {"name": "B", "value": "b"}, {"name": "A", "value": "$(B)"}
    before = deployment(
        env=[{"name": "A", "valueFrom": {}}, kept], resources={"limits": {}}, livenessProbe={"httpGet": {"port": 1}}
    )
    container = {"name": "manager", "imageUrl": "new", "env": [new], "resources": {}, "command": ["/m"]}
    spec = {"deployment": {"containers": [container]}, "manager": {"health": {"livenessEndpointName": "live"}}}
    probe = {"httpGet": {"port": 1, "path": "/live"}}
    assert rendered(spec, before).objects == [
        deployment(image="new", env=[kept, new], resources={}, command=["/m"], livenessProbe=probe)
    ]


def test_pod_fields_are_replaced_whole():
    pod = {
        "nodeSelector": {"new": "yes"},
        "tolerations": [],
        "affinity": {"nodeAffinity": {}},
        "serviceAccountName": "sa",
        "imagePullSecrets": [{"name": "pull"}],
    }
    [result] = rendered({"deployment": {"replicas": 0, **pod}}).objects
    containers = [{"name": "proxy"}, {"name": "manager"}]
    assert result["spec"] == {"replicas": 0, "template": {"spec": {"containers": containers, **pod}}}


@pytest.mark.parametrize(
    ("names", "additional", "verbosity"),
    [
        (["any"], [], [1]),
        (["other", MAIN, "third"], ["third"], [None, 1, 2]),
        (["one", "two"], ["one"], [2, 1]),
        ([MAIN, "capy-controller-manager", "other"], [MAIN], [2, 1, None]),
    ],
)
def test_each_deployment_gets_only_its_own_customisation(names, additional, verbosity):
    spec = {
        "manager": {"verbosity": 1},
        "additionalDeployments": {n: {"manager": {"verbosity": 2}} for n in additional},
    }
    assert rendered(spec, *map(deployment, names)).objects == [
        deployment(name, args=[f"--v={v}"]) if v else deployment(name) for name, v in zip(names, verbosity, strict=True)
    ]


@pytest.mark.parametrize(
    ("spec", "names", "message"),
    [
        ({"manager": {}}, ["one", "two"], "spec.manager: can't tell which .* have: one, two"),
        ({"additionalDeployments": {"typo": {}}}, [MAIN, "two"], f"typo: no such Deployment.* have: {MAIN}, two"),
        ({"additionalDeployments": {MAIN: {}}}, [MAIN, "two"], "this is the main Deployment"),
        ({"deployment": {"containers": [{"name": "typo"}]}}, [MAIN], r"\[0\].name: no container .* proxy, manager"),
        ({"deployment": {"containers": [{"name": "manager", "env": [{}]}]}}, [MAIN], r"env\[0\]: must have a name"),
        ({"deployment": {"containers": [{"name": "a", "env": [{"name": "A", "value": 1}]}]}}, [MAIN], "quote it"),
        ({"deployment": {"containers": [{"name": "a", "env": [{"name": "A", "val": ""}]}]}}, [MAIN], "no field val;"),
        ({"deployment": {"containers": [{"name": "a", "resources": {"cpu": 1}}]}}, [MAIN], "resources: has no field"),
        ({"deployment": {"tolerations": [{"efect": "NoSchedule"}]}}, [MAIN], r"tolerations\[0\]: has no field efect"),
        ({"deployment": {"affinity": {"nodeSelector": {}}}}, [MAIN], "affinity: has no field nodeSelector"),
        ({"manager": {"featuregates": {}}}, [MAIN], "spec.manager.featuregates: is not a known field"),
        ({"manager": {"feature_gates": {}}}, [MAIN], "spec.manager.feature_gates: is not a known field"),
        ({"manager": {"syncPeriod": 300}}, [MAIN], "syncPeriod: must be a duration"),
        ({"manager": {"featureGates": {"A": "false"}}}, [MAIN], "featureGates.A: must be true or false"),
    ],
)
def test_refusals(spec, names, message):
    with pytest.raises(InvalidObject, match=message):
        rendered(spec, *map(deployment, names))


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"manifestPatches": ["kind: Service"]}, "manifestPatches"),
        ({"configSecret": {"name": "a"}}, "configSecret"),
        ({"manager": {"gracefulShutDown": "1m"}}, "manager.gracefulShutDown"),
        ({"manager": {"controller": {"recoverPanic": False}}}, "manager.controller.recoverPanic"),
        ({"manager": {"leaderElection": {"retryPeriod": "1s"}}}, "manager.leaderElection.retryPeriod"),
        ({"manager": {"health": {"readinessEndpointName": "r"}}}, "manager.health.readinessEndpointName"),
        ({"manager": {"additionalArgs": {"bare": "1"}}}, "manager.additionalArgs.bare"),
        ({"manager": {"verbosity": 2, "additionalArgs": {"-v": "1"}}}, "manager.additionalArgs.-v"),
    ],
)
def test_what_is_not_acted_on_as_expected_is_reported(spec, field):
    assert [format_path(path) for path, _ in rendered(spec).notes] == [f"spec.{field}"]


def test_another_namespace_is_reported():
    assert rendered({}, namespace="other").notes == [
        (("metadata", "namespace"), "ignored: the components stay in capx")
    ]


def webhooks(resource, **entry):
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "core"},
        "webhooks": [{"rules": [{"apiGroups": ["cluster.x-k8s.io"], "resources": [resource]}], **entry}],
    }


@pytest.mark.parametrize(
    ("gate", "beside", "warned"),
    [
        pytest.param("false", [webhooks("clusterclasses")], 1, id="off beside its webhooks"),
        pytest.param("False", [webhooks("clusterclasses")], 1, id="off in another spelling"),
        pytest.param("false", [], 1, id="off in a Deployment given alone"),
        pytest.param("true", [webhooks("clusterclasses")], 0, id="on"),
        pytest.param("false", [webhooks("machines")], 0, id="off beside other webhooks"),
        pytest.param(
            "false", [webhooks("clusterclasses", matchConditions=[{"expression": "false"}])], 0, id="already switched"
        ),
    ],
)
def test_the_topology_gate_off_beside_its_webhooks_is_reported(gate, beside, warned):
    notes = rendered({}, deployment(args=[f"--feature-gates=ClusterTopology={gate}"]), *beside).notes
    assert [path[-1] for path, _ in notes] == ["ClusterTopology"] * warned

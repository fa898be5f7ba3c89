"""`adopt -f`."""

import pytest
import yaml

from api.errors import UserError
from tests.support import example
from tests.support.classless import classless, health_check, keyed
from tests.support.previews import SIZE, changed

V1BETA1 = """
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: demo-general}
spec:
  clusterName: demo
  replicas: 2
  minReadySeconds: 5
  selector: {matchLabels: null}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2, deletePolicy: Oldest}}
  template:
    spec:
      clusterName: demo
      version: 1.33.0
      nodeDrainTimeout: 2m
      bootstrap:
        configRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: ExampleConfigTemplate, name: demo-general}
      infrastructureRef:
        {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: ExampleMachineTemplate, name: demo-general}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineHealthCheck
metadata: {name: demo-general}
spec:
  clusterName: demo
  selector: {matchLabels: {cluster.x-k8s.io/deployment-name: demo-general}}
  maxUnhealthy: 40%
  unhealthyConditions: [{type: Ready, status: Unknown, timeout: 5m}]
"""


def test_a_new_class_passes_lint_and_takes_a_further_cluster(command, write, tmp_path):
    objects = classless("a") | classless("b", version="v1.34.0", pools={"spot": 1}) | classless("c")
    edits = {
        "ExampleControlPlane/b-plane": {"/spec/apiServerArgs/-": {"name": "v", "value": "4"}},
        "ExampleControlPlane/c-plane": {"/spec/apiServerArgs/-": {"name": "v", "value": "9"}},
        "ExampleCluster/b": {"/spec/region": "south", "/spec/settings": {"private": False}},
        "MachineDeployment/b-general": {"/spec/template/spec/infrastructureRef/name": "a-general"},
    }
    fleet = write((changed(objects, edits) | health_check("a-general", "a", "a-general")).values())
    result = command("adopt", "a", "b", "--new-class", "fleet", "-f", fleet)
    assert result.code == 0
    leaving, shared = result.out.split("WITHOUT pruning")[1].split("shared templates")
    assert "MachineHealthCheck default/a-general" in leaving
    assert "ExampleMachineTemplate default/a-general" in shared
    assert "ExampleMachineTemplate default/a-general" not in leaving
    (tmp_path / "git.yaml").write_text(result.out)
    assert command("lint", "--strict", "-f", tmp_path / "git.yaml").code == 0

    cls = write([each for each in yaml.safe_load_all(result.out) if each["kind"] != "Cluster"], "class.yaml")
    (cluster,) = yaml.safe_load_all(command("adopt", "c", "--class", "fleet", "-f", fleet, cls).out)
    assert {"name": "controlPlaneApiServerArgsV", "value": "9"} in cluster["spec"]["topology"]["variables"]
    assert cluster["spec"]["controlPlaneRef"]["name"] == "c-plane"


def test_workers_and_health_checks_at_v1beta1(command, write):
    objects = keyed(example.class_objects()) | classless() | keyed(yaml.safe_load_all(V1BETA1))
    (cluster,) = yaml.safe_load_all(command("adopt", "demo", "--class", "example", "-f", write(objects.values())).out)
    assert cluster["spec"]["topology"]["workers"]["machineDeployments"] == [
        {
            "name": "general",
            "class": "worker",
            "replicas": 2,
            "minReadySeconds": 5,
            "deletion": {"nodeDrainTimeoutSeconds": 120, "order": "Oldest"},
            "rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}},
            "healthCheck": {
                "checks": {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 300}]},
                "remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": "40%"}},
            },
        }
    ]


def test_a_refusal_lists_the_fields_of_every_cluster_and_prints_no_yaml(adopt, write):
    edits = {
        "ExampleMachineTemplate/a-general": {SIZE: "huge"},
        "ExampleConfigTemplate/b-general": {"/spec/template/spec/commands": ["login hunter2"]},
    }
    objects = changed(classless("a") | classless("b") | classless("c"), edits)
    code, out, err = adopt(
        "a", "b", "c", "--class", "example", "-f", write([*example.class_objects(), *objects.values()])
    )
    assert (code, out) == (1, "")
    assert "spec.template.spec.size" in err
    assert "spec.template.spec.commands" in err
    assert "2 Clusters cannot be adopted" in err
    assert "hunter2" not in err


@pytest.mark.parametrize(
    ("arguments", "edits", "message"),
    [
        ("demo", {}, "either --class"),
        ("demo --class a --new-class b", {}, "either --class"),
        ("demo --new-class a --apply", {}, "-f uses no cluster"),
        ("demo --new-class Not_A_Name", {}, "is not the name of a ClusterClass"),
        ("demo --new-class a --variable x", {}, "takes NAME=VALUE"),
        ("other --new-class a", {}, "Cluster default/other not found"),
        ("demo --class a", {}, "ClusterClass default/a is not in the files"),
        ("demo --new-class a", {"MachineDeployment/demo-general": {"/spec/replicas": "2"}}, r"yaml:\d+: .* integer"),
        ("demo --new-class a", {"ExampleControlPlane/demo-plane": {"/spec/replicas": "2"}}, r"yaml:\d+: .* integer"),
        ("demo --new-class a", {"ExampleCluster/demo": {"/spec": []}}, r"yaml:\d+: .* spec: must be an object"),
    ],
)
def test_bad_input(command, write, arguments, edits, message):
    with pytest.raises(UserError, match=message):
        command("adopt", *arguments.split(), "-f", write(changed(classless(), edits).values()))

"""`provider render` and `convert` as a user runs them."""

from pathlib import Path

import pytest
import yaml

from api.objects import dig

HERE = Path(__file__).parent
PROVIDER = (HERE / "provider.yaml").read_text()
ENVIRONMENT = {"NAMESPACE": "capx-system", "REGION": "north"}
OLD_CLUSTER = """\
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: a, namespace: fleet}
spec:
  infrastructureRef: {apiVersion: example.com/v1, kind: Net, name: a, namespace: fleet}
  topology:
    class: basic
    rolloutAfter: "2030-01-01T00:00:00Z"
    controlPlane: {nodeDrainTimeout: 5m}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachinePool
metadata: {name: b}
"""


@pytest.fixture
def render(cli):
    def run(document=PROVIDER, env=ENVIRONMENT):
        return cli("provider", "render", "-f", "-", "--components", HERE / "components.yaml", stdin=document, env=env)

    return run


def test_two_customised_deployments_are_accepted_by_the_api_server(render, api):
    result = render(env={**ENVIRONMENT, "NAMESPACE": api.namespace})
    assert result.returncode == 0, result.stderr
    assert "<stdin>:6: InfrastructureProvider capx: spec.version: ignored" in result.stderr
    objects = list(yaml.safe_load_all(result.stdout))
    assert [obj["kind"] for obj in objects] == ["CustomResourceDefinition", "Namespace", "Deployment", "Deployment"]

    *_, other, main = [api.apply(obj)["spec"] for obj in objects]

    proxy, manager = dig(main, "template", "spec", "containers")
    assert (main["replicas"], other["replicas"]) == (2, 1)
    assert "args" not in proxy
    assert manager["image"] == "mirror.example.com:5000/capx:v1"
    assert manager["env"] == [{"name": "REGION", "value": "north"}]
    gates = "--feature-gates=Edge=true,MachinePool=true"
    assert manager["args"] == ["--leader-elect", gates, "--v=4", "--sync-period=300s"]
    assert dig(other, "template", "spec", "containers")[0]["args"] == ["--crd-pattern=network.example.com/*"]


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({"env": {}}, ["NAMESPACE (", "REGION ("]),
        ({"document": PROVIDER.replace("name: operator", "name: typo")}, ["<stdin>:25: ", "It has: operator"]),
        ({"document": f"{PROVIDER}---\n{PROVIDER}"}, ["one provider, but this has 2"]),
    ],
)
def test_a_fault_prints_no_objects(render, options, parts):
    result = render(**options)
    assert (result.returncode, result.stdout) == (2, "")
    assert [part for part in parts if part not in result.stderr] == []


def test_a_placeholder_in_the_document_is_reported_and_warnings_stay_text(render):
    head = PROVIDER.partition("spec:")[0]
    result = render(head + 'spec: {manager: {additionalArgs: {"a\\e[2J": "${REGION}"}}}')
    assert result.returncode == 0
    assert "spec.manager: a ${...} placeholder is passed as written" in result.stderr
    assert "additionalArgs[a\\x1b[2J]" in result.stderr


def test_convert_takes_the_files_that_a_shell_pattern_gives(cli, tmp_path):
    (old := tmp_path / "old.yaml").write_text(OLD_CLUSTER)
    result = cli("convert", "-f", HERE / "provider.yaml", old, "--to", "v1alpha1")
    assert len(list(yaml.safe_load_all(result.stdout))) == 3


def test_either_version_renders_the_same(cli, render):
    old = cli("convert", "--to", "v1alpha1", "-f", "-", stdin=PROVIDER).stdout
    assert "additionalDeployments" not in yaml.safe_load(old)["spec"]
    assert render(old).stdout == render().stdout != ""
    back = cli("convert", "--to", "v1alpha2", "-f", "-", stdin=old).stdout
    assert yaml.safe_load(back) == yaml.safe_load(PROVIDER)


def test_convert_says_what_it_dropped_and_what_it_left(cli):
    result = cli("convert", "--to", "v1beta2", "-f", "-", stdin=OLD_CLUSTER)
    cluster, pool = yaml.safe_load_all(result.stdout)
    assert cluster["spec"]["topology"]["classRef"] == {"name": "basic"}
    assert pool["apiVersion"] == "cluster.x-k8s.io/v1beta1"
    dropped, left = result.stderr.splitlines()
    assert "<stdin>:8: Cluster fleet/a: spec.topology.rolloutAfter: dropped" in dropped
    assert "MachinePool b: left as it is" in left


def test_convert_names_the_line_of_a_fault(cli):
    result = cli("convert", "--to", "v1beta2", "-f", "-", stdin=OLD_CLUSTER.replace("5m", '"${DRAIN}"'))
    assert (result.returncode, result.stdout) == (2, "")
    assert "<stdin>:9: Cluster fleet/a: spec.topology.controlPlane.nodeDrainTimeout: must be a" in result.stderr
    assert "--substitute" in result.stderr


def test_a_component_without_a_name_is_refused_and_not_lost(cli):
    components = (HERE / "components.yaml").read_text() + "---\napiVersion: v1\nkind: Service\n"
    arguments = ["provider", "render", "-f", HERE / "provider.yaml", "--components", "-"]
    result = cli(*arguments, stdin=components, env=ENVIRONMENT)
    assert (result.returncode, result.stdout) == (2, "")
    assert "<stdin>:62: metadata.name is missing" in result.stderr

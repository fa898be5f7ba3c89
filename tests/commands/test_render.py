"""`topologist render`, and how any command fails."""

import json

import pytest
import yaml

from api.errors import UserError
from tests.support import example
from tests.support.core import add, add_patch


def text_of(objects):
    return yaml.safe_dump_all(objects, sort_keys=False)


def line_of(text, fragment):
    return text[: text.index(fragment)].count("\n") + 1


def test_json_lists_and_standard_input_give_the_same_as_yaml(cli, tmp_path):
    objects, cluster = example.class_objects(), example.cluster()
    unrelated = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}
    (tmp_path / "class.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [*objects, unrelated]})
    )
    mixed = cli("render", "-f", tmp_path, "-f", "-", "-n", "team", stdin=text_of([cluster]))
    plain = cli("render", "-n=team", "-f", "-", stdin=text_of([*objects, cluster]))
    assert (mixed.returncode, mixed.stdout) == (0, plain.stdout)
    printed = list(yaml.safe_load_all(plain.stdout))
    assert (printed[0]["kind"], len(printed), {obj["metadata"]["namespace"] for obj in printed}) == (
        "Cluster",
        9,
        {"team"},
    )
    assert "contract v1beta2 is inferred" in plain.stderr


def test_crds_supply_the_contract_and_defaults(cli):
    crds = example.provider_crds()
    plane = next(crd for crd in crds if crd["spec"]["names"]["kind"] == "ExampleControlPlane")
    plane["metadata"]["labels"] = {"cluster.x-k8s.io/v1beta1": "v1beta2"}
    result = cli("render", "-f", "-", stdin=text_of([*crds, *example.class_objects(), example.cluster()]))
    by_kind = {obj["kind"]: obj for obj in yaml.safe_load_all(result.stdout)}
    assert result.stderr == ""
    assert "infrastructureRef" in by_kind["ExampleControlPlane"]["spec"]["machineTemplate"]
    assert by_kind["ExampleMachineTemplate"]["spec"]["template"]["spec"]["disks"] == [{"sizeGiB": 100, "type": "ssd"}]


def test_a_malformed_crd_is_named(cli):
    crd = example.provider_crds()[1]
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = 3
    result = cli("render", "-f", "-", stdin=text_of([crd, *example.class_objects(), example.cluster()]))
    assert result.returncode == 2
    assert "openAPIV3Schema.properties.spec: is not a schema" in result.stderr


def test_placeholders_are_filled_only_on_request(cli):
    cluster = example.cluster(version="${VERSION}", controlPlane={"replicas": "${COUNT:=1}"})
    text = text_of([*example.class_objects(), cluster])
    assert "--substitute" in cli("render", "-f", "-", stdin=text).stderr
    assert "VERSION" in cli("render", "-f", "-", "--substitute", stdin=text).stderr
    assert "version: v1.31.0" in cli("render", "-f", "-", "--substitute", stdin=text, env={"VERSION": "v1.31.0"}).stdout


def test_a_misspelt_field_is_not_dropped_in_silence(cli):
    result = cli(
        "render", "-f", "-", stdin=text_of([*example.class_objects(), example.cluster(controlPlane={"replica": 1})])
    )
    assert result.returncode == 0
    assert "spec.topology.controlPlane.replica:" in result.stderr


def old_cluster(**topology):
    return {
        **example.cluster(),
        "apiVersion": "cluster.x-k8s.io/v1beta1",
        "spec": {"topology": {"version": "v1.33.0", **topology}},
    }


RUNAWAY = add(
    "/spec/template/spec/settings", template="{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}"
)


@pytest.mark.parametrize(
    ("objects", "at", "says"),
    [
        ([*example.class_objects(), example.cluster(variables={"region": "west"})], "value: west", "variable region"),
        ([*example.class_objects(), example.cluster(version="latest")], "version: latest", "not a version"),
        (
            [*example.class_objects(), old_cluster(**{"class": "absent"})],
            "topology:",
            "ClusterClass default/absent not found",
        ),
        ([*example.class_objects()[1:], example.cluster()], "templateRef:", "give its file with -f"),
        (
            [*example.class_objects("elsewhere"), example.cluster()],
            "classRef:",
            "the files have ClusterClass elsewhere/example",
        ),
        (
            [*add_patch(example.class_objects(), "ExampleClusterTemplate", RUNAWAY), example.cluster()],
            "template: '{{ range",
            "patch-3",
        ),
    ],
)
def test_an_error_has_file_line_and_cause_and_nothing_is_printed(cli, tmp_path, objects, at, says):
    path = example.write(tmp_path / "input.yaml", objects)
    result = cli("render", "-f", path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: {path}:{line_of(path.read_text(), at)}: ")
    assert says in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["render", "-f", "-", "--nonsense"], "--nonsense"),
        (["run", "--sync-period=soon"], "duration"),
        (["run", "--feature-gates=Nope=true"], "unknown gate"),
        (["run", "--kubeconfig=absent"], "absent"),
    ],
)
def test_a_bad_flag_is_an_error_without_a_traceback(cli, arguments, says):
    result = cli(*arguments)
    assert result.returncode == 2
    assert says in result.stderr
    assert "Traceback" not in result.stderr


def test_clusters_and_roles_can_be_chosen(command, write):
    broken = example.cluster("broken", variables={"region": "west"})
    path = write([*example.class_objects(), example.cluster(deployments=["a", "b"]), example.cluster("other"), broken])

    def kinds(*flags):
        return [obj["kind"] for obj in command("render", "-f", path, "-o", "json", *flags).json["items"]]

    assert kinds("--cluster", "default/demo", "--cluster", "other", "--role", "Cluster") == ["Cluster"] * 2
    assert kinds("--cluster", "demo", "--role", "MachineDeployment/*") == ["MachineDeployment"] * 2
    assert kinds("--cluster", "demo", "--role", "MachineDeployment/b/bootstrap") == ["ExampleConfigTemplate"]
    as_yaml, as_json = (command("render", "-f", path, "--cluster", "demo", "-o", form) for form in ("yaml", "json"))
    assert list(yaml.safe_load_all(as_yaml.out)) == as_json.json["items"]
    with pytest.raises(UserError, match="no Cluster dmeo; the files have default/demo"):
        kinds("--cluster", "dmeo")
    with pytest.raises(UserError, match="no Cluster has a role MachineDeployment/c; choose from Cluster, "):
        kinds("--cluster", "demo", "--role", "MachineDeployment/c")

"""-k with the real kustomize, and the source files that causes and findings cite."""

import json

import pytest
import yaml

from api.errors import UserError
from reconciler.compat.goyaml import dump_all
from tests.support import example
from tests.support.previews import MACHINES, SIZE, WORKER_TEMPLATE, changed, inputs
from tests.support.repository import folder_of, kustomize_binary

PROD, KUSTOMIZATION = ("-k", "clusters/prod"), "clusters/prod/kustomization.yaml"
BIGGER = """\
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: ExampleMachineTemplate
metadata: {name: standard-worker}
spec:
  template:
    spec:
      size: huge
"""


def locations(sarif):
    (run,) = sarif.json["runs"]
    found = {}
    for result in run["results"]:
        assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
        place = result["locations"][0]["physicalLocation"]
        found[result["ruleId"], result["level"]] = f"{place['artifactLocation']['uri']}:{place['region']['startLine']}"
    return found


def test_every_command_that_reads_files_builds_a_folder(repo, command):
    for name in ("render",), ("convert", "--to", "v1beta2"):
        built = yaml.safe_load_all(command(*name, *PROD).out)
        clusters = {each["metadata"]["name"]: each for each in built if each["kind"] == "Cluster"}
        assert clusters["prod-us"]["spec"]["topology"]["version"] == "v1.33.4"
        assert "config.kubernetes.io" not in str(clusters)
        with pytest.raises(UserError, match="give files with -f, or a kustomization's folder with -k"):
            command(*name)
    assert "at clusters/prod/version.yaml:4" in command("explain", "prod-us", "ControlPlane", "version", *PROD).out

    header = {"apiVersion": "operator.cluster.x-k8s.io/v1alpha2", "kind": "CoreProvider", "metadata": {"name": "core"}}
    repo.write("provider/core.yaml", json.dumps(header | {"spec": {"deployment": {"replicas": "many"}}}))
    repo.write("provider/kustomization.yaml", "resources: [core.yaml]")
    with pytest.raises(UserError, match=r"^provider/core.yaml:1: .*spec.deployment.replicas"):
        command("provider", "render", "-k", "provider", "--components", "class/templates.yaml")


def test_a_cause_cites_the_resource_or_the_patch_that_has_the_value(repo, command):
    in_base = repo.edit("class/templates.yaml", "size: medium", "size: small")
    repo.write("clusters/prod/bigger.yaml", BIGGER)
    inline = """  - target: {kind: Cluster, name: prod-us}
    patch: '[{"op": "replace", "path": "/spec/topology/controlPlane/replicas", "value": 5}]'"""
    in_line = repo.edit(KUSTOMIZATION, "patches:", f"patches:\n  - path: bigger.yaml\n{inline}")
    in_cluster = repo.edit("clusters/prod/prod-eu.yaml", "replicas: 6", "replicas: 7")

    result = command("plan", *PROD, "--base", "main", "-o", "json")

    for role, place in ("ControlPlane/infrastructure", in_base), (MACHINES, "clusters/prod/bigger.yaml:7"):
        assert result.fields(role, "prod-eu")["spec.template.spec.size"]["cause"].endswith(f" at {place}")
    for name, place in ("prod-eu", in_cluster), ("prod-us", in_line):
        assert [each["places"] for each in result.cluster(name)["changes"] if "places" in each] == [[place]]


def test_against_builds_its_folders_when_k_is_given(repo, command):
    result = command("plan", "-k", "clusters/dev", "--against", "clusters/staging", "-o", "json")
    assert result.machines == {"created": 2, "deleted": 5}


def test_sarif_points_at_the_source_of_a_renamed_object(repo, command):
    flags = "--ignore", "empty-wave", "-o", "sarif"
    assert locations(command("lint", *PROD, *flags)) == {}
    repo.edit(KUSTOMIZATION, "  - prod-eu.yaml\n", "  - eu\n")
    repo.write("clusters/prod/eu/kustomization.yaml", "{resources: [prod eu.yaml], namePrefix: old-}")
    repo.git("mv", "clusters/prod/prod-eu.yaml", "clusters/prod/eu/prod eu.yaml")
    wrong = repo.edit("clusters/prod/eu/prod eu.yaml", "ubuntu-24.04", "debian")
    misspelt = repo.edit("clusters/prod/prod-us.yaml", "replicas: 10", "replica: 10")

    result = command("lint", "-k", repo.folder / "clusters/prod", *flags)

    assert (result.code, result.json["version"]) == (1, "2.1.0")
    assert locations(result) == {
        ("variable-value", "error"): wrong.replace(" ", "%20"),
        ("unknown-field", "warning"): misspelt,
    }


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_helms_source_lines_name_the_template(repo, command, write, newline):
    after = changed(inputs(), {WORKER_TEMPLATE: {SIZE: "huge"}, "Cluster/demo": {"/spec/pasued": False}})
    text = "".join(f"---\n# Source: fleet/templates/{key}.yaml\n{dump_all([obj])}" for key, obj in after.items())
    (repo.folder / "out.yaml").write_text(text, newline=newline)
    repo.write("charts/fleet/templates/Cluster/demo.yaml", "")

    result = command("plan", "-f", "out.yaml", "--against", write(inputs().values()), "-o", "json")

    line = text.splitlines().index("      size: huge") + 1
    cause = result.fields(MACHINES)["spec.template.spec.size"]["cause"]
    assert cause.endswith(f" at fleet/templates/{WORKER_TEMPLATE}.yaml (out.yaml:{line})")
    found = locations(command("lint", "-f", "out.yaml", "-o", "sarif"))
    assert found == {("unknown-field", "warning"): "charts/fleet/templates/Cluster/demo.yaml:1"}


def test_what_cannot_be_built_gets_its_cause(repo, command, monkeypatch, tmp_path):
    for folder, message in ("tests", "has no kustomization.yaml"), (KUSTOMIZATION, "is not a folder"):
        with pytest.raises(UserError, match=f"^-k {folder}: {message}"):
            command("render", "-k", folder)

    repo.edit("clusters/dev/kustomization.yaml", "../../class", "../../class\n  - ../prod/prod-eu.yaml")
    with pytest.raises(UserError, match=r"^-k clusters/dev: `kustomize build` failed: .*prod-eu.yaml"):
        command("render", "-k", "clusters/dev")

    monkeypatch.setenv("PATH", folder_of(tmp_path / "empty"))
    with pytest.raises(UserError, match="-k needs kustomize or kubectl, and neither is on PATH"):
        command("render", *PROD)
    monkeypatch.setenv("TOPOLOGIST_KUSTOMIZE", f"'{kustomize_binary()}' build --load-restrictor=LoadRestrictionsNone")
    assert "name: prod-eu" in command("render", "-k", "clusters/dev").out


def test_a_class_alone_is_rendered_and_planned_with_a_sample(repo, command, write):
    assert "kind: MachineDeployment" in command("render", "-k", "class").out
    assert "a sample Cluster stands in" in command.err

    repo.edit("class/class.yaml", "required: true", "required: false")
    repo.edit("class/class.yaml", "pattern: ^ubuntu-\n          example: ubuntu-24.04", "enum: [jammy]")
    assert "image: jammy" in command("render", "-k", "class").out
    repo.git("checkout", "class")

    repo.edit("class/class.yaml", "example: ubuntu-24.04", "example: ubuntu-26.04")
    unchanged = command("plan", "-k", "class", "--base", "main")
    assert (unchanged.code, "this plan is for a sample" in unchanged.out.splitlines()[0]) == (0, True)

    repo.edit("class/templates.yaml", "size: large", "size: huge")
    two = write(example.class_objects(), repo.folder / "other.yaml")
    result = command("plan", "-k", "class", "-f", two, "--base", "main", "-o", "json")
    assert (result.code, result.json["sampled"]) == (1, True)
    assert result.actions("sample-standard") == {(MACHINES, "replaces machines")}
    assert ("Cluster", "creates") in result.actions("sample-example")

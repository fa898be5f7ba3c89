"""The generated CRDs are current, and behave on a real API server."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from api import keys
from api.objects import dig, same
from reconciler.sandbox.client import ApiError

ROOT = Path(__file__).parents[2]
METADATA = {"labels": {"example.com/tier": "gold"}, "annotations": {"example.com/note": "a b"}}


def generate(*args):
    return subprocess.run([sys.executable, ROOT / "hack/generate", *args], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("columns", ["30", "300"])
def test_generated_files_are_current_on_any_terminal(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    monkeypatch.setenv("FORCE_COLOR", "1")
    result = generate("--check")
    assert result.returncode == 0, result.stderr


def test_edited_missing_and_leftover_files_are_stale(tmp_path):
    for folder in "config/crd", "docs/reference":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    edited, missing, *_ = sorted(tmp_path.glob("config/crd/sandbox/*.yaml"))
    page = tmp_path / "docs/reference/cli.md"
    page.write_text(page.read_text().replace("--observe", "--watch"))
    edited.write_text(edited.read_text() + "a: b\n")
    leftover = missing.rename(missing.with_name("gone.yaml"))
    result = generate("--check", "--into", tmp_path)
    assert result.returncode == 1
    assert {line.split()[0] for line in result.stderr.splitlines()} == set(map(str, (edited, missing, leftover, page)))


def resource(kind, spec):
    return {"apiVersion": keys.API_VERSION, "kind": kind, "metadata": {"name": "a"}, "spec": spec}


def cluster(**topology):
    return resource("Cluster", {"topology": {"classRef": {"name": "a"}, "version": "v1.33.0", **topology}})


def embedding(metadata):
    template = {"templateRef": {"apiVersion": "example.com/v1", "kind": "Template", "name": "a"}}
    worker = {"class": "a", "metadata": metadata}
    machine = {
        "clusterName": "a",
        "bootstrap": {},
        "infrastructureRef": {"apiGroup": "example.com", "kind": "Template", "name": "a"},
    }
    group = {"clusterName": "a", "template": {"metadata": metadata, "spec": machine}}

    def workers(**fields):
        return {"machineDeployments": [worker | fields], "machinePools": [worker | fields]}

    class_spec = {
        "infrastructure": template,
        "controlPlane": {**template, "metadata": metadata},
        "workers": workers(bootstrap=template, infrastructure=template),
    }
    return [
        cluster(controlPlane={"metadata": metadata}, workers=workers(name="a")),
        resource("ClusterClass", class_spec),
        resource("MachineDeployment", {**group, "selector": {}}),
        resource("MachineSet", {**group, "selector": {}}),
        resource("MachinePool", group),
    ]


def test_embedded_metadata_takes_labels_and_annotations_under_strict_decoding(api):
    for obj, misspelt in zip(embedding(METADATA), embedding({**METADATA, "lables": {}}), strict=True):
        with pytest.raises(ApiError, match=r"unknown field.*lables"):
            api.create(misspelt)
        assert api.create(obj)["spec"] == obj["spec"]


def variables(obj):
    return {variable["name"]: variable["value"] for variable in dig(obj, "spec", "topology", "variables")}


def test_a_free_form_value_keeps_its_shape_under_two_managers(api):
    def apply(manager, **values):
        obj = cluster(variables=[{"name": name, "value": value} for name, value in values.items()])
        return variables(api.apply(obj, manager, force=False))

    theirs = {"list": [1, {"a": True}], "number": 1.5, "text": "3", "flag": False}
    apply("first", shared={"a": {"b": 1}}, **theirs)
    assert same(apply("second", shared={"a": {"c": [2]}}), {"shared": {"a": {"b": 1, "c": [2]}}, **theirs})
    assert same(apply("first", flag=True), {"shared": {"a": {"c": [2]}}, "flag": True})


def test_a_machine_deployment_scales(api):
    api.create(embedding(METADATA)[2])
    scale = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": {"replicas": 3}}
    api.request("PUT", api.path("MachineDeployment", "a") + "/scale", scale)
    assert api.get("MachineDeployment", "a")["spec"]["replicas"] == 3

"""A part of a file that has the wrong type gives an error with its place."""

import re

import pytest

from api.errors import UserError
from api.objects import put
from reconciler.core.gates import Gates
from reconciler.sources import files
from reconciler.sources.files.fileset import FileSet
from tests.support import example

PLANE = "ExampleControlPlaneTemplate"


def render(path):
    inputs = FileSet(files.read([str(path)], namespace="team"))
    with inputs.locating():
        inputs.first_plan(inputs.clusters()[0], Gates())


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("ExampleClusterTemplate", "metadata.labels", 3),
        ("ExampleClusterTemplate", "metadata.annotations", ["team=a"]),
        ("ExampleMachineTemplate", "spec.template", "text"),
        (PLANE, "spec.template.spec", [{"replicas": 1}]),
        (PLANE, "spec.template.kind", {"a": 1}),
        (PLANE, "spec.template.apiVersion", 2),
        (PLANE, "spec.template.spec.machineTemplate.metadata.labels", "team=a"),
        ("CustomResourceDefinition", "metadata.labels", "v1beta2"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(tmp_path, kind, field, value):
    objects = [*example.class_objects(), example.cluster(), example.provider_crds()[0]]
    objects = [put(obj, tuple(field.split(".")), value) if obj["kind"] == kind else obj for obj in objects]
    with pytest.raises(UserError, match=rf"input\.yaml:\d+: {kind} .*: {re.escape(field)}: must"):
        render(example.write(tmp_path / "input.yaml", objects))

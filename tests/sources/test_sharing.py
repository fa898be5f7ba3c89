"""Sharing values between cached objects saves memory, and never changes what an object says."""

import copy
import json

import pytest

from reconciler.sources import trim
from reconciler.sources.sharing import MOST_BYTES, shared


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


def test_values_that_python_takes_for_equal_stay_apart():
    values = [{"a": 1}, {"a": True}, {"a": 1.0}, {"a": "1"}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, [0], [False], [None]]
    assert json.dumps([shared(value) for value in values]) == json.dumps(values)


@pytest.mark.parametrize("value", [None, "", {}, [2**63 - 1, 1e-7, 0.1, "é\0😀"], nested(220), nested(300)])
def test_a_value_is_kept_as_it_is(value):
    assert json.dumps(shared({"spec": value})) == json.dumps({"spec": value})


def test_a_large_value_is_not_kept_for_the_next_object():
    large = {"content": "x" * MOST_BYTES}
    assert shared(large) is large


def test_the_templates_of_two_clusters_share_their_equal_parts():
    def template(cluster):
        spec = {"template": {"spec": {"disks": [{"sizeGiB": 40}], "hostname": cluster}}}
        metadata = {"name": cluster, "labels": {"cluster": cluster}, "annotations": {"cloned-from": "worker"}}
        return {"apiVersion": "example.com/v1", "kind": "Template", "metadata": metadata, "spec": spec}

    given = [template("one"), template("two")]
    one, two = (trim.trimmer("example.com/v1", "Template")(copy.deepcopy(each)) for each in given)
    assert [one, two] == given
    assert one["spec"]["template"]["spec"]["disks"] is two["spec"]["template"]["spec"]["disks"]
    assert one["metadata"]["annotations"] is two["metadata"]["annotations"]

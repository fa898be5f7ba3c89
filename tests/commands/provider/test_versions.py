"""Provider documents survive a trip through the other version."""

import json
import random

import pytest

from api import keys
from api.errors import InvalidObject
from api.objects import dig, put, same
from reconciler.commands.provider.versions import V1ALPHA1, V1ALPHA2, to_v1alpha1, to_v1alpha2

IMAGES = {
    "manager": {"name": "manager"},
    "manager:v1": {"name": "manager", "tag": "v1"},
    "host:5000/org/manager": {"repository": "host:5000/org", "name": "manager"},
    "host/manager@sha256:ab": {"repository": "host", "name": "manager@sha256:ab"},
    "host/manager:v1@sha256:ab": {"repository": "host", "name": "manager", "tag": "v1@sha256:ab"},
}
IN_BOTH = {
    "version": "v1.2.3",
    "manager.verbosity": 0,
    "manager.featureGates": {"A": False},
    "manager.metrics.bindAddress": ":8080",
    "deployment.replicas": 0,
    "deployment.tolerations": [],
    "fetchConfig.url": "https://example.com",
    "future": {"a": None},
}
ONLY_NEW = {
    "additionalDeployments": {"other": {"deployment": {"containers": [{"name": "é", "imageUrl": "a/b:c"}]}}},
    "manifestPatches": ["kind: Service\n"],
    "patches": [{"patch": "[]"}],
    "fetchConfig.oci": "example.com/a",
    "manager.additionalArgs": {"--a": ""},
    "manager.metrics.diagnosticsAddress": ":8443",
    "manager.metrics.insecureDiagnostics": False,
}


def document(version, fields, kind="CoreProvider", **metadata):
    obj = {"apiVersion": version, "kind": kind, "metadata": {"name": "a", **metadata}, "spec": {}}
    for path, value in fields.items():
        obj = put(obj, ("spec", *path.split(".")), value)
    return obj


def some(chance, fields):
    share = chance.random()
    return {path: value for path, value in fields.items() if chance.random() < share}


@pytest.mark.parametrize("seed", range(4))
def test_a_round_trip_loses_nothing(seed):
    chance = random.Random(seed)
    for _ in range(100):
        shared, newer = some(chance, IN_BOTH), some(chance, ONLY_NEW)
        metadata = some(chance, {"annotations": {"a": "b"}})
        secret = some(chance, {"name": "s", "namespace": "n"})
        old_fields = shared | {f"secret{key.title()}": value for key, value in secret.items()}
        new_fields = shared | {f"configSecret.{key}": value for key, value in secret.items()}
        if urls := list(some(chance, IMAGES)):
            old_fields["deployment.containers"] = [{"name": "c", "image": IMAGES[url]} for url in urls]
            new_fields["deployment.containers"] = [{"name": "c", "imageUrl": url} for url in urls]
        old, new = document(V1ALPHA1, old_fields, **metadata), document(V1ALPHA2, new_fields | newer, **metadata)

        assert same(to_v1alpha1(new)["spec"], old["spec"])
        assert same(to_v1alpha2(to_v1alpha1(new)), new)
        assert same(to_v1alpha1(to_v1alpha2(old)), old)


def test_an_edit_at_the_old_version_wins_over_a_whole_stored_copy():
    stored = json.dumps(document(V1ALPHA2, {"manager.verbosity": 1, "manager.additionalArgs": {"--a": "1"}}))
    edited = document(V1ALPHA1, {"manager.verbosity": 5}, annotations={keys.CONVERSION_DATA: stored})
    assert dig(to_v1alpha2(edited), "spec", "manager") == {"verbosity": 5, "additionalArgs": {"--a": "1"}}


@pytest.mark.parametrize(
    ("convert", "obj", "message"),
    [
        (to_v1alpha1, document(V1ALPHA2, {}, "IPAMProvider"), "kind: v1alpha1 has only"),
        (to_v1alpha2, document(V1ALPHA2, {}, "InfraProvider"), "kind: must be one of"),
        (to_v1alpha2, document("operator.cluster.x-k8s.io/v1", {}), "apiVersion: must be"),
        (to_v1alpha2, document(V1ALPHA1, {}, annotations={keys.CONVERSION_DATA: "{"}), "must be JSON"),
        (to_v1alpha2, document(V1ALPHA1, {"deployment.containers": [{"image": {"tag": "v1"}}]}), "must have a name"),
        (to_v1alpha2, document(V1ALPHA1, {"secretName": "a", "configSecret.name": "b"}), "is set too"),
    ],
)
def test_refusals(convert, obj, message):
    with pytest.raises(InvalidObject, match=message):
        convert(obj)

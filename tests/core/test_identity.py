"""Whose an object is, and what CRDs say of their kinds."""

import pytest

from api import keys
from api.errors import UserError
from reconciler.core.crd_index import CrdIndex
from reconciler.core.identity import belongs_to, whose
from reconciler.core.roles import Role

LABELS = {keys.OWNED: "", keys.CLUSTER_NAME: "shop", keys.DEPLOYMENT_NAME: "a"}
BY_LABELS = ("shop", Role("MachineDeployment", "a"))


@pytest.mark.parametrize(
    ("labels", "annotation", "identity"),
    [
        pytest.param(LABELS, None, BY_LABELS, id="labels"),
        pytest.param({keys.CLUSTER_NAME: "shop"}, None, None, id="not owned"),
        pytest.param({}, "team/bank/ControlPlane", ("bank", None), id="annotation"),
        pytest.param(LABELS, "team/bank/MachinePool/b/bootstrap", ("bank", Role("MachinePool", "b")), id="it wins"),
        pytest.param(LABELS, "other/bank/ControlPlane", BY_LABELS, id="but only in its namespace"),
        pytest.param(LABELS, "nonsense", BY_LABELS, id="and if it can be read"),
    ],
)
def test_whose(labels, annotation, identity):
    metadata = {"namespace": "team", "labels": labels, "annotations": annotation and {keys.IDENTITY: annotation}}
    assert whose({"kind": "MachineDeployment", "metadata": metadata}) == identity


@pytest.mark.parametrize(
    ("kind", "labels", "owner", "belongs"),
    [
        pytest.param("Template", {keys.OWNED: ""}, None, True, id="handed over by a person"),
        pytest.param("Template", {keys.OWNED: "", keys.CLUSTER_NAME: "bank"}, None, False, id="another Cluster's"),
        pytest.param("Template", {keys.OWNED: "", keys.CLUSTER_NAME: "bank"}, "uid", True, id="an edited label"),
        pytest.param("Template", {}, "uid", False, id="taken from the topology"),
        pytest.param("MachineHealthCheck", {}, "uid", True, id="our check without its labels"),
        pytest.param("MachineHealthCheck", {}, "other", False, id="another Cluster's check"),
        pytest.param("MachineHealthCheck", {keys.CLUSTER_NAME: "shop"}, None, False, id="a person's check"),
    ],
)
def test_belongs_to(kind, labels, owner, belongs):
    metadata = {"namespace": "team", "labels": labels}
    if owner:
        metadata["ownerReferences"] = [{"apiVersion": keys.API_VERSION, "kind": "Cluster", "uid": owner}]
        metadata["managedFields"] = [{"manager": keys.FIELD_MANAGER, "operation": "Apply"}]
    assert belongs_to({"kind": kind, "metadata": metadata}, {"metadata": {"name": "shop", "uid": "uid"}}) is belongs


def crd_index(**contracts):
    labels = {f"{keys.GROUP}/{contract}": versions for contract, versions in contracts.items()}
    return CrdIndex([{"metadata": {"name": "ks.g", "labels": labels}, "spec": {"group": "g", "names": {"kind": "K"}}}])


def test_the_latest_version_is_the_highest_of_the_newest_contract():
    assert crd_index(v1beta1="v2", v1beta2="v1beta10_v1_v2alpha1").latest("g", "K") == "g/v1"


def test_of_two_contracts_the_newest_is_taken():
    assert crd_index(v1beta2="v1", v1beta1="v1").contract("g/v1", "K") == "v1beta2"
    with pytest.raises(UserError, match=r"CRD ks\.g has no .* label that lists v2"):
        crd_index(v1beta2="v1").contract("g/v2", "K")

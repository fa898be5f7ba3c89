"""The states and the filters of `status`."""

import pytest

from api.errors import UserError
from reconciler.commands.selection import Selection
from reconciler.commands.status.filters import Filters
from reconciler.commands.status.fleet import Fleet
from reconciler.commands.status.inventory import Entry
from reconciler.core.rollout.overview import Rollouts
from reconciler.core.rollout.stored_defaults import changed_defaults
from tests.support import example

OVERRIDDEN = {"name": "gpu", "variables": {"overrides": [{"name": "image", "value": "cuda"}]}}
VARIABLES = {"image": "noble", "disk": {"size": 10, "fast": True}, "zone": "1"}


def entry(status=None, **options):
    cluster = example.cluster(namespace="n", **options) | {"status": status or {}}
    return Entry(cluster, Fleet([cluster], Rollouts()))


@pytest.mark.parametrize(
    ("wanted", "version", "matches"),
    [
        ("1.33", "v1.33.7", True),
        ("v1.33", "v1.33.1-k0s.0", True),
        ("1.3", "v1.33.0", False),
        ("<1.34", "v1.33.9+rke2r1", True),
        ("<1.34", "v1.34.0-eks-1", False),
        ("<=1.33", "v1.33.9", True),
        (">=1.32, <1.33.4", "v1.33.4", False),
        ("1.31 || 1.33", "v1.31.2", True),
        ("1.34.0-rc.1", "v1.34.0-rc.2", False),
        ("1.33", "latest", None),
    ],
)
def test_version_ranges(wanted, version, matches):
    assert Filters(version=wanted).matches(entry(version=version)) is matches


def test_a_cluster_is_on_a_version_while_any_machine_is():
    workers = {"versions": [{"version": "v1.33.0"}, {"version": "v1.34.0"}], "replicas": 4, "upToDateReplicas": 3}
    upgrading = entry({"workers": workers, "controlPlane": {"replicas": 3, "upToDateReplicas": 3}}, version="v1.34.0")
    assert (Filters(version="1.33").matches(upgrading), upgrading.machines) == (True, (6, 7))


@pytest.mark.parametrize(
    ("term", "matches"),
    [
        ("image", True),
        ("region", False),
        ("image=noble", True),
        ("image=cuda", True),
        ("image=jammy", False),
        ("image!=noble", True),
        ("zone!=1", False),
        ("region!=north", True),
        ("disk.size=10", True),
        ("disk.fast=true", True),
        ("disk.fast=1", False),
        ("disk.kind", False),
    ],
)
def test_variables(term, matches):
    assert Filters(variable=(term,)).matches(entry(variables=VARIABLES, deployments=[OVERRIDDEN])) is matches


@pytest.mark.parametrize(("name", "matches"), [("example", True), ("shared/example", True), ("n/example", False)])
def test_classes(name, matches):
    assert Filters(cls=name).matches(entry(class_namespace="shared")) is matches


@pytest.mark.parametrize("filters", [Filters(version="old"), Filters(version=""), Filters(variable=("=secret",))])
def test_a_filter_that_cannot_be_read_is_refused(filters):
    with pytest.raises(UserError, match=r"^--v(?!.*secret)"):
        filters.check()


@pytest.mark.parametrize(
    ("reason", "status", "message", "state", "cause"),
    [
        ("ReconcileSucceeded", "True", "", "reconciled", ""),
        ("ReconcileSucceeded", "Unknown", "", "unavailable", "Available=Unknown: Why"),
        ("Paused", "False", "* A: a\n* B:\n  * b", "unavailable", "Available=False: A: a; B: b; also paused: ours"),
        ("ReconcileFailed", "False", "* TopologyReconciled: ours", "failing", "ours"),
        ("ReconcileFailed", "False", "* A: a\n* TopologyReconciled: ours", "failing", "ours; Available=False: A: a"),
        ("Deleting", "False", "", "deleting", "ours; Available=False: Why"),
    ],
)
def test_a_cluster_that_is_not_available_is_never_fine(reason, status, message, state, cause):
    is_reconciled = reason == "ReconcileSucceeded"
    ours = {"status": str(is_reconciled), "reason": reason, "message": "" if is_reconciled else "ours"}
    available = {"type": "Available", "status": status, "reason": "Why", "message": message}
    row = entry({"conditions": [available, ours | {"type": "TopologyReconciled"}]}).row
    assert (row.state, row.cause) == (state, cause)


CLASS_REF = {"f:classRef": {"f:name": {}}}
IMAGE = {"f:variables": {'k:{"name":"image"}': {"f:value": {}}}}


@pytest.mark.parametrize(
    ("owners", "found"),
    [
        pytest.param({"flux": CLASS_REF}, [("image",)], id="a webhook filled it in"),
        pytest.param({"flux": CLASS_REF, "topologist": IMAGE}, [("image",)], id="the controller filled it in"),
        pytest.param({"flux": CLASS_REF, "kubectl-edit": IMAGE}, [], id="someone chose it"),
        pytest.param({"manager": CLASS_REF | IMAGE}, [], id="the operator that made the Cluster chose it"),
        pytest.param({"flux": {"f:class": {}, "f:variables": {}}}, [], id="the list is owned whole"),
        pytest.param({}, None, id="managedFields were lost"),
    ],
)
def test_a_stored_default_is_a_value_that_no_author_owns(owners, found):
    cluster = example.cluster(variables={"image": "old"})
    cluster["metadata"]["managedFields"] = [
        {"manager": manager, "fieldsV1": {"f:spec": {"f:topology": fields}}} for manager, fields in owners.items()
    ]
    assert changed_defaults(cluster, {"image": {"type": "string", "default": "new"}}) == found


def test_a_name_may_have_its_namespace():
    everywhere = Selection(all_namespaces=True)
    assert everywhere.with_names(["a"]) == (everywhere, ["a"])
    assert everywhere.with_names(["prod/a", "prod/b"]) == (Selection(namespace="prod"), ["a", "b"])
    with pytest.raises(UserError, match="one namespace"):
        everywhere.with_names(["prod/a", "test/b"])

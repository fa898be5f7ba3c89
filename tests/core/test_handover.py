import pytest

from api import keys
from api.objects import drop, put
from reconciler.core.handover import Handover, InCharge, marked, with_marker_kept
from tests.support import example

PLAIN = example.cluster(variables={"image": "noble"})
MARKED = marked(PLAIN, InCharge.TOPOLOGIST)
NO_LABEL = drop(MARKED, ("metadata", "labels", keys.CONTROLLER))
NO_VARIABLE = {**MARKED, "spec": PLAIN["spec"]}
FENCED, UNFENCED = Handover(upstream_active=True), Handover(upstream_active=True, fence_fault="it is missing")


@pytest.mark.parametrize(
    ("handover", "cluster", "who"),
    [
        pytest.param(Handover(), PLAIN, "topologist", id="with the gate off, every Cluster is ours"),
        pytest.param(FENCED, PLAIN, "cluster-api", id="with it on, one has to be handed over"),
        pytest.param(FENCED, MARKED, "topologist", id="label, variable and fence"),
        pytest.param(UNFENCED, MARKED, "nobody", id="no fence"),
        pytest.param(FENCED, NO_LABEL, "nobody", id="the variable alone stops Cluster API"),
        pytest.param(FENCED, NO_VARIABLE, "cluster-api", id="the label alone does not"),
        pytest.param(FENCED, marked(MARKED, InCharge.CLUSTER_API), "cluster-api", id="handed back"),
        pytest.param(FENCED, put(MARKED, ("metadata", "deletionTimestamp"), "now"), "cluster-api", id="deleting"),
    ],
)
def test_who_has_a_cluster(handover, cluster, who):
    assert handover.who_has(cluster) == who


@pytest.mark.parametrize("cluster", [PLAIN, example.cluster()], ids=["with variables", "without"])
def test_the_marker_leaves_no_trace(cluster):
    assert marked(marked(cluster, InCharge.TOPOLOGIST), None) == cluster


def test_the_variable_is_put_back_only_while_the_label_stays():
    assert with_marker_kept(NO_VARIABLE, MARKED) == MARKED
    assert with_marker_kept(PLAIN, MARKED) == PLAIN
    assert with_marker_kept(NO_VARIABLE, PLAIN) == with_marker_kept(NO_VARIABLE, None) == NO_VARIABLE

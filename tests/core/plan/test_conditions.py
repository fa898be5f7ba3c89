"""Condition bookkeeping."""

from reconciler.core.desired.upgrade_plans import UpgradePlans
from reconciler.core.plan import outcomes
from reconciler.core.plan.conditions import MAX_MESSAGE


def after(status, outcome, plans=None, now="later"):
    return outcomes.cluster_status({"metadata": {"generation": 3}, "status": status}, outcome, plans, now)


def test_it_takes_its_place_among_others_and_is_not_written_twice():
    status = after({"conditions": [{"type": "Paused"}, {"type": "Custom"}, {"type": "Available"}]}, outcomes.SUCCEEDED)
    assert [each["type"] for each in status["conditions"]] == ["Available", "TopologyReconciled", "Custom", "Paused"]
    assert after({**status, "conditions": status["conditions"][::-1]}, outcomes.SUCCEEDED) is None


def test_a_new_message_moves_only_the_deprecated_transition_time():
    status = after(after({}, outcomes.failed("one"), now="first"), outcomes.failed("x" * 40000))
    (current,), (deprecated,) = status["conditions"], status["deprecated"]["v1beta1"]["conditions"]
    assert (current["lastTransitionTime"], current["observedGeneration"], len(current["message"])) == (
        "first",
        3,
        MAX_MESSAGE,
    )
    assert (deprecated["lastTransitionTime"], deprecated["reason"], deprecated["severity"]) == (
        "later",
        "TopologyReconcileFailed",
        "Error",
    )


def test_plans_stay_unless_they_were_computed():
    status = after({}, outcomes.SUCCEEDED, UpgradePlans(("v1.31.0",)))
    assert after(status, outcomes.failed("x"))["controlPlane"] == {"upgradePlan": [{"version": "v1.31.0"}]}
    assert "controlPlane" not in after(status, outcomes.SUCCEEDED, UpgradePlans())

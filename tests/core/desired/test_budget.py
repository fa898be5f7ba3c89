"""Every kind of work is charged to the budget, the same wherever it runs."""

import pytest

from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import InvalidObject, UserError
from api.objects import put
from hack.bench import tenants
from hack.bench.tenants import TENANTS
from reconciler.compat.budget import LIMIT, Budget
from reconciler.controllers.clusters.cooldown import Cooldown
from reconciler.core.gates import Gates
from reconciler.core.plan.planner import Options, plan_cluster
from reconciler.core.questions import resolve
from reconciler.core.reader import ObjectSet
from reconciler.core.validation.classes import check_class
from tests.support import example
from tests.support.core import blueprint_of

SMALL = 300_000


def planner(cls, cluster):
    blueprint = blueprint_of([*example.templates(), cls])
    cluster = put(cluster, ("metadata", "namespace"), "team")

    def plan(budget):
        resolve(plan_cluster(cluster, blueprint, ObjectSet(), Options(), budget))
        return budget.spent

    return plan


@pytest.mark.parametrize("name", [name for name in TENANTS if not name.startswith("long")])
def test_each_kind_of_work_is_charged(name):
    with pytest.raises(InvalidObject, match="exceeds the budget"):
        planner(*TENANTS[name]())(Budget(SMALL))


def test_checking_a_class_is_charged():
    cls = parse(ClusterClass, TENANTS["long templates"]()[0])
    assert [each.rule for each in check_class(cls, Gates(), Budget(SMALL))] == ["work-budget"]


def test_the_charge_does_not_depend_on_what_is_cached():
    schema = tenants.list_of({**tenants.TEXT, "pattern": "^cold"})
    cls, cluster = tenants.with_rule(schema, "self.all(cold, cold.matches('d$'))", ["cold"] * 300, workers=2)
    cls["spec"]["patches"] = tenants.with_template('cold: {{ regexFind "c.ld" "cold" }}')[0]["spec"]["patches"]
    plan = planner(cls, cluster)
    assert plan(Budget()) == plan(Budget())


def test_a_cluster_with_500_workers_is_far_within_the_budget():
    assert planner(example.cluster_class(), tenants.cluster_of(500))(Budget()) < LIMIT / 25


@pytest.mark.parametrize(("spent", "inputs", "planned"), [(LIMIT, "same", 1), (LIMIT, "edited", 2), (100, "same", 2)])
def test_a_costly_failure_is_repeated_without_planning_until_an_input_changes(spent, inputs, planned):
    cooldown, plans = Cooldown(), []

    def plan(inputs):
        with cooldown.budget_for(inputs) as budget:
            plans.append(budget.spend(spent))
            raise UserError("the cause")

    for each in "same", inputs:
        with pytest.raises(UserError, match="the cause"):
            plan(each)
    assert len(plans) == planned

"""A costly class or Cluster fails alone, with the cause, while everything else is served."""

from hack.bench import tenants
from hack.bench.tenants import TENANTS
from tests.support import example
from tests.support.admission import refusal
from tests.support.waiting import eventually

BUDGET = "exceeds the budget"
# The kinds that take little time to reach their verdict. tests/core/desired/test_budget.py has them all.
QUICK = {
    "YAML directives": BUDGET,
    "YAML aliases": BUDGET,
    "naming templates": BUDGET,
    "enum": BUDGET,
    "long search": "is too long to be checked",
    "long CEL search": "is too long to be searched",
}


def create(api, name, tenant):
    cls, cluster = tenant
    name = name.lower().replace(" ", "-")
    cluster["spec"]["topology"]["classRef"]["name"] = name
    api.create_all({**obj, "metadata": {"name": name}} for obj in (cls, cluster))
    return name


def test_costly_clusters_fail_alone(api, controller, hooks, topology):
    others = api.new_namespace()
    api.create_all([*example.templates(), *example.class_objects(others)])
    flags = ("--leader-elect", "--leader-elect-retry-period=50ms", "--clustertopology-concurrency=1")
    running = controller(*hooks.flags, *flags, all_namespaces=True)
    hooks.register(others)
    slow = [topology(create(api, name, TENANTS[name]())) for name in ("nested CEL", "template output")]
    eventually(lambda: all(api.get("ClusterClass", each.name).get("status") for each in slow))

    renewed = api.list("Lease")[0]["spec"]["renewTime"]
    api.create(example.cluster(namespace=others))
    topology(namespace=others).reconciled()
    assert running.probe("/healthz") == 200
    assert api.list("Lease")[0]["spec"]["renewTime"] != renewed
    assert not all(each.condition() for each in slow)

    for each in slow:
        eventually(each.condition, timeout=240)
        each.wait_for("ReconcileFailed", BUDGET)
    for name, cause in QUICK.items():
        topology(create(api, name, TENANTS[name]())).wait_for("ReconcileFailed", cause)
    assert not api.list("MachineDeployment")

    slow[0].edit(workers=None)
    slow[0].reconciled()


def test_admission_refuses_what_costs_too_much_and_quotes_no_value(api, controller, hooks, topology):
    running = controller(*hooks.flags)
    api.create_all(example.templates())
    words = tenants.list_of(tenants.TEXT)
    unbounded = tenants.with_rule(words, "self.all(a, self.all(b, a.size() == b.size()))", ["a"])
    stored = create(api, "stored", unbounded)
    hooks.register()
    topology(stored).reconciled()

    assert "estimated rule cost exceeds budget" in refusal(lambda: create(api, "new", unbounded))
    assert BUDGET in refusal(lambda: create(api, "enum", TENANTS["enum"]()))

    cls, cluster = tenants.with_rule({**tenants.TEXT, "maxLength": 9}, "{'north': 1}[self] == 1", "hunter2")
    api.create(cls)
    eventually(lambda: api.get("ClusterClass", "example").get("status", {}).get("variables"))
    answer = refusal(lambda: api.create(cluster))
    assert "no such key" in answer
    assert "hunter2" not in answer + running.logs

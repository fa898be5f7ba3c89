"""Two real processes and one Lease."""

import os
import signal

import pytest

from reconciler.commands.run.flags import lease_name
from reconciler.sources.settings import Settings
from tests.support import example
from tests.support.waiting import eventually


def leads(running):
    return running.metric("topologist_leader") == 1


@pytest.fixture
def pair(api, controller, topology):
    """A leader that has reconciled `demo`, and a standby."""

    def start(lease, deadline):
        timing = f"--leader-elect-lease-duration={lease}", f"--leader-elect-renew-deadline={deadline}"
        both = [controller("--leader-elect", *timing, "--leader-elect-retry-period=300ms", ready=False) for _ in "ab"]
        for running in both:
            running.wait_until_ready()
        api.create_all([*example.class_objects(), example.cluster()])
        topology().reconciled()
        leader, standby = sorted(both, key=leads, reverse=True)
        assert leads(leader)
        assert not leads(standby)
        assert standby.writes() == []
        return leader, standby

    return start


def test_a_frozen_leader_is_replaced_and_writes_nothing_when_it_wakes(api, pair, topology):
    leader, standby = pair("5s", "4s")
    demo = topology()
    leader.settle()
    os.kill(leader.pid, signal.SIGSTOP)
    # These wait in its sockets, and it would act on them at once if nothing stopped it.
    demo.set_variables(image="noble")
    api.create(example.cluster("second"))
    written = leader.writes()

    demo.reconciled()
    topology("second").reconciled()
    assert leads(standby)
    renewals = [each.time for each in leader.requests() if each.resource == "leases" and each.verb == "update"]
    assert standby.writes()[0].time > renewals[-1] + 4, "it wrote while the other might still have"

    os.kill(leader.pid, signal.SIGCONT)
    assert leader.wait() != 0
    assert "does not hold the Lease" in leader.logs
    assert leader.writes() == written
    assert leads(standby)


def test_a_clean_stop_hands_over_without_waiting_for_the_lease(api, pair, topology):
    leader, standby = pair("1h", "30m")  # No test waits that long.
    demo = topology()
    eventually(lambda: standby.metric("topologist_cache_objects", resource="machinedeployments.cluster.x-k8s.io") == 1)
    leader.settle()
    before, warm = demo.names(), len(standby.requests())

    assert leader.stop() == 0
    eventually(lambda: leads(standby))
    standby.settle()
    assert standby.writes() == []
    relisted = {each.resource for each in standby.requests()[warm:] if each.verb == "list"}
    assert not [resource for resource in relisted if resource.startswith(("machine", "example"))]

    demo.set_variables(image="noble")
    demo.reconciled()
    assert demo.names() != before
    assert api.list("Lease")[0]["spec"]["leaseTransitions"] == 1


def test_an_observer_takes_no_lease(api, controller):
    running = controller("--observe", "--leader-elect")
    eventually(lambda: any(sample.name == "topologist_observed_clusters" for sample in running.samples()))
    assert api.list("Lease") == []


def test_only_replicas_with_the_same_share_of_the_fleet_compete():
    shares = [{}, {"namespaces": ("a",)}, {"namespaces": ("a", "b")}, {"cluster_selector": "a"}, {"watch_filter": "a"}]
    names = [lease_name(Settings(**share)) for share in shares]
    assert names[0] == "topologist"
    assert len(set(names)) == len(shares)
    assert lease_name(Settings(namespaces=("b", "a"))) == names[2]

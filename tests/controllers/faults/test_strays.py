"""Strays are counted, and deleted only behind gate SweepStrays."""

import copy

from prometheus_client import REGISTRY

from api import keys
from api.objects import name_of
from reconciler.controllers import strays
from reconciler.core.gates import Gates
from reconciler.sources.settings import Settings
from tests.controllers.faults.helpers import WORKER, children, in_process, roll_out, unreferenced
from tests.support import example
from tests.support.topology import owner_reference
from tests.support.waiting import eventually

TEMPLATE = "ExampleMachineTemplate"


def abandon(api, model, name, manager=keys.FIELD_MANAGER, **metadata):
    """A copy that nothing refers to, as upstream's controller leaves when it is killed."""
    obj = copy.deepcopy({key: model[key] for key in ("apiVersion", "kind", "spec")})
    kept = {key: model["metadata"][key] for key in ("labels", "ownerReferences") if key in model["metadata"]}
    return name_of(api.apply({**obj, "metadata": {**kept, "name": name, **metadata}}, manager=manager))


def counted(kind):
    return REGISTRY.get_sample_value("topologist_strays", {"kind": kind})


def settings(api, *, gate, age):
    return Settings(Gates(sweep_strays=gate), (api.namespace,), sync_period=0.2, stray_age=age)


def wait_for_rounds(monkeypatch):
    """Until the loop has begun its third search from now, and so has finished two."""
    find, rounds = strays.StraySweeper._find, []
    with monkeypatch.context() as patch:
        patch.setattr(strays.StraySweeper, "_find", lambda loop: rounds.append(loop) or find(loop))
        eventually(lambda: len(rounds) >= 3)


def test_strays_are_counted_and_only_the_gate_deletes_only_them(api, proxy, topology, monkeypatch):
    api.create_all(
        [*example.class_objects(), *(example.cluster(n, pools=["spot"]) for n in ("demo", "paused", "gone"))]
    )
    demo, paused, gone = map(topology, ("demo", "paused", "gone"))

    def everything():
        return {(obj["kind"], name_of(obj)) for name in ("demo", "paused", "gone") for obj in children(api, name)}

    with in_process(proxy.kubeconfig, settings(api, gate=False, age=0)):
        for each in demo, paused, gone:
            each.reconciled()
        machine = demo.add_machine("general", machine_set=demo.add_machine_set("general"))
        roll_out(demo, "noble")  # Only the MachineSet now refers to the old template.
        assert len(unreferenced(demo)) == 1
        # A Machine's own config is of the same kind as a pool's, and has our labels even before it has its owner.
        config = demo["MachinePool/spot/bootstrap"]
        abandon(api, config, "owned-by-a-machine", ownerReferences=[owner_reference(machine)])
        abandon(api, config, "not-yet-owned", manager="capi-machineset")
        doomed = {
            (TEMPLATE, abandon(api, demo[f"{WORKER}/infrastructure"], "demo-general-stray")),
            ("ExampleCluster", abandon(api, demo["InfrastructureCluster"], "demo-stray")),
        }
        api.merge("Cluster", "paused", {"spec": {"paused": True}})
        abandon(api, paused[f"{WORKER}/infrastructure"], "paused-general-stray")
        abandon(api, gone[f"{WORKER}/infrastructure"], "gone-general-stray")
        gone.adopt()
        wait_for_rounds(monkeypatch)
        api.delete("Cluster", "gone")
        before = everything()
        eventually(lambda: (counted(TEMPLATE), counted("ExampleCluster")) == (3, 1))
        wait_for_rounds(monkeypatch)
        assert not counted("ExampleConfig")
        assert everything() == before

    with in_process(proxy.kubeconfig, settings(api, gate=True, age=600)):
        wait_for_rounds(monkeypatch)
        assert everything() == before

    deleted = REGISTRY.get_sample_value("topologist_strays_deleted_total")
    with in_process(proxy.kubeconfig, settings(api, gate=True, age=0)):
        eventually(lambda: (counted(TEMPLATE), counted("ExampleCluster")) == (2, 0))
        wait_for_rounds(monkeypatch)
        assert everything() == before - doomed
        assert REGISTRY.get_sample_value("topologist_strays_deleted_total") == deleted + len(doomed)

        # The cache has not heard of the MachineSet that needs this template, but the server has.
        proxy.hold("machinesets")
        demo.add_machine_set("general")
        needed = name_of(demo[f"{WORKER}/infrastructure"])
        roll_out(demo, "plucky")
        eventually(lambda: counted(TEMPLATE) == 3)
        wait_for_rounds(monkeypatch)
        assert api.find(TEMPLATE, needed)

"""Cached objects are shared between Clusters, so nothing may change one."""

import asyncio
import copy

import pytest

from api.objects import Ref, same
from reconciler.commands.run.wiring import new_manager
from reconciler.core.gates import Gates
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sources import trim
from reconciler.sources.settings import Settings
from tests.support import example
from tests.support.core import add, add_patch
from tests.support.waiting import eventually


@pytest.fixture
def mutated(monkeypatch):
    """Keeps a copy of every object as it enters a cache, and gives a function that lists those that differ since."""
    cached, trimmer = [], trim.trimmer

    def remember(obj):
        cached.append((obj, copy.deepcopy(obj)))
        return obj

    monkeypatch.setattr(trim, "trimmer", lambda *kind: lambda obj: remember(trimmer(*kind)(obj)))
    return lambda: [Ref.of(original) for obj, original in cached if not same(obj, original)]


async def test_a_clusters_whole_life_mutates_no_cached_object(api, user, topology, mutated):
    objects = example.class_objects()
    schema = {"type": "object", "default": {}, "properties": {"nested": {"type": "string", "default": "x"}}}
    objects[-1]["spec"]["variables"].append({"name": "map", "required": False, "schema": {"openAPIV3Schema": schema}})
    mutating = add("/spec/template/spec/tags", template='{{ set .map "more" "y" | toJson }}')
    add_patch(objects, "ExampleMachineTemplate", mutating, add("/spec/template/spec/disks/0", {"sizeGiB": 1}))
    api.create_all([*objects, example.cluster(deployments=["general", "batch"], pools=["spot"])])

    def life():
        demo = topology()
        demo.reconciled()
        demo.report_control_plane()
        demo.set_variables(image="noble", map={})
        demo.reconciled()
        demo.edit(version="v1.34.0", workers={"machineDeployments": [{"name": "general", "class": "worker"}]})
        demo.wait_for("ClusterUpgrading")
        demo.report_control_plane()
        demo.reconciled()
        eventually(lambda: len(api.list("MachineDeployment")) == 1)

    async with Client(await config.load(str(user().kubeconfig), None)) as client:
        manager = new_manager(
            client, Settings(Gates(identity_annotation=True, template_metadata=True), (api.namespace,))
        )
        running = asyncio.create_task(manager.run())
        try:
            await asyncio.to_thread(life)
        finally:
            manager.stop()
            await running
    assert not mutated()
    manager.caches.cluster(api.namespace, "demo")["spec"]["paused"] = True
    assert [ref.kind for ref in mutated()] == ["Cluster"]

"""What the fault tests share: edits to the example class, and ways to see what the controller has done."""

import asyncio
import contextlib
import math
import threading
from collections import Counter

from api import keys
from api.objects import name_of
from reconciler.commands.run.wiring import new_manager
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sandbox.provider import BOOTSTRAP, INFRASTRUCTURE
from tests.support import example
from tests.support.waiting import eventually

WORKER = "MachineDeployment/general"
# Every pass that is due to nothing but the clock is a chance for a loop to show itself.
RESYNC = "--sync-period=300ms"
CHILD_KINDS = (
    *("ExampleCluster", "ExampleControlPlane", "ExampleMachineTemplate", "ExampleConfigTemplate"),
    *("ExampleMachinePool", "ExampleConfig", "MachineDeployment", "MachinePool", "MachineHealthCheck"),
)
_WORKERS = {"machineDeploymentClass": {"names": ["*"]}}
_SELECTORS = {
    "controlPlane": (INFRASTRUCTURE, "ExampleMachineTemplate", {"controlPlane": True}),
    "infrastructure": (INFRASTRUCTURE, "ExampleMachineTemplate", _WORKERS),
    "bootstrap": (BOOTSTRAP, "ExampleConfigTemplate", _WORKERS),
}


def class_with(enabled_if=None, **settings):
    """The example class and its templates, with a Go template's output in the `settings` of each part named."""
    objects = example.class_objects()
    objects[-1]["spec"]["patches"].append(settings_patch("settings", enabled_if, **settings))
    return objects


def settings_patch(name, enabled_if=None, **settings):
    definitions = []
    for part, template in settings.items():
        group, kind, resources = _SELECTORS[part]
        selector = {"apiVersion": f"{group}/v1beta2", "kind": kind, "matchResources": resources}
        value = {"template": f"value: '{template}'"}
        operation = {"op": "add", "path": "/spec/template/spec/settings", "valueFrom": value}
        definitions.append({"selector": selector, "jsonPatches": [operation]})
    return {"name": name, "definitions": definitions, **({"enabledIf": enabled_if} if enabled_if else {})}


def machine_spec(template):
    return template["spec"]["template"]["spec"]


def children(api, cluster="demo"):
    """Found by label, so it includes what nothing refers to."""
    return [obj for kind in CHILD_KINDS for obj in api.list(kind, selector=f"{keys.CLUSTER_NAME}={cluster}")]


def unreferenced(demo):
    used = {obj["metadata"]["uid"] for obj in demo.objects().values()}
    return {name_of(obj) for obj in children(demo.api, demo.name) if obj["metadata"]["uid"] not in used}


def is_about(request, cluster):
    return request.name == cluster or request.name.startswith(f"{cluster}-")


def is_topology_of(request, cluster):
    """Leaves out its history, whose writes are as many as timing makes them."""
    return is_about(request, cluster) and request.resource != "clusterhistories"


def lose_answer(proxy, cluster, number, subresource="", about=is_topology_of):
    filters = {"is_write": True, "subresource": subresource, "when": lambda seen: about(seen, cluster)}
    return proxy.lose_answer(skip=number - 1, **filters)


def refuse_after(proxy, cluster, number, subresource="", about=is_topology_of):
    let_through = Counter()

    def is_too_late(seen):
        if not about(seen, cluster):
            return False
        if let_through[subresource] == number:
            return True
        let_through[seen.subresource] += 1
        return False

    return proxy.fail(503, times=math.inf, is_write=True, when=is_too_late)


def created(proxy, cluster="demo"):
    """How many objects of each resource the server has made for a Cluster, whether or not the controller heard so."""
    return Counter(seen.resource for seen in proxy.seen(is_write=True, status=201) if is_about(seen, cluster))


def passes(running):
    return running.metric("topologist_reconciles_total", controller="cluster")


def wait_for_passes(running, count=3):
    start = passes(running)
    eventually(lambda: passes(running) >= start + count)


def roll_out(demo, image):
    """Sets the image, and waits until both machine templates have it."""
    demo.set_variables(image=image)
    wait_for_image(demo, image)


def wait_for_image(demo, image):
    demo.reconciled()
    objects = demo.objects()
    assert [machine_spec(objects[f"{role}/infrastructure"])["image"] for role in ("ControlPlane", WORKER)] == [
        image
    ] * 2


@contextlib.contextmanager
def in_process(kubeconfig, settings, services=lambda manager: ()):
    """The loops in a thread of this process, for settings that have no flag. Their metrics are in REGISTRY."""
    started, failures = [], []

    async def run():
        async with Client(await config.load(str(kubeconfig), None)) as client:
            manager = new_manager(client, settings)
            started.append((asyncio.get_running_loop(), manager))
            await manager.run(*services(manager))

    def main():
        try:
            asyncio.run(run())
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=main, daemon=True)
    thread.start()
    eventually(lambda: started or failures)
    assert not failures
    loop, manager = started[0]
    try:
        yield manager
    finally:
        if thread.is_alive():
            loop.call_soon_threadsafe(manager.stop)
        thread.join()
        assert not failures

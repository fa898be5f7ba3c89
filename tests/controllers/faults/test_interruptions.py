"""A kill after any write, or the loss of its answer, changes nothing about the outcome.

One undisturbed Cluster shows how many writes a change takes and what comes of it. Then, for each n, one Cluster loses
the answer to its n-th write, and another has every write after its n-th refused until the controller is killed.
Writes of the status are numbered apart, since how many there are depends on timing.
The same Clusters go through all four changes, since creating them is most of the cost.
"""

import json
import math
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest

from api import keys
from api.objects import Ref, is_deleting, labels_of, name_of, present
from reconciler.core import references
from tests.controllers.faults.helpers import (
    CHILD_KINDS,
    class_with,
    created,
    is_about,
    lose_answer,
    machine_spec,
    refuse_after,
)
from tests.support import example
from tests.support.waiting import eventually

NEXT_VERSION = "v1.34.0"
_VOLATILE = re.compile(
    r'[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:]{8}Z|(?<="resourceVersion": ")\d+'
)


# A story plays the user and Cluster API's other controllers. It yields each condition that it must wait for.
def creation(demo):
    demo.api.create(example.cluster(demo.name, pools=["spot"]))
    yield lambda: "controlPlaneRef" in demo.cluster["spec"]
    report_control_plane(demo)
    yield lambda: succeeded(demo) and has_finalizers(demo, "MachineDeployment")


def rotation(demo):
    yield from add_machine_set(demo)
    demo.set_variables(image="noble")
    yield lambda: succeeded(demo)
    yield from retire_machine_set(demo)


def upgrade(demo):
    yield from add_machine_set(demo)
    machine = demo.add_machine("general")
    demo.edit(version=NEXT_VERSION)
    yield lambda: members(demo, "ExampleControlPlane")[0]["spec"]["version"] == NEXT_VERSION
    report_control_plane(demo)
    yield lambda: machine_spec(members(demo, "MachineDeployment")[0])["version"] == NEXT_VERSION
    demo.api.merge("Machine", name_of(machine), {"spec": {"version": NEXT_VERSION}})
    yield lambda: succeeded(demo)
    yield from retire_machine_set(demo)


def removal(demo):
    yield from add_machine_set(demo)
    demo.edit(workers=None)
    yield lambda: succeeded(demo) and not members(demo, "MachineDeployment")
    yield from retire_machine_set(demo)


# In order, each with how many templates it makes and how many there are after it.
STORIES = {creation: (3, 3), upgrade: (2, 3), rotation: (2, 3), removal: (0, 1)}


def add_machine_set(demo):
    demo.add_machine_set("general")
    yield lambda: has_finalizers(demo, "MachineSet")


def retire_machine_set(demo):
    demo.api.delete("MachineSet", name_of(members(demo, "MachineSet")[0]))
    yield lambda: not members(demo, "MachineSet")


def report_control_plane(demo):
    """The fixture's way reads every object of the Cluster, which adds up over a fleet."""
    [plane] = members(demo, "ExampleControlPlane")
    demo.api.status(plane["kind"], name_of(plane), {"version": plane["spec"]["version"]})


def succeeded(demo):
    return (demo.condition() or {}).get("reason") == "ReconcileSucceeded"


def members(demo, kind):
    return demo.api.list(kind, selector=f"{keys.CLUSTER_NAME}={demo.name}")


def has_finalizers(demo, kind):
    return [obj for obj in members(demo, kind) if obj["metadata"].get("finalizers")]


class Stories:
    """One story for each of several Clusters, played side by side."""

    def __init__(self, proxy, story, demos):
        self._proxy, self._stories = proxy, {demo.name: story(demo) for demo in demos}
        self._waiting = {name: next(story) for name, story in self._stories.items()}

    def play(self, but=()):
        """To the end, except for the Clusters that are, or come to be, in `but`."""
        writes_heard = {}

        def advance():
            writes = accepted_writes(self._proxy)
            for name in list(self._waiting):
                if writes_heard.get(name) != writes[name]:  # Only a write can end a wait.
                    self._advance(name)
                    writes_heard[name] = writes[name]
            assert not self._waiting.keys() - set(but)
            return True

        eventually(advance, timeout=180)

    def _advance(self, name):
        while name in self._waiting and self._waiting[name]():
            self._waiting[name] = next(self._stories[name], None)
            if not self._waiting[name]:
                del self._waiting[name]


def accepted_writes(proxy, **filters):
    writes = proxy.seen(is_write=True, when=lambda seen: seen.resource != "clusterhistories", **filters)
    return Counter(seen.name.partition("-")[0] for seen in writes if seen.status in (200, 201))


def outcomes(api, demos):
    """Each Cluster's objects, used or not, less what must differ between Clusters: names, uids, versions and times."""
    found = defaultdict(list)
    for obj in (obj for kind in ("Cluster", *CHILD_KINDS) for obj in api.list(kind)):
        obj["status"] = present(**obj.get("status", {}))  # An upgrade plan, if one was ever shown, leaves an empty map.
        managers = obj["metadata"].pop("managedFields")
        obj["applied"] = [entry["fieldsV1"] for entry in managers if entry["manager"] == keys.FIELD_MANAGER]
        found[labels_of(obj).get(keys.CLUSTER_NAME)].append(obj)
    return {demo.name: _anonymous(demo, found[demo.name]) for demo in demos}


def _anonymous(demo, objects):
    text = _VOLATILE.sub("", json.dumps(objects, sort_keys=True))
    for role, name in sorted(demo.names().items(), key=lambda item: (-len(item[1]), item[0])):
        text = text.replace(name, f"<{role}>")
    text = re.sub(r"(<Cluster>-(\w+-)?)\w{5}\b", r"\1unused", text)
    return sorted(json.loads(text), key=lambda obj: (obj["kind"], name_of(obj), json.dumps(obj)))


def watch_deletions(proxy, demo, in_use):
    """Adds to `in_use` each template that is found to be so just after its deletion."""

    def is_template(seen):
        return seen.resource.endswith("templates") and is_about(seen, demo.name)

    def check():
        gone = {seen.name for seen in proxy.seen(verb="delete", status=200, when=is_template)}
        kinds = "ExampleControlPlane", "MachineDeployment", "MachineSet"
        holders = [obj for kind in kinds for obj in members(demo, kind) if not is_deleting(obj)]
        in_use.extend(ref for obj in holders for ref in references.targets(obj) if ref.name in gone)

    proxy.after(check, times=math.inf, verb="delete", when=is_template)


class Struck:
    """The Clusters whose fault has struck so far."""

    def __init__(self, faults):
        self._faults = faults

    def __iter__(self):
        return (name for name, fault in self._faults.items() if fault.hits)

    def clear(self):
        for fault in self._faults.values():
            fault.clear()


class Expected(NamedTuple):
    writes: dict  # By subresource.
    objects: list
    creations: Counter
    history: list


def play_undisturbed(running, proxy, story, demo):
    proxy.requests.clear()
    Stories(proxy, story, [demo]).play()
    running.settle()
    objects, creations = outcomes(demo.api, [demo])[demo.name], created(proxy, demo.name)
    made = sum(count for resource, count in creations.items() if resource.endswith("templates"))
    assert (made, sum(obj["kind"].endswith("Template") for obj in objects)) == STORIES[story], story.__name__
    writes = {part: accepted_writes(proxy, subresource=part)[demo.name] for part in ("", "status")}
    return Expected(writes, objects, creations, histories(demo.api).get(demo.name))


def histories(api):
    """By Cluster, what each recorded change did."""
    return {name_of(each): [entry["parts"] for entry in each["spec"]["entries"]] for each in api.list("ClusterHistory")}


@pytest.mark.timeout(900)
def test_an_interruption_at_any_write_changes_nothing(api, proxy, controller, topology):
    versions = {"controlPlane": "{{ .builtin.controlPlane.version }}"}
    api.create_all(class_with(**versions, bootstrap="{{ .builtin.machineDeployment.version }}"))
    running, in_use = controller(proxy=proxy), []
    ahead = {story: play_undisturbed(running, proxy, story, topology("undisturbed")) for story in STORIES}

    for story in STORIES:
        # A Cluster takes part for as long as some story has a write with its number.
        most = {part: max(each.writes[part] for each in ahead.values()) for part in ("", "status")}
        places = {f"{part}{n:02}": (n, part) for part in most for n in range(1, most[part] + 1)}
        expected = ahead.pop(story)
        demos = [topology(fate + place) for fate in ("lost", "killed") for place in places]
        for demo in demos if story is creation else ():
            watch_deletions(proxy, demo, in_use)
        losses = Struck({f"lost{at}": lose_answer(proxy, f"lost{at}", *places[at]) for at in places})
        refusals = Struck({f"killed{at}": refuse_after(proxy, f"killed{at}", *places[at]) for at in places})
        proxy.requests.clear()
        stories = Stories(proxy, story, demos)
        stories.play(but=refusals)
        assert running.metric("topologist_write_failures_total")
        running.kill()
        refusals.clear()
        losses.clear()
        running = controller(proxy=proxy)
        stories.play()
        running.settle()

        numbers = [f"{n:02}" for n in range(1, expected.writes[""] + 1)]
        assert set(losses) >= {f"lost{n}" for n in (*numbers, "status01")}, story.__name__
        assert set(refusals) >= {f"killed{n}" for n in numbers[:-1]}, story.__name__  # The last leaves none to refuse.
        recorded = histories(api)
        assert len(expected.history or ()) == list(STORIES).index(story)
        for name, objects in outcomes(api, demos).items():
            assert recorded.get(name) == expected.history, f"{story.__name__} of {name}"
            assert objects == expected.objects, f"{story.__name__} of {name}"
            assert created(proxy, name) == expected.creations, f"{story.__name__} of {name}"
        assert not in_use


def test_a_cluster_deleted_in_mid_creation_leaves_no_ownerless_pair(api, proxy, controller):
    def delete_after(name, resource):
        filters = {"is_write": True, "resource": resource, "when": lambda seen: is_about(seen, name)}
        return proxy.after(lambda: api.delete("Cluster", name), **filters)

    def ownerless():
        """The rest have the Cluster as an owner, and are the garbage collector's."""
        objects = (obj for kind in CHILD_KINDS for obj in api.list(kind, selector=keys.OWNED))
        return [Ref.of(obj) for obj in objects if not obj["metadata"].get("ownerReferences")]

    # This one's infrastructure cluster is made by a process that is then killed.
    refusal = refuse_after(proxy, "resumed", 1)
    api.create_all([*example.class_objects(), example.cluster("resumed")])
    first = controller(proxy=proxy)
    eventually(lambda: refusal.hits)
    first.kill()
    refusal.clear()

    delete_after("resumed", "examplecontrolplanes")
    delete_after("early", "exampleclusters")
    delete_after("late", "examplecontrolplanes")
    delete_after("unanswered", "examplecontrolplanes").lose = True
    api.create_all(map(example.cluster, ("early", "late", "unanswered")))
    running = controller(proxy=proxy)
    eventually(lambda: not api.list("Cluster"))
    running.settle()

    def none_is_left():
        assert not ownerless()
        return True

    eventually(none_is_left)

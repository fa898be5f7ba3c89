"""A Cluster with a kubeadm control plane and its Machines, in memory, and what a simulation says of an edit to it.

running = Running({DEMO: {...}})        # built with these edits, with three control plane Machines and two workers
running.simulate({PLANE: {...}})        # further edits
"""

from datetime import UTC, datetime

from api import keys
from api.objects import dig, name_of, present, put
from api.replacement import ReplacementRuleSpec
from reconciler.core.crd_index import CrdIndex
from reconciler.core.desired.normalise import as_new
from reconciler.core.gates import Gates
from reconciler.core.plan.impact import kubeadm
from reconciler.core.questions import Answerer, resolve
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import CONTROL_PLANE, DEPLOYMENT, Role
from reconciler.core.simulate.overlay import Overlay
from reconciler.core.simulate.simulation import Subject, simulate
from tests.support import example
from tests.support.core import blueprint_of
from tests.support.edits import edited
from tests.support.previews import CLASS, DEMO, PLANE_TEMPLATE, changed, inputs

PLANE, INFRASTRUCTURE = PLANE_TEMPLATE, "ExampleClusterTemplate/example"
KUBEADM = "/spec/template/spec/kubeadmConfigSpec"
NOW, BUILT = datetime(2030, 6, 1, tzinfo=UTC), "2030-01-01T00:00:00Z"
GENERAL_ROLE = Role(DEPLOYMENT, "general")


class Running(Answerer):
    def __init__(self, edits=None, *, plane="KubeadmControlPlane", pools=(), rules=(), machines=True):
        given = changed(
            inputs(example.cluster(namespace="team", pools=pools)),
            {
                CLASS: {"/spec/controlPlane/templateRef/kind": f"{plane}Template"},
                PLANE: {
                    "/kind": f"{plane}Template",
                    "/spec/template/spec": {"kubeadmConfigSpec": {"files": [{"path": "/a"}]}},
                },
            },
        )
        self.given, self.configs = changed(given, edits or {}), {}
        index = CrdIndex(rules=None if rules is None else [ReplacementRuleSpec.model_validate(each) for each in rules])
        made = resolve(
            simulate(Subject(as_new(self.given[DEMO]), self._blueprint(self.given)), ObjectSet((), index), Gates())
        ).replay
        self.cluster, self.reader, self.objects = made.cluster, Overlay(made.reader), made.objects
        made.reader.finish_rollouts(self.objects.items())
        if machines:
            for number in range(self.objects[CONTROL_PLANE]["spec"]["replicas"]):
                self.add_plane_machine(f"plane-{number}", first=not number)
            self.add_machine_set("current", self.objects[GENERAL_ROLE]["spec"]["replicas"])

    def add_plane_machine(self, name, *, first=False, created=BUILT, **status):
        plane = self.objects[CONTROL_PLANE]
        self.configs[name] = (kubeadm.first_config if first else kubeadm.joined_config)(plane)
        spec = {"version": plane["spec"]["version"], "bootstrap": {"configRef": {"name": name}}}
        self._add("Machine", name, {keys.CONTROL_PLANE: ""}, created, spec=spec, status=status)

    def add_machine_set(self, name, count, edits=None, *, created=BUILT, **status):
        deployment = self.objects[GENERAL_ROLE]
        spec = put(edited(deployment, edits or {})["spec"], ("replicas",), count)
        labels = {keys.MACHINE_SET_DEPLOYMENT: name_of(deployment), keys.DEPLOYMENT_NAME: "general"}
        self._add("MachineSet", name, labels, created, spec=spec)
        for number in range(count):
            version = {"version": dig(spec, "template", "spec", "version")}
            self._add(
                "Machine", f"{name}-{number}", labels | {keys.MACHINE_SET: name}, created, spec=version, status=status
            )

    def simulate(self, edits, gates=""):
        after = changed(self.given | {DEMO: self.cluster}, edits)
        before = Subject(self.cluster, self._blueprint(self.given))
        return resolve(
            simulate(Subject(after[DEMO], self._blueprint(after)), self.reader, Gates.parse(gates), before), self
        )

    def counts(self, edits, gates=""):
        result = self.simulate(edits, gates)
        assert not result.error
        return {fate: count for fate, count in vars(result.machines).items() if count}

    async def current_time(self):
        return NOW

    async def machine_configs(self, question):
        return self.configs

    def _add(self, kind, name, labels, created, **parts):
        labels = {keys.OWNED: "", keys.CLUSTER_NAME: "demo", **labels}
        metadata = {"name": name, "namespace": "team", "labels": labels, "creationTimestamp": created}
        self.reader.add({"apiVersion": keys.API_VERSION, "kind": kind, "metadata": metadata, **present(**parts)})

    @staticmethod
    def _blueprint(objects):
        return blueprint_of([obj for key, obj in objects.items() if key != DEMO])

"""Checks RolloutPolicies against the classes and Clusters beside them."""

from collections.abc import Collection, Iterator, Sequence

from api.objects import Object, Ref
from reconciler.commands.lint.problem import Problem
from reconciler.commands.terminal import did_you_mean
from reconciler.core.desired.blueprint import class_of
from reconciler.core.rollout.policy import Policy


def check_policies(objects: Sequence[Object], known: Collection[Ref], clusters: Sequence[Object]) -> Iterator[Problem]:
    """Checks valid policies. Their classes and Clusters may be in other files, so most findings are warnings."""
    named: dict[Ref, Ref] = {}
    classes = {ref for ref in known if ref.kind == "ClusterClass"} | set(filter(None, map(class_of, clusters)))
    for policy in map(Policy, objects):
        for index, cls in enumerate(policy.classes):
            path = ("spec", "classes", index)
            if (first := named.setdefault(cls, policy.ref)) != policy.ref:
                cause = f"{first} names {cls} too, and it is held until only one does"
                yield Problem("policy-class", policy.ref, path, cause, is_error=True)
            if classes and cls not in classes:
                advice = did_you_mean(f"{cls.namespace}/{cls.name}", [f"{c.namespace}/{c.name}" for c in classes])
                yield Problem("policy-class", policy.ref, path, f"the files neither hold nor use {cls}{advice}")
        used = {policy.wave_of(each) for each in clusters if class_of(each) in policy.classes}
        for index, wave in enumerate(policy.spec.waves if used else ()):
            if index not in used:
                cause = f"wave {wave.name} gets no Cluster of the files: it selects none that an earlier wave has left"
                yield Problem("empty-wave", policy.ref, ("spec", "waves", index, "selector"), cause)

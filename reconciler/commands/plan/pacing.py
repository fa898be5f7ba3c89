"""What previews need to know of rollouts. Those are built on previews, so the commands pass them in."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol, TypeAlias

from api.errors import UserError
from api.objects import Object
from reconciler.commands.plan.report import Action, ClusterReport, Schedule
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.reader import Reader
from reconciler.kube.client import Client
from reconciler.sources.caches import CLUSTER_CLASS


class Pacing(Protocol):
    @property
    def notes(self) -> Sequence[str]:
        """What could not be read."""

    def blueprint(self, cluster: Object, live_class: Object | None) -> Blueprint | None:
        """What the controller reconciles the Cluster from, unless that is its class."""

    def waits_for(self, cluster: Object) -> str | None: ...

    def schedules(self, clusters: Iterable[Object]) -> Sequence[Schedule]: ...


# Takes the namespace of the classes, or None for all.
LoadPacing: TypeAlias = Callable[[Client, str | None], Awaitable[Pacing]]


def pinned(pacing: Pacing, cluster: Object, reader: Reader) -> Blueprint | UserError | None:
    cls = class_of(cluster)
    assert cls
    try:
        return pacing.blueprint(cluster, reader.get(*CLUSTER_CLASS, cls.namespace, cls.name))
    except UserError as error:
        return error


@functools.cache
def as_next_revision(blueprint: Blueprint, revision: Blueprint) -> Blueprint:
    """A pinned Cluster may keep the values of variables that only other revisions define."""
    return replace(blueprint, ignored_variables=revision.ignored_variables | frozenset(revision.definitions))


def takes_a_turn(report: ClusterReport) -> bool:
    """Any other change goes to a Cluster at once."""
    return bool(report.machines.created) or any(
        effect.action in (Action.REPLACES, Action.MAY_REPLACE) for effect in report.effects
    )

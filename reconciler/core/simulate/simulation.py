"""Says what a change does to one Cluster. `plan`, `explain`, admission's warning and the rollout all ask here.

    result = await drive(simulate(Subject(cluster, edited), reader, gates, Subject(cluster, current)), answerer)
    result.error, result.impact, result.machines, result.writes

Callers differ only in the reader and the answerer that they pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from api import keys, rollout
from api.errors import InvalidObject, Unavailable, UserError
from api.objects import Object, Ref, drop, is_deleting
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.desired.draft import Draft
from reconciler.core.gates import Gates
from reconciler.core.plan import outcomes
from reconciler.core.plan.impact.ruling import Impact
from reconciler.core.plan.steps import Create, Delete, Plan, Step, impact_of
from reconciler.core.questions import Asking, ExtensionFailed
from reconciler.core.reader import Reader
from reconciler.core.roles import Role
from reconciler.core.simulate.edits import edits
from reconciler.core.simulate.inventory import has_machines
from reconciler.core.simulate.machines import Forecast, Machines
from reconciler.core.simulate.operations import Operation, operations, split
from reconciler.core.simulate.overlay import Overlay
from reconciler.core.simulate.replay import Replay, replay

_NO_POLICY = "the Cluster is pinned to a revision, and has no RolloutPolicy"


@dataclass(frozen=True)
class Subject:
    """A Cluster, and the blueprint that it is reconciled from or the reason that it has none."""

    cluster: Object
    blueprint: Blueprint | UserError
    held_back: "Subject | None" = None  # What a pin with no policy keeps it from becoming.
    is_assumed: bool = False  # Its objects were built from files, and not read.
    at_rest: Plan | None = None  # A plan that is known to have left nothing to do, so that none is made again.
    # These are set for a pinned Cluster alone, for which they differ from the above.
    stored: Object | None = None  # The Cluster before a rollout moves it.
    live_class: Object | None = None
    has_policy: bool = False  # Its rollout will release the edits to it.

    @property
    def live(self) -> tuple[Object, Object]:
        """Returns the Cluster and its class as the API server holds them. A class that cannot be used is empty."""
        return self.stored or self.cluster, self.live_class or (
            self.blueprint.object if isinstance(self.blueprint, Blueprint) else {}
        )

    @property
    def held(self) -> str:
        return "the Cluster is paused" if outcomes.paused(self.cluster) else ""

    @property
    def resumed(self) -> Object:
        """Returns the Cluster once it is resumed and has its turn. A simulation shows what a pause keeps as held."""
        cluster = drop(self.cluster, ("spec", "paused"))
        for key in keys.PAUSED, *((rollout.RELEASED, rollout.UNTIL) if self.has_policy else ()):
            cluster = drop(cluster, ("metadata", "annotations", key))
        return cluster


@dataclass(frozen=True)
class Simulation:
    subject: Subject
    replay: Replay
    caused: Sequence[Operation] = ()
    pending: Sequence[Operation] = ()  # What happens with or without the change.
    baseline: Mapping[Role, Draft] = field(default_factory=dict)  # The desired objects without the change.
    fails_already: bool = False  # The Cluster has the same error without the change.
    before: Subject | None = None
    machines: Machines = Machines()  # noqa: RUF009 (frozen)
    held_machines: Machines = Machines()  # noqa: RUF009 (frozen)

    @property
    def error(self) -> UserError | None:
        return self.replay.error

    @property
    def is_unknown(self) -> bool:
        """Returns whether the error is that something could not be read or asked, so the controller may yet succeed."""
        return isinstance(self.error, Unavailable) or (self.fails_already and isinstance(self.error, ExtensionFailed))

    @property
    def writes(self) -> list[Step]:
        """Returns every step that the controller would take, in order, whether the change causes it or not."""
        return [] if self.subject.held or self.error else [step for plan in self.replay.plans for step in plan.steps]

    @property
    def impact(self) -> Impact:
        """Returns the change's worst impact, unless held, on a control plane or worker, even one with no machines."""
        return max((each.impact for each in self.caused if not each.held), default=Impact.IN_PLACE)

    @property
    def disruptions(self) -> list[Operation]:
        """Lists what makes, deletes or, by the cautious reading, replaces machines. In a rollout it takes a slot."""
        return [
            each
            for each in (*self.caused, *self.pending)
            if impact_of(each.step) or (isinstance(each.step, Create | Delete) and has_machines(each.step.role))
        ]


def simulate(
    subject: Subject, reader: Reader, gates: Gates, before: Subject | None = None, *, attribute_in_place: bool = True
) -> Asking[Simulation]:
    """Compares the Cluster's future as `subject` with its future as `before`. With no `before`, all is caused.

    Without `attribute_in_place`, a future with nothing but updates in place is not compared, and all counts as caused.
    """
    if is_deleting(subject.cluster):
        return Simulation(subject, Replay((), subject.cluster, Overlay(reader)))
    result = yield from _compare(subject, reader, gates, before, attribute_in_place)
    if result.error:
        return result
    caused = list(result.caused)
    if before:
        caused[:0] = edits(before.live, subject.live, is_assumed=before.is_assumed)
    if not caused and not result.pending:
        return result
    forecast = Forecast(Ref.of(subject.cluster), result.replay.existing, reader)
    pending, _ = yield from forecast.of(result.pending)
    anyway = [each for each in pending if not each.held]
    free, machines = yield from forecast.of([each for each in caused if not each.held], anyway)
    held, held_machines = yield from forecast.of([each for each in caused if each.held], [*anyway, *free])
    return replace(
        result, caused=[*free, *held], pending=pending, before=before, machines=machines, held_machines=held_machines
    )


def _compare(
    subject: Subject, reader: Reader, gates: Gates, before: Subject | None, attribute_in_place: bool
) -> Asking[Simulation]:
    cluster = subject.resumed
    future = yield from replay(cluster, subject.blueprint, reader, gates, {})
    found = [] if future.error else list(operations(cluster, future, subject.held))
    if (later := subject.held_back) and not future.error:
        released = yield from replay(later.resumed, later.blueprint, reader, gates, {})
        found += [] if released.error else split(list(operations(later.resumed, released, _NO_POLICY)), found)[0]
    attributable = found if attribute_in_place else [each for each in found if not each.is_in_place]
    if before is None or not (attributable or future.error):
        return Simulation(subject, future, found)

    if before.at_rest and not future.error:
        return Simulation(subject, future, found, baseline=before.at_rest.desired)
    anyway, old = future, cluster
    if before.cluster is not subject.cluster or before.blueprint is not subject.blueprint:
        old, known = before.resumed, future.plans[0].known_no_ops if future.plans else {}
        anyway = yield from replay(old, before.blueprint, reader, gates, known)
    if future.error:
        return Simulation(subject, future, fails_already=_cause(anyway.error) == _cause(future.error))
    if anyway.error:
        return Simulation(subject, future, found)
    return Simulation(
        subject, future, *split(found, list(operations(old, anyway, before.held))), anyway.plans[0].desired
    )


def _cause(error: UserError | None) -> str:
    """Returns an error without its path, which an edit elsewhere in the object may move."""
    return error.cause if isinstance(error, InvalidObject) else str(error)

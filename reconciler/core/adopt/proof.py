"""Works out one Cluster's adoption, and has the simulation show that it keeps every Machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from api import keys
from api.base import parse
from api.cluster import Cluster
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, annotations_of, dig, format_path, name_of, put
from reconciler.core.adopt import handover
from reconciler.core.adopt.authorship import authored_spec
from reconciler.core.adopt.fitting import Fitter, kind_mismatches, lenient
from reconciler.core.adopt.survey import ADOPTING, Survey
from reconciler.core.desired.blueprint import Blueprint, class_of
from reconciler.core.desired.compiler import gates_for
from reconciler.core.desired.variables import TOPOLOGY, with_defaults
from reconciler.core.gates import Gates
from reconciler.core.plan.changes import ABSENT, value_differences
from reconciler.core.plan.impact.rules import MACHINE_SET_FIELDS
from reconciler.core.questions import Asking
from reconciler.core.reader import ObjectSet
from reconciler.core.roles import INFRASTRUCTURE_CLUSTER
from reconciler.core.simulate.inventory import Inventory
from reconciler.core.simulate.simulation import Simulation, Subject, simulate
from reconciler.core.validation.clusters import check_cluster, check_variables


@dataclass(frozen=True)
class Adoption:
    """A Cluster may be adopted if there are no `refusals`. One that is in the class already has no steps."""

    survey: Survey
    topology: Object | None = None
    steps: Sequence[handover.Step] = ()
    simulation: Simulation | None = None
    refusals: Sequence[UserError] = ()
    kept: Sequence[str] = ()  # The fields of the infrastructure cluster that the class does not set.
    class_objects: Sequence[Object] = ()  # The stored class and templates that the proof rests on.


def adopt(
    survey: Survey, blueprints: Sequence[Blueprint], base: ObjectSet, gates: Gates, given: Object
) -> Asking[Adoption]:
    """Fits the Cluster to the first blueprint. It must keep its Machines under each, as a rollout leads to the last."""
    blueprint, cluster = blueprints[0], survey.cluster
    if (current := class_of(cluster)) == blueprint.cls.ref:
        return Adoption(survey, cluster["spec"]["topology"])
    if current:
        return Adoption(survey, refusals=[InvalidObject(survey.ref, TOPOLOGY, f"is set already, to {current}")])
    if refusals := survey.obstacles or list(kind_mismatches(survey, blueprint)):
        return Adoption(survey, refusals=refusals)
    steps, gates = handover.steps_for(survey), gates_for(blueprint.cls, gates)
    reader = handover.prepared(survey, steps, base)
    try:
        topology = yield from Fitter(survey, blueprint, reader, gates, given).topology()
    except UserError as error:
        return Adoption(survey, refusals=[error])
    adopted = put(cluster, TOPOLOGY, topology)
    found: list[UserError] = [*_unfinished_rollouts(survey, reader), *_invalid(adopted, blueprint, gates)]
    for each in blueprints:
        result = yield from simulate(Subject(adopted, lenient(each)), reader, gates)
        if cause := _why_refused(result):
            later = "" if each is blueprint else "once the pending rollout of its class reaches it, "
            found.append(result.error or InvalidObject(survey.ref, (), later + cause))
            break
    distinct = list({str(each): each for each in found}.values())
    stored = [each for each in (blueprints[-1].object, *blueprints[-1].templates.values()) if "uid" in each["metadata"]]
    return Adoption(survey, topology, steps, result, distinct, list(_kept(survey, result)), stored)


def _why_refused(result: Simulation) -> str:
    """Says why the result rules out adoption, or returns "". Possible and held replacements count too."""
    if result.error:
        return str(result.error)
    operations = [*result.caused, *result.pending]
    if result.machines or result.held_machines or any(each.impact for each in operations):
        return "it differs from the class in fields that replace machines, or may; the plan lists them"
    return ""


def _invalid(cluster: Object, blueprint: Blueprint, gates: Gates) -> Iterator[InvalidObject]:
    """Finds what admission would refuse."""
    ref, definitions = Ref.of(cluster), blueprint.definitions
    for finding in check_cluster(parse(Cluster, cluster), blueprint.cls, gates):
        yield InvalidObject(ref, finding.path, finding.message)
    for finding in check_variables(with_defaults(cluster, definitions), definitions):
        advice = ", and its objects do not show the value" if finding.path == (*TOPOLOGY, "variables") else ""
        yield InvalidObject(ref, finding.path, finding.message + advice)


def _unfinished_rollouts(survey: Survey, reader: ObjectSet) -> Iterator[InvalidObject]:
    """Finds rollouts under way. An earlier MachineSet would take its templates with it, whoever else uses them."""
    inventory = Inventory(reader, survey.ref)
    for role in survey.members:
        member = reader.objects[Ref.of(survey.objects[role])]
        is_interrupted = annotations_of(survey.objects[role]).get(keys.PAUSED) == ADOPTING
        for machine_set in inventory.machine_sets(role, member):
            if any(dig(machine_set, *path) != dig(member, *path) for path in MACHINE_SET_FIELDS):
                cause = f"is of an earlier revision of {member['kind']} {name_of(member)}"
                yield InvalidObject(Ref.of(machine_set), (), f"{cause}; wait for the rollout, or delete it if empty")
        if not is_interrupted and any(group.outdated for group in inventory.groups(role, member)):
            yield InvalidObject(Ref.of(member), (), "has Machines that are out of date; wait for its rollout to finish")


def _kept(survey: Survey, result: Simulation) -> Iterator[str]:
    if result.replay.plans:
        desired = result.replay.plans[0].desired[INFRASTRUCTURE_CLUSTER].object.get("spec") or {}
        changes = value_differences(authored_spec(survey.objects[INFRASTRUCTURE_CLUSTER]), desired, ("spec",))
        yield from (format_path(each.path) for each in changes if each.after is ABSENT)

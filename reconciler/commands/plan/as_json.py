"""A plan for programs. Nothing is grouped or cut short."""

import json

from api.objects import Json, Object, Ref, format_path, present
from reconciler.commands.masking import MASKED
from reconciler.commands.plan.report import ClusterReport, Effect, Field, Report
from reconciler.core.plan.changes import ABSENT
from reconciler.core.rollout.overview import Schedule
from reconciler.core.simulate.machines import Machines


def as_json(report: Report) -> str:
    clusters = report.clusters
    document: Object = {
        "summary": _summary(report),
        "inputs": [{**_ref(edit.ref), "edit": edit.verb} for edit in report.edits],
        "errors": report.errors,
        "clusters": [_cluster(cluster) for cluster in clusters],
        "rollouts": [_schedule(schedule) for schedule in report.schedules],
        "strays": [_ref(ref) for ref in report.all_strays()],
        "unconfirmed": report.unconfirmed,
        "notes": report.notes,
    }
    if report.is_sampled:
        document["sampled"] = True
    if report.group_by:
        document["groups"] = [_group(report.group_by, *each) for each in report.by_label().items()]
    return json.dumps(document, indent=2) + "\n"


def _summary(report: Report) -> Object:
    return {
        "clusters": len(report.clusters),
        "changing": len(report.changing),
        "failing": sum(bool(cluster.fails) for cluster in report.clusters),
        "notEvaluated": sum(bool(cluster.not_evaluated) for cluster in report.clusters),
        "machines": _machines(report.machines),
        "heldMachines": _machines(report.held_machines),
    }


def _group(label: str, value: str | None, part: Report) -> Object:
    members = [_ref(cluster.ref) for cluster in part.clusters]
    return {"label": label, "value": value, "summary": _summary(part), "clusters": members}


def _ref(ref: Ref) -> Object:
    return {"kind": ref.kind, "namespace": ref.namespace, "name": ref.name}


def _schedule(schedule: Schedule) -> Object:
    turns = [
        {**_ref(ref), "wave": turn.wave, "waitsFor": turn.waits_for, **present(earliestStart=turn.start)}
        for ref, turn in schedule.turns.items()
    ]
    waves = [{"name": name, "clusters": [_ref(ref) for ref in refs]} for name, refs in schedule.waves.items()]
    pace = {"maxConcurrent": schedule.budget, "soak": schedule.soak}
    return {"policy": _ref(schedule.policy), **pace, **present(held=schedule.hold), "waves": waves, "turns": turns}


def _machines(machines: Machines) -> Object:
    return {
        "replaced": machines.replaced,
        "mayBeReplaced": machines.may_be_replaced,
        "replacedLater": machines.replaced_later,
        "deleted": machines.deleted,
        "created": machines.created,
    }


def _cluster(cluster: ClusterReport) -> Object:
    return {
        "namespace": cluster.ref.namespace,
        "name": cluster.ref.name,
        **present(controller=cluster.controller),
        **present(fails=cluster.fails, failsAlready=cluster.fails_already, notEvaluated=cluster.not_evaluated),
        "machines": _machines(cluster.machines),
        "heldMachines": _machines(cluster.held_machines),
        "changes": [_effect(effect) for effect in cluster.effects],
        "pending": [_effect(effect) for effect in cluster.pending],
        **present(refused=[_effect(effect) for effect in cluster.refused]),
        "writes": [write._asdict() for write in cluster.writes],
    }


def _effect(effect: Effect) -> Object:
    return {
        "role": str(effect.role),
        "kind": effect.kind,
        "action": effect.action.value,
        **present(held=effect.held, waits=effect.waits, cause=effect.cause, places=list(effect.places)),
        "fields": [_field(field) for field in effect.fields],
    }


def _field(field: Field) -> Object:
    sides: dict[str, Json] = {"before": field.before, "after": field.after}
    return {
        "path": format_path(field.path),
        **{name: value for name, value in sides.items() if value is not ABSENT and value is not MASKED},
        **present(masked=[name for name, value in sides.items() if value is MASKED]),
        "cause": field.cause,
    }

"""A plan for people."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from api.objects import Ref
from api.text import first_few
from reconciler.commands.masking import MASKED
from reconciler.commands.plan.diffs import field_lines
from reconciler.commands.plan.groups import Entry, Group, by_fault, by_message, group
from reconciler.commands.plan.report import Action, ClusterReport, Report
from reconciler.commands.screen import counted, text
from reconciler.core.roles import CLUSTER
from reconciler.core.rollout.overview import Schedule
from reconciler.core.simulate.machines import Machines

NAMES_SHOWN = 8
_PLACES_SHOWN = 3
_LINES_SHOWN = 20
_MARKS = {
    Action.DELETES: ("-", "bold red"),
    Action.SCALES_DOWN: ("-", "bold red"),
    Action.REPLACES: ("!", "bold red"),
    Action.MAY_REPLACE: ("!", "bold yellow"),
    Action.REPLACES_LATER: ("!", "yellow"),
    Action.CREATES: ("+", "green"),
    Action.SCALES_UP: ("+", "green"),
    Action.IN_PLACE: ("~", "cyan"),
}


class Section(NamedTuple):
    title: str  # Only our own text. All that comes from users is in the lines.
    lines: Sequence[Text]
    style: str = "bold"
    clusters: Sequence[Ref] = ()  # Those that it is about, of which the lines may name only some.
    is_group: bool = False  # There may be any number of these.
    is_urgent: bool = False  # It is never folded.


def as_text(report: Report) -> Iterator[Text]:
    yield text((headline(report), "bold"))
    for section in sections(report):
        yield from (Text(), text((section.title, section.style)), *section.lines)


def headline(report: Report) -> str:
    total, changing = len(report.clusters), len(report.changing)
    failing = sum(bool(cluster.fails) for cluster in report.clusters)
    unknown = sum(bool(cluster.not_evaluated) for cluster in report.clusters)
    sentences = ["The files have no Cluster, so this plan is for a sample."] if report.is_sampled else []
    if changing:
        verb = "changes" if changing == 1 else "change"
        sentences.append(f"{changing:,} of {counted(total, 'Cluster')} {verb}: {_machines(report.machines)}.")
    elif not report.has_errors:
        checked = sum(not cluster.fails_already for cluster in report.clusters)
        sentences.append(f"No Cluster changes ({checked:,} checked).")
    if any(effect.held for cluster in report.clusters for effect in cluster.effects):
        sentences.append(f"Once what is held goes ahead: {_machines(report.held_machines)}.")
    sentences += [f"{counted(failing, 'Cluster')} would fail."] if failing else []
    sentences += (
        [f"{counted(unknown, 'Cluster')} could not be evaluated, so this plan is incomplete."] if unknown else []
    )
    sentences += [f"{counted(len(report.errors), 'object')} in the files cannot be used."] if report.errors else []
    return " ".join(sentences)


def _machines(machines: Machines) -> str:
    counts = {
        "replaced": machines.replaced,
        "may be replaced": machines.may_be_replaced,
        "replaced later": machines.replaced_later,
        "deleted": machines.deleted,
        "created": machines.created,
    }
    parts: list[str] = []
    for fate, count in counts.items():
        if count:
            parts.append(f"{count:,} {fate}" if parts else f"{counted(count, 'machine')} {fate}")
    if not (machines.replaced or machines.may_be_replaced or machines.replaced_later):
        parts.append("none replaced" if parts else "no machine replaced")
    return ", ".join(parts)


def sections(report: Report) -> Iterator[Section]:
    clusters, label = report.clusters, report.group_by
    found = [
        Section("Totals", list(_totals(report)), is_urgent=True),
        Section("Errors in the files", _listed(report.errors), "bold red"),
        _failures("Would fail", [each for each in clusters if each.fails], label),
        *(
            _group(each, label, f"The change that would be refused, in {counted(len(each.clusters), 'Cluster')}")
            for each in group(clusters, lambda cluster: cluster.refused)
        ),
        _failures("Not evaluated", [each for each in clusters if each.not_evaluated], label),
        *(_group(each, label, _group_title(each)) for each in group(clusters, lambda cluster: cluster.effects)),
        Section("Rollout", [line for schedule in report.schedules for line in _schedule(schedule)]),
        *(
            _group(each, label, f"Pending with or without this change, in {counted(len(each.clusters), 'Cluster')}")
            for each in group(clusters, lambda cluster: cluster.pending)
        ),
        _failures(
            "Failing with or without this change", [each for each in clusters if each.fails_already], label, "bold"
        ),
        Section(
            "Removed from the files", _listed([str(edit.ref) for edit in report.edits if _is_removed_input(*edit)])
        ),
        Section("Strays, which nothing uses", _listed([str(ref) for ref in report.all_strays()])),
        Section("Not confirmed by the API server", _listed(report.unconfirmed), "bold yellow"),
        Section("Notes", _listed([*report.notes, *_masking_note(report)])),
    ]
    return (section for section in found if section.lines)


def _is_removed_input(ref: Ref, verb: str) -> bool:
    return verb == "removed" and ref.kind != "Cluster"


def _masking_note(report: Report) -> list[str]:
    effects = (
        effect for cluster in report.clusters for effect in (*cluster.effects, *cluster.pending, *cluster.refused)
    )
    masked = any(MASKED in (field.before, field.after) for effect in effects for field in effect.fields)
    note = "values that may be secret are masked; --unmask VARIABLE prints one variable's, and --show-values all"
    return [note] if masked else []


def _listed(items: Sequence[str]) -> list[Text]:
    rest = [f"and {len(items) - _LINES_SHOWN:,} more; -o json lists them all"] if items[_LINES_SHOWN:] else []
    return [text(f"  {item}") for item in (*items[:_LINES_SHOWN], *rest)]


def _schedule(schedule: Schedule) -> Iterator[Text]:
    pace = f"{counted(schedule.budget, 'Cluster')} at a time, each wave soaking for {schedule.soak}"
    yield text(f"  {schedule.policy}: {pace}" if schedule.waves else f"  {schedule.policy}")
    for number, (name, refs) in enumerate(schedule.waves.items(), 1):
        yield _names(refs, f"    {number}. wave {name}, {counted(len(refs), 'Cluster')}: ")
        sharing = by_message([(ref, str(schedule.turns[ref])) for ref in refs])
        for turn, own in sharing:
            yield _names(own, f"       {turn}: ") if sharing[1:] else text((f"       {turn}", "dim"))
    if schedule.hold:
        yield text((f"    nothing starts at present: {schedule.hold}", "magenta"))


def _names(refs: Sequence[Ref], lead: str = "  ") -> Text:
    return text(lead, (first_few([f"{ref.namespace}/{ref.name}" for ref in refs], NAMES_SHOWN), "blue"))


def _cluster_names(clusters: Sequence[ClusterReport], label: str | None) -> Iterator[Text]:
    """Names Clusters. With a label, each of its values has a line, so that none hides among "52 more"."""
    if label is None:
        yield _names([cluster.ref for cluster in clusters])
    for value, part in Report(clusters, group_by=label).by_label().items():
        yield _names([each.ref for each in part.clusters], f"  {_labelled(label, value)} ({len(part.clusters):,}): ")


def _labelled(label: str | None, value: str | None) -> str:
    return f"no {label}" if value is None else f"{label}={value}"


def _totals(report: Report) -> Iterator[Text]:
    parts = {_labelled(report.group_by, value): part for value, part in report.by_label().items()}
    for name, part in parts.items():
        yield text((f"  {name.ljust(max(map(len, parts)))}  ", "bold"), headline(part))


def _places(places: Sequence[str], indent: str) -> list[Text]:
    return [text((f"{indent}at {first_few(places, _PLACES_SHOWN)}", "dim"))] if places else []


def _failures(title: str, clusters: Sequence[ClusterReport], label: str | None, style: str = "bold red") -> Section:
    lines: list[Text] = []
    for message, alike in by_fault(clusters):
        places = [*dict.fromkeys(each.fault_place for each in alike if each.fault_place)] if alike[1:] else []
        lines += [*_cluster_names(alike, label), text(f"    {message}"), *_places(places, "    ")]
    return Section(title, lines, style, [cluster.ref for cluster in clusters])


def _group_title(each: Group) -> str:
    fate = "all held" if all(entry.effect.held for entry in each.entries) else _machines(each.machines)
    return f"{counted(len(each.clusters), 'Cluster')}, {fate}"


def _group(each: Group, label: str | None, title: str) -> Section:
    lines = [line for entry in each.entries for line in _entry(entry)]
    refs = [cluster.ref for cluster in each.clusters]
    return Section(title, [*_cluster_names(each.clusters, label), *lines], clusters=refs, is_group=True)


def _entry(entry: Entry) -> Iterator[Text]:
    effect, (mark, style) = entry.effect, _MARKS[entry.effect.action]
    workers = f"{{{first_few(entry.workers, 3)}}}" if entry.workers[1:] else "".join(entry.workers)
    role = effect.role._replace(name=workers)
    kind = "" if effect.kind == role.kind else f" ({effect.kind})"
    later = f"; {effect.waits}" if effect.waits else ""
    if effect.held:
        yield text(("# held: ", "bold magenta"), (str(role), "bold"), kind, f", then {effect.action}")
        yield text(f"    held because {effect.held}")
    else:
        action = "edited" if (effect.role, effect.action) == (CLUSTER, Action.IN_PLACE) else effect.action
        yield text((f"{mark} {action}: ", style), (str(role), "bold"), kind, (later, "dim"))
    for cause, fields in itertools.groupby(effect.fields, key=lambda field: field.cause):
        yield from field_lines(fields)
        yield text((f"      cause: {cause}", "dim"))
    if effect.cause:
        yield text((f"    cause: {effect.cause}", "dim"))
    yield from _places(effect.places, "      ")

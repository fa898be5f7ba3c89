"""A plan for people: as text, and as Markdown for a pull request."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from api.objects import Ref, format_path
from reconciler.commands.masking import MASKED
from reconciler.commands.plan.groups import Entry, Group, by_message, group
from reconciler.commands.plan.report import Action, Field, Report
from reconciler.commands.screen import counted, show_value, some, text
from reconciler.core.plan.changes import ABSENT
from reconciler.core.roles import CLUSTER
from reconciler.core.rollout.overview import Schedule
from reconciler.core.simulate.machines import Machines

_NAMES_SHOWN = 8
_LINES_SHOWN = 20
_LONG_VALUES = 80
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


def as_text(report: Report) -> Iterator[Text]:
    yield text((headline(report), "bold"))
    for section in _sections(report):
        yield from (Text(), text((section.title, section.style)), *section.lines)


def as_markdown(report: Report) -> str:
    """Formats the plan as Markdown. Users' text appears only within a fence that it cannot close."""
    parts = [f"**{headline(report)}**"]
    for section in _sections(report):
        body = "\n".join(line.plain.rstrip() for line in section.lines)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
        parts += [f"#### {section.title}", f"{fence}diff\n{body}\n{fence}"]
    return "\n\n".join(parts) + "\n"


def headline(report: Report) -> str:
    total, changing = len(report.clusters), len(report.changing)
    failing = sum(bool(cluster.fails) for cluster in report.clusters)
    unknown = sum(bool(cluster.not_evaluated) for cluster in report.clusters)
    sentences = []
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


def _sections(report: Report) -> Iterator[Section]:
    clusters = report.clusters
    sections = [
        Section("Errors in the files", _listed(report.errors), "bold red"),
        Section("Would fail", _failures([(each.ref, each.fails) for each in clusters]), "bold red"),
        *(
            _group(each, f"The change that would be refused, in {counted(len(each.clusters), 'Cluster')}")
            for each in group(clusters, lambda cluster: cluster.refused)
        ),
        Section("Not evaluated", _failures([(each.ref, each.not_evaluated) for each in clusters]), "bold red"),
        *(_group(each, _group_title(each)) for each in group(clusters, lambda cluster: cluster.effects)),
        Section("Rollout", [line for schedule in report.schedules for line in _schedule(schedule)]),
        *(
            _group(each, f"Pending with or without this change, in {counted(len(each.clusters), 'Cluster')}")
            for each in group(clusters, lambda cluster: cluster.pending)
        ),
        Section(
            "Failing with or without this change", _failures([(each.ref, each.fails_already) for each in clusters])
        ),
        Section(
            "Removed from the files", _listed([str(edit.ref) for edit in report.edits if _is_removed_input(*edit)])
        ),
        Section("Strays, which nothing uses", _listed([str(ref) for ref in report.all_strays()])),
        Section("Not confirmed by the API server", _listed(report.unconfirmed), "bold yellow"),
        Section("Notes", _listed([*report.notes, *_masking_note(report)])),
    ]
    return (section for section in sections if section.lines)


def _is_removed_input(ref: Ref, verb: str) -> bool:
    return verb == "removed" and ref.kind != "Cluster"


def _masking_note(report: Report) -> list[str]:
    effects = (
        effect for cluster in report.clusters for effect in (*cluster.effects, *cluster.pending, *cluster.refused)
    )
    masked = any(MASKED in (field.before, field.after) for effect in effects for field in effect.fields)
    return ["values that may be secret are masked; --show-values prints them"] if masked else []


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
    return text(lead, (some([f"{ref.namespace}/{ref.name}" for ref in refs], _NAMES_SHOWN), "blue"))


def _failures(messages: list[tuple[Ref, str]]) -> list[Text]:
    return [line for message, refs in by_message(messages) for line in (_names(refs), text(f"    {message}"))]


def _group_title(each: Group) -> str:
    fate = "all held" if all(entry.effect.held for entry in each.entries) else _machines(each.machines)
    return f"{counted(len(each.clusters), 'Cluster')}, {fate}"


def _group(each: Group, title: str) -> Section:
    lines = [line for entry in each.entries for line in _entry(entry)]
    return Section(title, [_names([cluster.ref for cluster in each.clusters]), *lines])


def _entry(entry: Entry) -> Iterator[Text]:
    effect, (mark, style) = entry.effect, _MARKS[entry.effect.action]
    workers = f"{{{some(entry.workers, 3)}}}" if entry.workers[1:] else "".join(entry.workers)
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
        yield from (line for field in fields for line in _field(field))
        yield text((f"      cause: {cause}", "dim"))
    if effect.cause:
        yield text((f"    cause: {effect.cause}", "dim"))


def _field(field: Field) -> Iterator[Text]:
    name, sides = f"    {format_path(field.path)}", (field.before, field.after)
    before, after = map(show_value, sides)
    if field.before is ABSENT and field.after is ABSENT:
        yield text(name)
    elif all(isinstance(side, str) for side in sides) and any("\n" in side for side in sides):
        yield text(name, ":")
        for line in list(difflib.unified_diff(field.before.split("\n"), field.after.split("\n"), n=1, lineterm=""))[3:]:
            yield text((f"        {line}", {"-": "red", "+": "green"}.get(line[0], "dim")))
    elif len(before) + len(after) > _LONG_VALUES and ABSENT not in sides:
        yield from (text(name, ":"), text((f"        {before}", "red")), text("      → ", (after, "green")))
    else:
        yield text(name, ": ", (before, "red"), " → ", (after, "green"))

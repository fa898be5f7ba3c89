"""`topologist history`."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from cyclopts import Parameter
from pydantic_core import to_json

from api.errors import UserError
from api.objects import Object, dig
from api.text import first_few
from reconciler.commands import screen
from reconciler.commands.flags import DEFAULT_TARGET, Duration, Target, qualified
from reconciler.commands.terminal import printable
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sources.history import list_histories, read_history

_COUNTS = {
    "replaced": "replaced",
    "mayBeReplaced": "possibly replaced",
    "replacedLater": "to be replaced later",
    "deleted": "deleted",
}
_ACTIONS = {"Replace": "rolled", "ScaleDown": "scaled down", "Delete": "removed"}
_CAUSES = {"Topology": "field", "Class": "class field", "Edit": "a hand edit, now put back, of"}
_PARTS_SHOWN = 8


class _Change(NamedTuple):
    started: float
    namespace: str
    cluster: str
    entry: Object  # As stored: the CRD has checked it, and a fleet has too many to parse again.


async def history(
    cluster: Annotated[str | None, Parameter(name="CLUSTER")] = None,
    /,
    *,
    since: Duration | None = None,
    namespace: Annotated[str | None, Parameter(name=("--namespace", "-n"))] = None,
    all_namespaces: Annotated[bool, Parameter(name=("--all-namespaces", "-A"))] = False,
    output: Annotated[Literal["text", "json"], Parameter(name=("--output", "-o"))] = "text",
    target: Target = DEFAULT_TARGET,
) -> None:
    """List the changes that replaced or deleted machines, or changed a version, with their causes and authors.

    Parameters
    ----------
    cluster
        NAME or NAMESPACE/NAME. Default: every Cluster.
    since
        Only changes that were under way within this time before now, such as 48h.
    namespace
        The namespace to look in. Default: that of the kubeconfig's context for one CLUSTER, and otherwise all.
    all_namespaces
        Cover every namespace, as is the default without CLUSTER.
    output
        The output format.
    """
    if since is not None and since <= 0:
        raise UserError("--since: must be above zero, such as 48h")
    if cluster is not None and not re.fullmatch("([^/]+/)?[^/]+", cluster):
        raise UserError(f"CLUSTER must be NAME or NAMESPACE/NAME, not {cluster!r}")
    namespace, name = qualified(cluster, namespace) if cluster else (None if all_namespaces else namespace, "")
    async with Client(await config.load(target.kubeconfig, target.context)) as client:
        if name:
            namespace = namespace or client.connection.namespace
            stored = list(filter(None, [await read_history(client, namespace, name)]))
        else:
            stored = await list_histories(client, namespace)
    start = time.time() - since if since else 0
    changes = sorted((change for each in stored for change in _changes(each, start)), key=lambda change: change[:3])
    cut = [f"{each['metadata']['namespace']}/{each['metadata']['name']}" for each in stored if _is_cut(each, start)]
    if output == "json":
        listed = [{"namespace": each.namespace, "cluster": each.cluster, **each.entry} for each in changes]
        screen.write(to_json({"changes": listed, "truncated": cut}, indent=2).decode() + "\n")
        return
    subject = f"Cluster {namespace}/{name}" if name else f"namespace {namespace}" if namespace else "the fleet"
    summary = f"{screen.counted(len(changes), 'change') if changes else 'No change'} recorded for {subject}"
    summary += " in that time." if since else "."
    summary += f" Older ones are no longer kept for {first_few(cut, 3)}." if cut else ""
    # Plain text: styling a fleet's changes would take longer than reading them.
    screen.write("\n\n".join([*map(_paragraph, changes), printable(summary)]) + "\n")


def _changes(stored: Object, start: float) -> Iterator[_Change]:
    meta = stored["metadata"]
    for entry in dig(stored, "spec", "entries") or ():
        if "finishedAt" not in entry or _seconds(entry["finishedAt"]) >= start:
            yield _Change(_seconds(entry["startedAt"]), meta["namespace"], meta["name"], entry)


def _is_cut(stored: Object, start: float) -> bool:
    """Returns whether changes that were dropped may belong to the time asked for."""
    entries = dig(stored, "spec", "entries")
    return bool(dig(stored, "spec", "dropped")) and (not entries or _seconds(entries[0]["startedAt"]) >= start)


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text.upper()).timestamp()


def _paragraph(change: _Change) -> str:
    entry, totals = change.entry, dict.fromkeys(_COUNTS, 0)
    for part in entry["parts"]:
        for key in part.keys() & totals:
            totals[key] += part[key]
    end = f"finished {entry['finishedAt']}" if "finishedAt" in entry else "not finished"
    heading = f"{entry['startedAt']}  {change.namespace}/{change.cluster}  {_machines(totals)}; {end}"
    lines = [heading, *_parts(entry["parts"]), *(line for each in entry.get("causes", ()) for line in _cause(each))]
    lines += [] if entry.get("causes") else ["  cause: unknown"]
    number = f"{entry['revisionNumber']}, " if "revisionNumber" in entry else ""
    previous = f" (was {entry['previousRevision']})" if "previousRevision" in entry else ""
    lines.append(f"  class revision: {number}{entry['revision']}{previous}")
    return "\n".join(map(printable, lines))


def _machines(counts: Object) -> str:
    said = [f"{screen.counted(counts[key], 'machine')} {words}" for key, words in _COUNTS.items() if counts.get(key)]
    return ", ".join(said) or "no machines"


def _parts(parts: Sequence[Object]) -> Iterator[str]:
    for part in parts[:_PARTS_SHOWN]:
        versions = f"{part.get('fromVersion', 'no version')} → {part.get('toVersion', 'no version')}"
        yield f"  {part['role']}: {_ACTIONS.get(part['action'], versions)}, {_machines(part)}"
    if more := len(parts[_PARTS_SHOWN:]):
        yield f"  and {more:,} more, which -o json lists"


def _cause(cause: Object) -> Iterator[str]:
    what = f"{_CAUSES.get(cause['type'], cause['type'].lower())} {cause['name']}"
    generation = f", generation {cause['generation']}" if "generation" in cause else ""
    yield f"  {'likely cause' if cause.get('inferred') else 'cause'}: {what} ({cause['object']}{generation})"
    if cause["type"] != "Extension":
        managers = (" at ".join(filter(None, (each["name"], each.get("time")))) for each in cause.get("managers", ()))
        yield f"    by: {', '.join(managers) or 'unknown'}"
    if "changeCause" in cause:
        yield f"    change-cause: {cause['changeCause']}"

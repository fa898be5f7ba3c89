"""Clusters with the same change, gathered so that it is shown once."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from api.objects import Json, Ref
from reconciler.commands.plan.report import Action, ClusterReport, Effect
from reconciler.core.simulate.machines import Machines

_ANY_CLUSTER, _ANY_WORKER = "<cluster>", "<worker>"
_OWN_INDEX = re.compile(r"(topology\.variables|overrides|topology\.workers\.\w+)\[\d+\]")
_SEVERITY = {action: rank for rank, action in enumerate(Action)}


@dataclass(frozen=True)
class Entry:
    """An effect, and the names of all the workers that it happens to."""

    effect: Effect
    workers: tuple[str, ...]


@dataclass(frozen=True)
class Group:
    clusters: Sequence[ClusterReport]
    entries: Sequence[Entry]

    @property
    def machines(self) -> Machines:
        return sum((cluster.machines for cluster in self.clusters), Machines())


def group(clusters: Iterable[ClusterReport], effects_of: Callable[[ClusterReport], Sequence[Effect]]) -> list[Group]:
    """Groups Clusters by change, most severe first. Cluster names, and worker names and counts, may differ."""
    found: dict[frozenset[str], tuple[list[ClusterReport], dict[str, list[tuple[Effect, Effect]]]]] = {}
    for cluster in clusters:
        general = [(effect, _generalised(effect, cluster.ref)) for effect in effects_of(cluster)]
        if keys := [repr(effect) for _, effect in general]:
            members, by_key = found.setdefault(frozenset(keys), ([], {}))
            members.append(cluster)
            for key, pair in zip(keys, general, strict=True):
                by_key.setdefault(key, []).append(pair)
    groups = [Group(members, _entries(by_key.values())) for members, by_key in found.values()]
    return sorted(groups, key=lambda each: (_rank(each.entries[0]), -len(each.clusters)))


def by_message(messages: Iterable[tuple[Ref, str]]) -> list[tuple[str, list[Ref]]]:
    found: dict[str, list[Ref]] = {}
    for ref, message in messages:
        found.setdefault(message, []).append(ref)
    return list(found.items())


def by_fault(clusters: Iterable[ClusterReport]) -> list[tuple[str, list[ClusterReport]]]:
    """Groups Clusters whose failures differ only in their own names and in where their files have the fault."""
    messages = []
    for cluster in clusters:
        message = cluster.fault.removeprefix(f"{cluster.fault_place}: ")
        message = re.sub(_word(f"{cluster.ref.namespace}/{cluster.ref.name}"), _ANY_CLUSTER, message)
        messages.append((cluster, message, _OWN_INDEX.sub(r"\1[*]", message)))
    counts = Counter(key for *_, key in messages)
    found: dict[str, list[tuple[str, ClusterReport]]] = {}
    for cluster, message, key in messages:
        if counts[key] == 1:  # Only then, since a bare name may also be an ordinary word of the message.
            key = re.sub(_word(cluster.ref.name), _ANY_CLUSTER, key)
        found.setdefault(key, []).append((message, cluster))
    return [(_shared(key, own), [cluster for _, cluster in own]) for key, own in found.items()]


def _shared(key: str, own: Sequence[tuple[str, ClusterReport]]) -> str:
    """Returns the most exact message that is true of all."""
    (first, cluster), *others = own
    return cluster.fault if not others else first if all(message == first for message, _ in others) else key


def _entries(alike: Iterable[list[tuple[Effect, Effect]]]) -> list[Entry]:
    entries = []
    for pairs in alike:
        first, general = pairs[0]
        effect = first if all(each.fields == first.fields for each, _ in pairs) else general
        effect = replace(effect, places=tuple(dict.fromkeys(place for each, _ in pairs for place in each.places)))
        entries.append(Entry(effect, tuple(sorted({each.role.name for each, _ in pairs} - {""}))))
    return sorted(entries, key=_rank)


def _rank(entry: Entry) -> tuple[bool, int]:
    return bool(entry.effect.held), _SEVERITY[entry.effect.action]


def _word(text: str) -> str:
    return rf"(?<![\w.]){re.escape(text)}(?!\w)"


def _generalised(effect: Effect, cluster: Ref) -> Effect:
    def general(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: general(each) for key, each in value.items()}
        if isinstance(value, list):
            return [general(each) for each in value]
        for name, stand_in in (cluster.name, _ANY_CLUSTER), (effect.role.name, _ANY_WORKER):
            if name and isinstance(value, str) and name in value:
                value = re.sub(_word(name), stand_in, value)
        return value

    fields = tuple(replace(each, before=general(each.before), after=general(each.after)) for each in effect.fields)
    return replace(effect, role=effect.role._replace(name=""), fields=fields)

"""Turns the fields that differ between Clusters into a class's variables and patches."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from api.objects import Json, Object, Ref, format_path, present, same
from reconciler.compat import goyaml
from reconciler.compat.jsonpatch import format_pointer
from reconciler.core.adopt.factoring import Field, commonest, schema_for
from reconciler.core.plan.changes import ABSENT

_CLUSTER_NAME = "{{ .builtin.cluster.name }}"
_TEMPLATE_ROOM = 10_000
_NAME_ROOM = 60
# How the steps of a path read in a variable's name.
_WORDS = {
    **dict.fromkeys(("spec", "template", "kubeadmConfigSpec", "clusterConfiguration", "nodeRegistration"), ""),
    "initConfiguration": "init",
    "joinConfiguration": "join",
}


@dataclass(frozen=True)
class Site:
    """A field in one of the class's templates."""

    field: Field
    clusters: Sequence[Ref]  # Whose each of the field's values is.
    selector: Object
    owner: str  # What the template is for, as a word for names. Empty for the infrastructure cluster.

    @property
    def words(self) -> list[str]:
        *parents, last = filter(None, (*self.field.path, self.field.argument))
        steps = (re.sub("[eE]xtraArgs$", "", _WORDS.get(step, step)) for step in parents)
        return [*filter(None, steps), last]

    @property
    def by_cluster(self) -> dict[Ref, Json] | None:
        """Returns each Cluster's value, or None if workers of one Cluster differ."""
        found = dict(zip(self.clusters, self.field.values, strict=True))
        return found if all(map(same, map(found.get, self.clusters), self.field.values)) else None

    @property
    def place(self) -> tuple[Object, tuple[str, ...]]:
        return self.selector, self.field.path


@dataclass
class _Group:
    """The sites that one patch sets to the same value."""

    sites: list[Site]
    source: Json = None  # Unless it takes a variable: a constant in a list of one, or a template's text.


def variables_and_patches(sites: Sequence[Site], clusters: int) -> tuple[list[Object], list[Object]]:
    variables, patches, taken = [], [], {"builtin"}
    for group in _grouped(sites):
        name = _name(group.sites, taken)
        taken.add(name)
        values = [value for site in group.sites for value in site.field.values]
        given = [value for value in values if value is not ABSENT]
        condition = None
        if group.source is None:
            everyone = len({cluster for site in group.sites for cluster in site.clusters}) == clusters
            variables.append(_variable(name, group.sites, given, len(given) == len(values), everyone))
            condition = _is_set(name, given) if len(given) < len(values) else None
        definitions = [
            {"selector": site.selector, "jsonPatches": [_operation(site.field, name, group.source)]}
            for site in group.sites
        ]
        patches.append(present(name=name, enabledIf=condition, definitions=_joined(definitions)))
    return variables, patches


def _grouped(sites: Sequence[Site]) -> list[_Group]:
    """Gives one variable to fields of the same name that vary together, such as an image in two templates."""
    groups: list[_Group] = []
    for site in sites:
        # Arguments must be appended in their order.
        latest = max((i for i, each in enumerate(groups) if any(s.place == site.place for s in each.sites)), default=-1)
        source = _source(site)
        fits = (
            each
            for each in groups[latest + 1 :]
            if same(each.source, source) and all(_agree(site, s) for s in each.sites)
        )
        if group := next(fits, None):
            group.sites.append(site)
        else:
            groups.append(_Group([site], source))
    return groups


def _agree(one: Site, other: Site) -> bool:
    if one.words[-1:] != other.words[-1:]:
        return False
    if one.owner == other.owner:  # Then their values are of the same members, in the same order.
        return same(list(one.field.values), list(other.field.values))
    return one.by_cluster is not None and same(one.by_cluster, other.by_cluster)


def _source(site: Site) -> Json:
    """Finds a value that needs no variable: it is the same for all, or differs only by the Cluster's name."""
    values = site.field.values
    if any(each is ABSENT for each in values):
        return None
    if all(same(each, values[0]) for each in values):
        return [values[0]]
    texts = {_with_name_left_out(value, cluster.name) for value, cluster in zip(values, site.clusters, strict=True)}
    text = texts.pop()
    return text if not texts and len(text) < _TEMPLATE_ROOM and "{" + _CLUSTER_NAME not in text else None


def _with_name_left_out(value: Json, name: str) -> str:
    text = json.dumps(value, indent=2, sort_keys=True)
    pieces = re.split(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", text)
    return _CLUSTER_NAME.join(piece.replace("{{", '{{ "{{" }}') for piece in pieces)


def _name(sites: Sequence[Site], taken: set[str]) -> str:
    """Names a variable after the end of its path, and after its template if it has only one kind of owner."""
    paths = [site.words for site in sites]
    length = next((n for n in range(min(map(len, paths)), 0, -1) if all(p[-n:] == paths[0][-n:] for p in paths)), 0)
    words = paths[0][-length:] if length else ["value"]
    owner = [sites[0].owner] if len({site.owner for site in sites}) == 1 else []
    names = [_camel([*owner, *words[-count:]]) for count in range(2, max(len(words), 2) + 1)]
    numbered = (f"{names[0]}{number}" for number in range(2, len(taken) + 3))
    return next(name for name in (*names, *numbered) if name not in taken)


def _camel(words: Sequence[str]) -> str:
    first, *rest = re.findall("[A-Za-z0-9]+", " ".join(words)) or ["value"]
    name = "".join([first, *(each[0].upper() + each[1:] for each in rest)])[:_NAME_ROOM]
    return name if name[0].isalpha() else f"the{name}"


def _variable(name: str, sites: Sequence[Site], given: Sequence[Json], always: bool, everyone: bool) -> Object:
    """Requires a variable that every Cluster has. One for a kind of worker that some lack gets a default."""
    field, kinds = sites[0].field, " and ".join(dict.fromkeys(site.selector["kind"] for site in sites))
    what = format_path(field.path[3:] if field.path[2] == "spec" else field.path[2:])
    what = f"{field.argument} in {what}" if field.argument else what
    schema = {"description": f"Sets {what}{' and fields like it' if sites[1:] else ''} of {kinds}."}
    schema |= schema_for(given) | ({"default": commonest(given)} if always and not everyone else {})
    return {"name": name, "required": always and everyone, "schema": {"openAPIV3Schema": schema}}


def _is_set(name: str, given: Sequence[Json]) -> str:
    """Returns the condition that a variable is set. A plain `if` takes false, zero or empty for unset."""
    if all(each and isinstance(each, str | list | dict) for each in given):
        return f"{{{{ if .{name} }}}}true{{{{ end }}}}"
    return f'{{{{ not (kindIs "invalid" .{name}) }}}}'


def _operation(field: Field, name: str, source: Json) -> Object:
    pointer = format_pointer(field.path)
    if not field.argument:
        return {"op": "add", "path": pointer, "valueFrom": {"template": source} if source else {"variable": name}}
    operation = {"op": "add", "path": pointer if field.is_first else f"{pointer}/-"}
    if isinstance(source, list):
        return operation | {"value": {"name": field.argument, "value": source[0]}}
    lines = [goyaml.dump_all([{"name": field.argument}]), f"value: {source or f'{{{{ toJson .{name} }}}}'}\n"]
    return operation | {"valueFrom": {"template": "- " + "  ".join(lines) if field.is_first else "".join(lines)}}


def _joined(definitions: Sequence[Object]) -> list[Object]:
    """Joins definitions that have the same selector."""
    joined: dict[str, Object] = {}
    for each in definitions:
        entry = joined.setdefault(repr(each["selector"]), {"selector": each["selector"], "jsonPatches": []})
        entry["jsonPatches"] += each["jsonPatches"]
    return list(joined.values())

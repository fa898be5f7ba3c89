"""The reference pages that `hack/generate` writes: the command line, and the fields of our own CRDs."""

import json
from collections.abc import Iterable, Iterator

from cyclopts.docs import generate_markdown_docs

from api.objects import Object
from reconciler.commands.app import app

_CLI = """\
# Command line

This page lists every command and flag. `topologist COMMAND --help` prints the same for one command, and
`topologist --version` prints the version. A `DURATION` is written as in Go, such as `90s` or `1h30m`. Every command
exits with 2 for an error.
"""
_API = """\
# API

This page lists every field of topologist's own kinds. `kubectl explain KIND.FIELD` prints the same from a cluster that
has the CRDs. In a path, `[]` stands for each item of a list. A required field is required only where its parent is set.
"""
_STANDARD_FIELDS = ("apiVersion", "kind", "metadata")


def cli_page() -> str:
    # A command in a group inherits this when it runs, but not in cyclopts' pages, which would list --no-* flags.
    for name in app:
        app[name].default_parameter = app.default_parameter
    commands = generate_markdown_docs(app, heading_level=2, generate_toc=False, no_root_title=True, skip_preamble=True)
    return f"{_CLI}\n{commands.strip()}\n"


def api_page(crds: Iterable[Object]) -> str:
    return "\n".join([_API, *(line for crd in crds for line in _kind(crd["spec"]))])


def _kind(spec: Object) -> Iterator[str]:
    for version in spec["versions"]:
        schema = version["schema"]["openAPIV3Schema"]
        scope = "namespaced" if spec["scope"] == "Namespaced" else "cluster-scoped"
        yield f"## {spec['names']['kind']}\n"
        yield f"{_description(schema)}\n"
        yield f"Its `apiVersion` is `{spec['group']}/{version['name']}`, and it is {scope}.\n"
        for name, part in schema["properties"].items():
            if name not in _STANDARD_FIELDS:
                yield f"### {spec['names']['kind']} {name}\n"
                yield f"{_description(part)}\n"
                yield "| Field | Type | Default | Description |\n|---|---|---|---|"
                yield from _rows(name, part)
                yield ""


def _rows(path: str, schema: Object) -> Iterator[str]:
    if "items" in schema:
        yield from _rows(f"{path}[]", schema["items"])
    for name, field in schema.get("properties", {}).items():
        unset = "Required" if name in schema.get("required", ()) else ""
        default = _literal(field["default"]) if "default" in field else unset
        cells = f"`{path}.{name}`", _type(field), default, _description(field).replace("|", r"\|")
        yield f"| {' | '.join(cells)} |"
        yield from _rows(f"{path}.{name}", field)


def _type(schema: Object) -> str:
    if "enum" in schema:
        return " or ".join(map(_literal, schema["enum"]))
    if schema.get("x-kubernetes-int-or-string"):
        return "integer or string"
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'])}"
    return "time" if schema.get("format") == "date-time" else str(schema["type"])


def _literal(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _description(schema: Object) -> str:
    return " ".join(schema["description"].split())

"""Classes and Clusters that are valid to the API server and costly to reconcile, one for each kind of work."""

from collections.abc import Callable, Mapping

from api.objects import Json, Object, put
from reconciler.sandbox import example

TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
NO_OVERLAP = "self.all(a, self.all(b, a == b || !cidr(a).containsCIDR(b)))"
_RULES = "x-kubernetes-validations"
_SETTING = "/spec/template/spec/settings"
_LOOP = "{{ range until 200 }}{{ range until 150 }}{{ $_ := add 1 1 }}{{ end }}{{ end }}"

# The class `example`, and a Cluster of it.
Tenant = tuple[Object, Object]


def cluster_of(workers: int, value: Json = None) -> Object:
    """Returns a Cluster whose workers each override the variable `costly`, if there is a value."""
    overrides = {} if value is None else {"variables": {"overrides": [{"name": "costly", "value": value}]}}
    entries = [{"name": f"w{number}", "class": "worker", **overrides} for number in range(workers)]
    return put(example.cluster(), ("spec", "topology", "workers"), {"machineDeployments": entries})


def with_variable(schema: Object, value: Json, workers: int = 1) -> Tenant:
    cls = example.class_objects()[-1]
    cls["spec"]["variables"].append({"name": "costly", "required": False, "schema": {"openAPIV3Schema": schema}})
    return cls, cluster_of(workers, value)


def with_rule(schema: Object, rule: str, value: Json, workers: int = 1) -> Tenant:
    return with_variable({**schema, _RULES: [{"rule": rule}]}, value, workers)


def with_patches(value: Object, workers: int = 1, copies: int = 1, **fields: str) -> Tenant:
    cls = example.class_objects()[-1]
    bootstrap = cls["spec"]["workers"]["machineDeployments"][0]["bootstrap"]["templateRef"]
    resources = {"machineDeploymentClass": {"names": ["*"]}}
    selector = {"apiVersion": bootstrap["apiVersion"], "kind": bootstrap["kind"], "matchResources": resources}
    definition = {"selector": selector, "jsonPatches": [{"op": "add", "path": _SETTING, **value}] * min(copies, 100)}
    patches = range(max(copies // 100, 1))
    cls["spec"]["patches"] += [{"name": f"costly-{n}", "definitions": [definition], **fields} for n in patches]
    return cls, cluster_of(workers)


def with_template(text: str, workers: int = 1, copies: int = 1) -> Tenant:
    return with_patches({"valueFrom": {"template": text}}, workers, copies)


def list_of(items: Object, **keywords: Json) -> Object:
    return {"type": "array", "items": items, **keywords}


def _naming() -> Tenant:
    cls = example.class_objects()[-1]
    cls["spec"]["workers"]["machineDeployments"][0]["naming"] = {"template": "{{range 99999}}{{end}}w{{ .random }}"}
    return cls, cluster_of(100)


def _fields(count: int, **keywords: Json) -> Object:
    return {"type": "object", "properties": {f"field{n}": {**TEXT, **keywords} for n in range(count)}}


_CIDRS = list_of({**TEXT, "maxLength": 43}, maxItems=100)
_PATTERN = "(a|b)*a(a|b){999}(a|b){999}c"

TENANTS: Mapping[str, Callable[[], Tenant]] = {
    "nested CEL": lambda: with_rule(_CIDRS, NO_OVERLAP, [f"10.{n}.0.0/16" for n in range(95)], workers=20),
    "template output": lambda: with_patches({"value": {}}, enabledIf='[{{ repeat 500000 "{a}," }}1]'),
    "YAML directives": lambda: with_template("{{ range 30000 }}%TAG !t{{ . }}! a\n{{ end }}--- {}"),
    "YAML aliases": lambda: with_template('[&a [{{ repeat 999 "1," }}1]{{ repeat 900 ",*a" }}]', workers=5),
    "template loops": lambda: with_template(_LOOP + "{}", workers=50),
    "template searches": lambda: with_template('{{ regexReplaceAll "a*b|a" (repeat 200000 "a") "" }}'),
    "long templates": lambda: with_template("{{ $_ := 1 }}" * 700 + "{}", copies=100),
    "many patches": lambda: with_patches({"value": {}}, workers=100, copies=7000),
    "naming templates": _naming,
    "pattern": lambda: with_variable({**TEXT, "pattern": _PATTERN}, "ab" * 7000, workers=15),
    "CEL matches": lambda: with_rule(TEXT, f"!self.matches('{_PATTERN}')", "ab" * 7000, workers=15),
    "long search": lambda: with_variable({**TEXT, "pattern": _PATTERN}, "ab" * 100_000),
    "long CEL search": lambda: with_rule(TEXT, f"!self.matches('{_PATTERN}')", "ab" * 100_000),
    "CEL contains": lambda: with_rule(TEXT, "!self.contains(self.substring(125000) + 'b')", "a" * 250_000, workers=4),
    "CEL on each item": lambda: with_variable(list_of({**INTEGER, _RULES: [{"rule": "self > 0"}]}), [1] * 99_999, 4),
    "enum": lambda: with_variable(list_of({**INTEGER, "enum": list(range(20_000))}), [19_999] * 2000),
    "uniqueItems": lambda: with_variable(
        list_of(list_of(INTEGER), uniqueItems=True),
        [[-1 - (n >> bit & 1) for bit in range(12)] for n in range(4096)],
        5,
    ),
    "defaults": lambda: with_variable(list_of(_fields(1000, default="x")), [{}] * 50_000),
    "unknown fields": lambda: with_variable(_fields(1000), {f"fielde{n}": "" for n in range(10_000)}),
}

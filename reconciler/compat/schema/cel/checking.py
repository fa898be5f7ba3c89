"""Describes a schema and Kubernetes' functions to the engine's type checker, in its configuration format."""

from collections.abc import Iterator

from api.objects import Object
from reconciler.compat.schema.cel import syntax
from reconciler.compat.schema.cel.functions import FUNCTIONS, Function
from reconciler.compat.schema.cel.shapes import Shape

NUMBERS = ("int", "uint", "double")
ORDERED = ("bool", "string", "bytes", "timestamp", "duration")
_ORDERINGS = ("_<_", "_<=_", "_>_", "_>=_")


def declarations(shape: Shape, tokens: syntax.Tokens) -> Object:
    """Returns the declarations that `syntax.for_checking(tokens)` needs, with `self` of this shape."""
    objects: dict[Shape, str] = {}
    own = _type(_signature(shape, objects))
    selects = {token for token in syntax.walk(tokens) if isinstance(token, syntax.Select)}
    called = {token.name for token in syntax.walk(tokens) if isinstance(token, syntax.Group)}
    functions = [function for function in FUNCTIONS if function.name.rpartition(".")[2] in called]
    functions += [*_operators(), *(accessor for select in selects for accessor in _accessors(select, objects))]
    overloads: dict[str, list[Object]] = {}
    for index, function in enumerate(functions):
        types = [_type(parameter) for parameter in function.parameters]
        taken = {"target": types[0], "args": types[1:]} if function.is_member else {"args": types}
        overloads.setdefault(function.name, []).append({"id": f"f{index}", **taken, "return": _type(function.result)})
    return {
        "stdlib": {"exclude_functions": [{"name": name} for name in _ORDERINGS]},
        "variables": [{"name": name, **own} for name in ("self", "oldSelf")],
        "functions": [{"name": name, "overloads": group} for name, group in overloads.items()],
    }


def _type(signature: str) -> Object:
    """Reads `list<~T>` or `map<string,int>`. Only the last parameter of a type here ever has its own."""
    name, _, inner = signature.removesuffix(">").partition("<")
    parameters = inner.split(",", 1) if name == "map" else [inner] if inner else []
    return {"type_name": name.lstrip("~"), "is_type_param": name[0] == "~", "params": list(map(_type, parameters))}


def _operators() -> Iterator[Function]:
    """Yields overloads that order numbers of mixed types. Kubernetes allows that; the engine does only at run time."""
    pairs = [(left, right) for left in NUMBERS for right in NUMBERS] + [(kind, kind) for kind in ORDERED]
    yield from (Function(name, False, pair, "bool", bool) for name in _ORDERINGS for pair in pairs)
    yield Function("has_", False, ("dyn",), "bool", bool)


def _signature(shape: Shape, objects: dict[Shape, str]) -> str:
    """Returns the name of a shape's type, and adds each object type within it to `objects`."""
    if shape.element:
        return f"{'list<' if shape.kind == 'list' else 'map<string,'}{_signature(shape.element, objects)}>"
    if shape.kind == "object" and shape not in objects:
        objects[shape] = f"object{len(objects)}"
        for field in shape.fields:
            _signature(field.shape, objects)
    return objects.get(shape, shape.kind)


def _accessors(select: syntax.Select, objects: dict[Shape, str]) -> Iterator[Function]:
    holders = {"map<string,~V>": "~V"}
    for shape, name in objects.items():
        for field in shape.fields:
            if field.name == select.field:
                holders[name] = _signature(field.shape, objects)
    for holder, held in holders.items():
        optional = f"optional_type<{held}>"
        yield Function(syntax.accessor(select), True, (holder,), optional if select.optional else held, bool)
        yield Function(syntax.accessor(select), True, (f"optional_type<{holder}>",), optional, bool)

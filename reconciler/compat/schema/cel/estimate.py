"""Estimates what an expression costs at worst, in Kubernetes' units, from the sizes that its schema allows.

The figure is meant never to exceed Kubernetes' own, so that no rule is refused that Cluster API accepts. Where the size
of something is in doubt it counts as nothing.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from reconciler.compat.schema.cel import syntax
from reconciler.compat.schema.cel.extents import UNBOUNDED, Extent
from reconciler.compat.schema.cel.syntax import Group, Select, Tokens


class Estimate(NamedTuple):
    cost: int
    extent: Extent = Extent()


Names: TypeAlias = Mapping[str, Extent]

_SCALAR = Extent(size=1)
_ANY_TEXT = Extent("text", UNBOUNDED)
_NEW_LIST, _NEW_MAP = 10, 30
_RELATIONS = ("==", "!=", "<", "<=", ">", ">=", "in")
_PRECEDENCE = (("||",), ("&&",), _RELATIONS, ("+", "-"), ("*", "/", "%"))
_NAMESPACES = ("sets", "lists", "optional", "format", "strings", "ip")
_ESCAPE = re.compile(r"\\(?:[xX]..|u.{4}|U.{8}|[0-7]{3}|.)", re.DOTALL)
# What a macro costs beside its expressions: once, and for each item.
_MACROS = {
    "all": (1, 3),
    "exists": (1, 4),
    "exists_one": (2, 2),
    "existsOne": (2, 2),
    "map": (_NEW_LIST + 1, _NEW_LIST + 2),
    "transformList": (_NEW_LIST + 1, _NEW_LIST + 2),
    "filter": (_NEW_LIST + 1, _NEW_LIST + 3),
    "sortBy": (_NEW_LIST + 1, _NEW_LIST + 2),
    "transformMap": (_NEW_MAP + 1, 3),
    "transformMapEntry": (_NEW_MAP + 1, 2),
}


def estimate(text: str, own: Extent) -> int:
    """Returns the cost of an expression that compiles, where `self` has this extent."""
    if "unwrap" in text:
        return 0  # The scanner rewrites it into macros, which cost more than it does.
    return min(_expression(syntax.scan(text), {"self": own, "oldSelf": own}).cost, UNBOUNDED)


def _scan(size: int, times: float = 1) -> int:
    """Returns the cost of reading through text."""
    return math.ceil(size * (0.1 * times))


def _list(size: int, item: Extent | None) -> Extent:
    return Extent("list", size, item and Extent(item.kind), is_derived=True)


def _unknown(like: Extent | None) -> Extent:
    """Returns the extent of a value that Kubernetes cannot trace to the schema, and so takes to have any size."""
    return Extent(like.kind, UNBOUNDED) if like and like.kind in ("text", "list", "map") else Extent()


def _item_size(items: Extent) -> int:
    if not items.item or items.item.kind != "text":
        return 0
    return UNBOUNDED if items.is_derived else items.item.size


def _search(text: Extent, pattern: Extent) -> int:
    return _scan(text.size + 1) * math.ceil(pattern.size / 4)


def _expression(tokens: Tokens, names: Names) -> Estimate:
    if tokens[:1] == ("?",):  # An optional item or key.
        tokens = tokens[1:]
    if "?" not in tokens:
        return _operation(tokens, names, 0)
    question = tokens.index("?")
    colon = tokens.index(":", question)
    test, yes, no = (
        _expression(part, names) for part in (tokens[:question], tokens[question + 1 : colon], tokens[colon + 1 :])
    )
    return Estimate(test.cost + max(yes.cost, no.cost), Extent(yes.extent.kind, max(yes.extent.size, no.extent.size)))


def _operation(tokens: Tokens, names: Names, level: int) -> Estimate:
    if level == len(_PRECEDENCE):
        return _operand(tokens, names)
    cuts = [index for index, token in enumerate(tokens) if token in _PRECEDENCE[level] and _ends_operand(tokens, index)]
    starts, ends = [0, *(cut + 1 for cut in cuts)], [*cuts, len(tokens)]
    left, *others = (_operation(tokens[start:end], names, level + 1) for start, end in zip(starts, ends, strict=True))
    for cut, right in zip(cuts, others, strict=True):
        cost, extent = _operator(str(tokens[cut]), left.extent, right.extent)
        left = Estimate(left.cost + right.cost + cost, extent)
    return left


def _ends_operand(tokens: Tokens, index: int) -> bool:
    """Returns whether an operand ends before `index`, so that a minus there is not a sign."""
    return index > 0 and tokens[index - 1] not in ("!", "+", "-", "*", "/", "%")


def _operator(operator: str, left: Extent, right: Extent) -> Estimate:
    if operator in ("||", "&&"):
        return Estimate(0, _SCALAR)
    if operator == "in":
        return Estimate(right.size if right.kind == "list" else 1, _SCALAR)
    if operator in ("==", "!=") or (operator in _RELATIONS and "text" in (left.kind, right.kind)):
        return Estimate(_scan(min(left.size, right.size)), _SCALAR)
    if operator == "+" and left.kind == right.kind and left.kind in ("text", "list"):
        size = left.size + right.size
        return (
            Estimate(_scan(size), Extent("text", size)) if left.kind == "text" else Estimate(1, _list(size, left.item))
        )
    return Estimate(1, _SCALAR)


def _operand(tokens: Tokens, names: Names) -> Estimate:
    signs = next(index for index, token in enumerate(tokens) if token not in ("!", "-"))
    if signs:
        inner = _operand(tokens[signs:], names)
        # Signs cancel in pairs, and one before a number is part of it.
        return Estimate(inner.cost + (signs % 2 if tokens[0] == "!" or inner.cost else 0), _SCALAR)
    first, *rest = (token for token in tokens if token != ".")
    if first in _NAMESPACES and first not in names and rest and isinstance(rest[0], Group):
        first, rest = replace(rest[0], name=f"{first}.{rest[0].name}"), rest[1:]
    cost, extent = _primary(first, names)
    for token in rest:
        added, extent = _suffix(token, extent, names)
        cost += added
    return Estimate(cost, extent)


def _primary(token: str | Group | Select, names: Names) -> Estimate:
    if isinstance(token, Select):
        return Estimate(1)
    if isinstance(token, str):
        if token[-1] in "'\"":
            return Estimate(0, Extent("text", _length(token), is_literal=True))
        if token.isidentifier() and token not in ("true", "false", "null"):
            return Estimate(1, names.get(token, Extent()))
        return Estimate(0, _SCALAR)
    parts = [part for part in token.parts if part]
    if token.opener == "{":
        colons = (len(part) - 1 - part[::-1].index(":") for part in parts)
        # An entry with a conditional in it is left out: its colons are not told apart.
        halves = ((part[:at], part[at + 1 :]) for part, at in zip(parts, colons, strict=True) if "?" not in part)
        cost = sum(_expression(half, names).cost for pair in halves for half in pair)
        return Estimate(_NEW_MAP + cost, Extent("map", len(parts)))
    if token.name == "has":
        return Estimate(_expression(parts[0][:-1], names).cost, _SCALAR)
    given = [_expression(part, names) for part in parts]
    cost = sum(each.cost for each in given)
    if token.opener == "[":
        return Estimate(_NEW_LIST + cost, _list(len(given), given[0].extent if given else None))
    if not token.name:
        return given[0]
    own, extent = _call(token, [each.extent for each in given])
    return Estimate(cost + own, extent)


def _length(literal: str) -> int:
    prefix, quoted = re.split("(?=['\"])", literal, maxsplit=1)
    quotes = 3 if len(quoted) >= 6 and quoted[:3] == quoted[0] * 3 else 1
    return len(quoted[quotes:-quotes] if "r" in prefix.lower() else _ESCAPE.sub("x", quoted[quotes:-quotes]))


def _suffix(token: str | Group | Select, target: Extent, names: Names) -> Estimate:
    if isinstance(token, Select):
        if token.optional:
            return Estimate(1)
        if target.kind == "map":
            return Estimate(1, _unknown(target.item))
        return Estimate(int(target.kind == "object"), target.fields.get(token.field, Extent()))
    if isinstance(token, str):
        return Estimate(0)
    if token.name in _MACROS:
        return _macro(token, target, names)
    if token.name in ("optMap", "optFlatMap"):
        return Estimate(_expression(token.parts[1], {**names, str(token.parts[0][0]): Extent()}).cost)
    given = [_expression(part, names) for part in token.parts if part]
    cost = sum(each.cost for each in given)
    if token.opener == "[":
        return Estimate(cost + 1, (token.parts[0][0] != "?" and target.item) or Extent())
    own, extent = _call(token, [target, *(each.extent for each in given)])
    return Estimate(cost + own, extent)


def _macro(macro: Group, over: Extent, names: Names) -> Estimate:
    variables = syntax.bound(macro)
    # Alone, a variable is a list's item or a map's key. A key and an index count as having no size.
    key = Extent("text" if over.kind == "map" and over.item else "")
    item = (over.item or Extent()) if over.kind == "list" or len(variables) == 2 else key
    inner = {**names, variables[0]: key, variables[-1]: item}
    once, each = _MACROS[macro.name]
    bodies = [_expression(part, inner) for part in macro.parts[len(variables) :]]
    each += sum(body.cost for body in bodies)
    if macro.name == "sortBy":
        once += 2 * over.size**2
    result = _list(over.size, item if macro.name in ("filter", "sortBy") else bodies[-1].extent)
    if macro.name.startswith("transformMap"):
        result = Extent("map", over.size)
    return Estimate(once + over.size * each, _SCALAR if macro.name.startswith(("all", "exists")) else result)


def _call(call: Group, arguments: Sequence[Extent]) -> Estimate:
    """Returns the cost of the call itself. A method's target is its first argument."""
    name = call.name.removesuffix("_")
    if name == "lists.range" and len(count := call.parts[0]) == 1 and str(count[0]).isdecimal():
        return Estimate(_NEW_LIST + 1 + int(str(count[0])), Extent("list", int(str(count[0]))))
    return _FUNCTIONS[name](*arguments) if name in _FUNCTIONS and arguments else Estimate(1)


def _walk(target: Extent, *_: Extent) -> Estimate:
    if target.kind != "list":
        return Estimate(_scan(target.size), _SCALAR)
    return Estimate(target.size * (1 + _scan(_item_size(target))))


def _replace(text: Extent, old: Extent, new: Extent, *_: Extent) -> Estimate:
    if not (old.is_literal and old.size):
        size = text.size + (text.size + 1) * new.size if not old.size else 0
    else:
        size = text.size if new.size <= old.size else math.ceil(text.size / old.size) * new.size
    return Estimate(_scan(text.size, 2), Extent("text", size))


def _join(items: Extent, *separator: Extent) -> Estimate:
    size = items.size * _item_size(items) + max(items.size - 1, 0) * sum(each.size for each in separator)
    return Estimate(_scan(size), Extent("text", size))


def _each(names: str, rule: Callable[..., Estimate]) -> dict[str, Callable[..., Estimate]]:
    return dict.fromkeys(names.split(), rule)


_FUNCTIONS: Mapping[str, Callable[..., Estimate]] = {
    **_each("size int uint double", lambda *_: Estimate(1, _SCALAR)),
    **_each("isSorted sum min max indexOf lastIndexOf", _walk),
    **_each("lowerAscii upperAscii trim substring", lambda s, *_: Estimate(_scan(s.size), Extent("text", s.size))),
    **_each("url cidr quantity semver", lambda s, *_: Estimate(_scan(s.size))),
    **_each("isIP isCIDR isQuantity isSemver", lambda s, *_: Estimate(_scan(s.size), _SCALAR)),
    **_each("startsWith endsWith", lambda _, affix: Estimate(_scan(affix.size), _SCALAR)),
    **_each("sets.contains sets.intersects", lambda a, b: Estimate(1 + a.size * b.size, _SCALAR)),
    **_each("sort distinct", lambda items: Estimate(_NEW_LIST + 1 + 2 * items.size**2, _list(items.size, items.item))),
    **_each("getScheme getHost getHostname getPort getEscapedPath", lambda _: Estimate(1, _ANY_TEXT)),
    "orValue": lambda _, fallback: Estimate(1, _unknown(fallback)),
    "reverse": lambda items: Estimate(_NEW_LIST + 1 + items.size, _list(items.size, items.item)),
    "sets.equivalent": lambda a, b: Estimate(1 + 2 * a.size * b.size, _SCALAR),
    "ip": lambda s: Estimate(_scan(s.size)),
    "ip.isCanonical": lambda s: Estimate(_scan(s.size, 2), _SCALAR),
    "containsIP": lambda _, ip: Estimate(4 + _scan(ip.size), _SCALAR),
    "containsCIDR": lambda _, cidr: Estimate(7 + _scan(cidr.size), _SCALAR),
    "validate": lambda _, s: Estimate(32 * _scan(s.size)),
    "contains": lambda s, part: Estimate(_scan(s.size) * _scan(part.size), _SCALAR),
    "matches": lambda s, pattern: Estimate(_search(s, pattern), _SCALAR),
    "find": lambda s, pattern: Estimate(_search(s, pattern), Extent("text", s.size)),
    "findAll": lambda s, pattern, *_: Estimate(_search(s, pattern), _list(s.size, s)),
    "split": lambda s, _, *limit: Estimate(_scan(s.size, 2), _list(0 if limit else s.size, s)),
    "replace": _replace,
    "join": _join,
    "format": lambda s, _: Estimate(_scan(s.size), _ANY_TEXT),
    "string": lambda value: Estimate(1, value if value.kind == "text" else _ANY_TEXT),
    "dyn": lambda value: Estimate(1, Extent(size=value.size)),
}

"""Matches labels against a selector in kubectl's syntax."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from api.errors import UserError
from api.objects import Object

_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "", "DoesNotExist": "!"}
_COMMA_BETWEEN_TERMS = re.compile(r",(?![^(]*\))")
_TERM = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<operator>==?|!=|[<>](?=\s*\d+$))\s*(?P<value>[\w.-]*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?"
)


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...]

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "=" | "==" | "in":
                return value in self.values
            case "!=" | "notin":
                return value not in self.values
            case "<" | ">" if value and value.isdecimal():
                bound = int(self.values[0])
                return int(value) < bound if self.operator == "<" else int(value) > bound
            case "!":
                return value is None
        return not self.operator and value is not None


def parse_selector(selector: str) -> tuple[Requirement, ...]:
    """Parses a selector into requirements, all of which an object's labels must meet."""
    requirements = []
    for text in _COMMA_BETWEEN_TERMS.split(selector) if selector.strip() else ():
        term = _TERM.fullmatch(text.strip())
        if not term or (term["absent"] and (term["operator"] or term["set"])):
            raise UserError(f"label selector {selector!r}: cannot read {text.strip()!r}")
        values = tuple(value.strip() for value in (term["values"] or term["value"] or "").split(","))
        requirements.append(Requirement(term["key"], term["absent"] or term["operator"] or term["set"] or "", values))
    return tuple(requirements)


def requirements_of(selector: Object) -> list[Requirement]:
    """Returns the requirements of a label selector in its JSON form."""
    found = [Requirement(key, "=", (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or ():
        if term["operator"] not in _OPERATORS:
            raise UserError(f"operator must be one of {', '.join(_OPERATORS)}")
        found.append(Requirement(term["key"], _OPERATORS[term["operator"]], tuple(term.get("values") or ())))
    return found

"""Tells the objects that decide what a Cluster gets from everything else that a repository holds."""

import re

from api import keys
from api.objects import Object, dig, group_of

OWN_GROUP = keys.OWN_PREFIX.removesuffix("/")
_TOPOLOGY_KINDS = ("Cluster", "ClusterClass")
# Providers in a group of their own still name their templates like this.
_TEMPLATE_KIND = r"\w*(?:Machine|MachinePool|Cluster|ControlPlane|Config|Remediation)Template"
# What stands between a key and its value, however it is quoted, and the part of a kind that a template may print.
_IS, _PRINTED = r"[^\w\n]{0,2}:[^\w\n]{0,40}", r"(?:[^\n]{0,80}\}\})?"
_SIGNS = (
    (rf"apiVersion{_IS}(?:{re.escape(keys.GROUP)}|{re.escape(OWN_GROUP)})/",),
    (rf"kind{_IS}{_PRINTED}(?:ClusterClass|ExtensionConfig|{_TEMPLATE_KIND})\b",),
    (rf"kind{_IS}{_PRINTED}\w*Template\b", re.escape(f".{keys.GROUP}/")),
    (rf"kind{_IS}Cluster\b", rf"\btopology{_IS}"),
    (rf"\btopology{_IS}", rf"\bclassRef{_IS}"),
)


def is_input_kind(group: str | None, kind: str) -> bool:
    """Reports whether Clusters are computed from objects of this kind. A `group` of None stands for any."""
    if kind in _TOPOLOGY_KINDS:
        return group in (None, keys.GROUP)
    if group and group.endswith(keys.GROUP):
        return kind == "ExtensionConfig" or kind.endswith("Template")
    return group == OWN_GROUP or bool(re.fullmatch(_TEMPLATE_KIND, kind))


def is_input(obj: Object) -> bool:
    """Reports whether it is a Cluster, a class, a template, an ExtensionConfig or one of topologist's own objects."""
    group, kind = group_of(str(obj.get("apiVersion"))), str(obj.get("kind"))
    return is_input_kind(group, kind) or (kind.endswith("Template") and bool(dig(obj, "spec", "template")))


def may_hold_input(text: str) -> bool:
    """Reports whether text that need not parse looks as if it holds such an object."""
    return any(all(re.search(sign, text) for sign in signs) for signs in _SIGNS)

"""Tells what a person wrote in an object from what a controller filled in, and what of it a class would hold."""

import functools

from api.objects import Json, Object, dig, drop
from reconciler.core.desired.patch_items import PROTECTED_IN_CONTROL_PLANE
from reconciler.core.identity import applied_entry
from reconciler.core.plan.impact.kubeadm import is_kubeadm
from reconciler.core.plan.ownership import merged, other_entries
from reconciler.core.roles import CONTROL_PLANE, Role

# Cluster API's contract has providers fill these in.
_FILLED_IN = (("controlPlaneEndpoint",), ("providerID",), ("providerIDList",))


def former_managers(obj: Object) -> list[Object]:
    """Returns the managedFields entries of those who wrote the spec, apart from controllers and the topology."""
    controllers = _controllers(obj)
    return [each for each in _spec_entries(obj) if each not in controllers and each is not applied_entry(obj)]


def authored_spec(obj: Object) -> Object:
    """Returns the spec without the fields that only controllers own."""
    spec: Object = obj.get("spec") or {}
    if not obj["metadata"].get("managedFields"):  # A file that a person wrote, or an export that does not say.
        return functools.reduce(drop, _FILLED_IN if "uid" in obj["metadata"] else (), spec)
    controllers = _controllers(obj)
    authors = [each["fieldsV1"]["f:spec"] for each in _spec_entries(obj) if each not in controllers]
    for each in controllers:
        spec = merged(spec, {}, each["fieldsV1"]["f:spec"], authors)
    # A provider's Go type may spell out an endpoint that nobody has set.
    return spec if dig(spec, "controlPlaneEndpoint", "host") else drop(spec, ("controlPlaneEndpoint",))


def class_part(role: Role, obj: Object) -> Object:
    """Returns the part of a provider object's spec that comes from a class's template and patches."""
    spec = (obj.get("spec") or {}) if role.is_copy else authored_spec(obj)
    paths = (path[1:] for path in PROTECTED_IN_CONTROL_PLANE if role == CONTROL_PLANE)
    return functools.reduce(drop, paths, spec)


def template_spec(role: Role, obj: Object) -> Object:
    """Returns the spec of the class template that would give this object with no patch."""
    return class_part(role, obj) if role.is_copy else {"template": {"spec": class_part(role, obj)}}


def without_nulls(value: Json) -> Json:
    """Removes the fields that are null, as an API server does."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _spec_entries(obj: Object) -> list[Object]:
    return [each for each in other_entries(obj, None) if "f:spec" in each["fieldsV1"]]


def _controllers(obj: Object) -> list[Object]:
    """Finds the entries by which controllers own part of the spec. A controller is a manager that writes the status."""
    if obj["kind"].endswith("Template") or is_kubeadm(obj):
        return []
    entries = _spec_entries(obj)
    if len(entries) == 1 and "." in entries[0]["fieldsV1"]["f:spec"]:
        return []  # It created the object. Many programs are called `manager`.
    everyone = obj["metadata"].get("managedFields") or ()
    names = {each["manager"] for each in everyone if each.get("subresource") == "status"}
    return [each for each in entries if each["manager"] in names or each.get("subresource")]

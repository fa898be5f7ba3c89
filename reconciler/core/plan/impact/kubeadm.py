"""Compares kubeadm configurations as the kubeadm control plane does, at v1beta1 or v1beta2.

The first Machine of a control plane is made from `initConfiguration`, and every later one from `joinConfiguration`.
Each keeps a copy in its KubeadmConfig, and is replaced when that copy no longer matches.
"""

import functools
from contextlib import suppress

from api.objects import Json, Object, dig, drop, group_of, present, same, version_of, without
from reconciler.core.plan.changes import ABSENT, Change
from reconciler.core.versions import VersionError, parse_version

SPEC = ("spec", "kubeadmConfigSpec")
INIT, JOIN, CLUSTER = "initConfiguration", "joinConfiguration", "clusterConfiguration"

_NOT_STORED = (  # These exist at v1beta1 only.
    *((CLUSTER, field) for field in ("networking", "kubernetesVersion", "clusterName")),
    *((part, field) for part in (CLUSTER, INIT, JOIN) for field in ("apiVersion", "kind")),
    ("useExperimentalRetryJoin",),
)
_IGNORED = (
    *_NOT_STORED,
    (CLUSTER, "controlPlaneEndpoint"),
    (CLUSTER, "dns"),
    (JOIN, "discovery"),
    *((part, "timeouts", "controlPlaneComponentHealthCheckSeconds") for part in (INIT, JOIN)),
    (CLUSTER, "apiServer", "timeoutForControlPlane"),  # The same timeout at v1beta1.
)
_DEFAULTS: dict[tuple[str, ...], Json] = {
    ("format",): "cloud-config",
    **{(part, "nodeRegistration", "imagePullPolicy"): "IfNotPresent" for part in (INIT, JOIN)},
    (JOIN, "discovery", "file", "kubeConfig", "user", "exec", "apiVersion"): "client.authentication.k8s.io/v1",
}
_LOCAL_MODE = (CLUSTER, "featureGates", "ControlPlaneKubeletLocalMode")
_LOCAL_MODE_MINORS = range(31, 36)  # The control plane turns that gate on by itself for these.
_ARGUMENTS = ("extraArgs", "kubeletExtraArgs")  # An empty value is a value there.


def is_kubeadm(plane: Object) -> bool:
    return (group_of(plane["apiVersion"]), plane["kind"]) == ("controlplane.cluster.x-k8s.io", "KubeadmControlPlane")


def is_no_op_in_template(obj: Object, change: Change) -> bool:
    """Returns whether a dry run of a bootstrap template would drop the field, or add the same value as a default."""
    if (group_of(obj["apiVersion"]), obj["kind"]) != ("bootstrap.cluster.x-k8s.io", "KubeadmConfigTemplate"):
        return False
    path = change.path[3:]  # Below spec.template.spec.
    default = _DEFAULTS.get(path, ABSENT)
    is_default = (change.before, change.after) in ((ABSENT, default), (default, ABSENT))
    return is_default or any(path[: len(each)] == each for each in _NOT_STORED)


def config_kind(plane: Object) -> tuple[str, str]:
    """Returns the apiVersion and kind of its Machines' configurations, in the layout that the control plane has."""
    return f"bootstrap.cluster.x-k8s.io/{version_of(plane['apiVersion'])}", "KubeadmConfig"


def first_config(plane: Object) -> Object:
    """Returns the configuration that the first Machine of this control plane gets."""
    return without(dig(plane, *SPEC) or {}, [JOIN])


def joined_config(plane: Object) -> Object:
    """Returns the configuration that every later Machine gets."""
    spec = dig(plane, *SPEC) or {}
    return without(spec, [INIT]) | {JOIN: {"controlPlane": {}, **(spec.get(JOIN) or {})}}


def is_outdated(config: Object, plane: Object) -> bool | None:
    """Returns whether a Machine with this configuration is replaced. None if that depends on a conversion."""
    joined = joined_config(plane)
    if dig(config, JOIN, "controlPlane") is not None:
        return differs(config, joined, plane)
    # The first Machine stays if it matches either part.
    init = config.get(INIT) or {}
    as_joined = {field: init.get(field) for field in ("nodeRegistration", "patches", "skipPhases", "timeouts")}
    as_joined |= present(caCertPath=joined[JOIN].get("caCertPath"))
    as_joined["controlPlane"] = {"localAPIEndpoint": init.get("localAPIEndpoint")}
    found = (
        differs(without(config, [INIT]) | {JOIN: as_joined}, joined, plane),
        differs(config, first_config(plane), plane),
    )
    return False if False in found else None if None in found else True


def differs(one: Object, other: Object, plane: Object) -> bool | None:
    """Compares two configurations. At v1beta1, whether false or zero counts as unset depends on the field's history."""
    one, other = _significant(one, plane), _significant(other, plane)
    if same(one, other):
        return False
    is_unclear = version_of(plane["apiVersion"]) == "v1beta1" and same(_pruned(one, True), _pruned(other, True))
    return None if is_unclear else True


def _significant(config: Object, plane: Object) -> Json:
    defaults = dict(_DEFAULTS)
    with suppress(VersionError):
        if parse_version(str(dig(plane, "spec", "version"))).minor in _LOCAL_MODE_MINORS:
            defaults[_LOCAL_MODE] = True
    spelt_out = [path for path, default in defaults.items() if same(dig(config, *path), default)]
    kept = functools.reduce(drop, (*_IGNORED, *spelt_out), config)
    # Of v1beta1's discovery, the timeout alone is stored where it is compared.
    return _pruned(kept | {"discoveryTimeout": dig(config, JOIN, "discovery", "timeout")}, False)


def _pruned(value: Json, zeros: bool) -> Json:
    """Removes the fields that are empty, and with `zeros` also those that are false or zero."""
    if isinstance(value, list):
        return [_pruned(item, zeros) for item in value]
    if not isinstance(value, dict):
        return value
    fields = ((key, each if key in _ARGUMENTS else _pruned(each, zeros)) for key, each in value.items())
    # An empty list of taints is not the default taints.
    return {key: each for key, each in fields if each or (not zeros and (each == 0 or (key, each) == ("taints", [])))}

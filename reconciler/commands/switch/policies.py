"""Builds the fence. It needs no process of ours, so it holds while topologist is down."""

import json
from collections.abc import Collection, Mapping

from api import keys
from api.objects import Object, present, version_of
from reconciler.core.handover import InCharge
from reconciler.core.plan.conditions import TOPOLOGY_RECONCILED
from reconciler.sources import fence
from reconciler.sources.managers import ManagerProcess

FIELD_MANAGER = "topologist-switch"  # The only one that may move a Cluster.

_OURS, _THEIRS, _KEY = (f"'{each}'" for each in (InCharge.TOPOLOGIST, InCharge.CLUSTER_API, keys.CONTROLLER))
_MANAGER = "request.?options.?fieldManager.orValue('')"
_SWITCH = "use `topologist switch to-topologist` or `to-upstream`"


def fence_objects(core: ManagerProcess, our_users: Collection[str]) -> list[Object]:
    """Returns each policy and its binding. The policy on Clusters is last: once it is in force, so are the others."""
    users = {
        "byCore": f"request.userInfo.username == {json.dumps(core.user)}",
        "byUs": f"request.userInfo.username in {json.dumps(sorted(our_users))}",
    }
    notes = {fence.CORE_USER: core.user} | ({} if core.version else {fence.CORE_IMAGE: core.image})
    # The policy on objects is evaluated for each Cluster with the label in the object's namespace.
    clusters = {"selector": _having(keys.CONTROLLER), "parameterNotFoundAction": "Allow"}
    return [
        *_bound(fence.OBJECTS, notes, _on_objects(users), clusters),
        *_bound(fence.CLUSTERS, notes, _on_clusters(users), None),
    ]


def _on_objects(users: Mapping[str, str]) -> Object:
    """Refuses the writes of a reconcile that was under way in the other controller, or that ignores the marker."""
    core = {"apiGroups": [keys.GROUP], "apiVersions": ["*"], "operations": ["*"]}
    everything = {**core, "apiGroups": ["*"], "resources": ["*"], "scope": "Namespaced"}
    name = f"(object == null ? oldObject : object).metadata.?labels[?'{keys.CLUSTER_NAME}'].orValue('')"
    return {
        "paramKind": {"apiVersion": keys.API_VERSION, "kind": "Cluster"},
        "matchConstraints": {
            "objectSelector": _having(keys.OWNED),
            "resourceRules": [everything],
            "excludeResourceRules": [{**core, "resources": ["clusters", "machines", "machinesets"]}],
        },
        "matchConditions": _expressions(
            {"by-a-controller": " || ".join(users.values()), "of-this-cluster": f"{name} == params.metadata.name"}
        ),
        "variables": _expressions(
            {
                **users,
                "holder": f"params.metadata.labels[{_KEY}]",
                # The core manager's other controllers share the account. They delete a worker only with its Cluster.
                "forTopology": (
                    f"{_MANAGER} == '{keys.FIELD_MANAGER}' || (request.operation == 'DELETE' && "
                    "request.resource.resource in ['machinedeployments', 'machinepools'] && "
                    "!has(params.metadata.deletionTimestamp))"
                ),
            }
        ),
        "validations": [
            _refuse(
                f"variables.byCore && variables.forTopology && variables.holder == {_OURS}",
                "its Cluster has been handed over to topologist",
            ),
            _refuse(
                f"variables.byUs && variables.holder == {_THEIRS}", "its Cluster has been handed back to Cluster API"
            ),
        ],
    }


def _on_clusters(users: Mapping[str, str]) -> Object:
    """Keeps the label and the variable together, and each controller off what the other writes to the Cluster."""
    label = f"{{}}.metadata.?labels[?{_KEY}].orValue('')"
    variable = f"{{}}.?spec.?topology.?variables.orValue([]).exists(each, each.name == {_KEY})"
    written = (
        "{}.?spec.?topology.orValue({{}})",
        f"{{}}.?status.?conditions.orValue([]).filter(each, each.type == '{TOPOLOGY_RECONCILED}')",
        *(f"{{}}.metadata.?annotations[?'{key}'].orValue('')" for key in (keys.PENDING_HOOKS, keys.UPGRADE_STEP)),
    )
    rule = {"apiGroups": [keys.GROUP], "apiVersions": [version_of(keys.API_VERSION)]}
    return {
        "matchConstraints": {
            "resourceRules": [
                {**rule, "resources": ["clusters", "clusters/status"], "operations": ["CREATE", "UPDATE"]}
            ]
        },
        "variables": _expressions(
            {
                **users,
                "label": label.format("object"),
                "oldLabel": f"oldObject == null ? '' : {label.format('oldObject')}",
                "variable": variable.format("object"),
                "oldVariable": f"oldObject != null && {variable.format('oldObject')}",
                "acknowledges": f"variables.oldLabel == {_THEIRS} && variables.label == ''",
                "changesTopology": " || ".join(f"{at.format('object')} != {at.format('oldObject')}" for at in written),
            }
        ),
        "validations": [
            _refuse(
                "(variables.label != variables.oldLabel || variables.variable != variables.oldVariable) && "
                f"!(variables.variable ? variables.label == {_OURS} : variables.label in ['', {_THEIRS}])",
                f"the label and the variable {keys.CONTROLLER} go together; to move the Cluster, {_SWITCH}",
            ),
            _refuse(
                "oldObject != null && variables.label != variables.oldLabel && !variables.acknowledges && "
                f"{_MANAGER} != '{FIELD_MANAGER}'",
                f"the label {keys.CONTROLLER} says who reconciles the Cluster; to change it, {_SWITCH}",
            ),
            _refuse(
                f"variables.byCore && variables.oldLabel == {_OURS} && !has(object.metadata.deletionTimestamp) && "
                "variables.changesTopology",
                "the Cluster has been handed over to topologist",
            ),
            _refuse(
                f"variables.byUs && variables.oldLabel == {_THEIRS} && !variables.acknowledges",
                "the Cluster has been handed back to Cluster API",
            ),
        ],
    }


def _bound(name: str, notes: Mapping[str, str], spec: Object, params: Object | None) -> list[Object]:
    metadata = {"name": name, "labels": {fence.LABEL: ""}}
    policy = {"metadata": {**metadata, "annotations": notes}, "spec": {"failurePolicy": "Fail", **spec}}
    binding = {"metadata": metadata, "spec": present(policyName=name, paramRef=params, validationActions=["Deny"])}
    return [
        {"apiVersion": fence.ADMISSION, "kind": fence.POLICIES.kind, **policy},
        {"apiVersion": fence.ADMISSION, "kind": fence.BINDINGS.kind, **binding},
    ]


def _having(label: str) -> Object:
    return {"matchExpressions": [{"key": label, "operator": "Exists"}]}


def _expressions(named: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "expression": expression} for name, expression in named.items()]


def _refuse(when: str, message: str) -> Object:
    return {"expression": f"!({when})", "message": message, "reason": "Forbidden"}

"""Customises the Deployments that a document names in a provider's components, and changes nothing else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from api import keys
from api.base import Model, loose_ref, parse
from api.errors import InvalidObject
from api.objects import FieldPath, Object, dig, present, put
from reconciler.commands.provider.document import Container, Customisation, Deployment, Named, Provider
from reconciler.commands.provider.flags import feature_gates, with_flags
from reconciler.commands.provider.manager import apply_manager, manager_notes

_POD = ("spec", "template", "spec")
_CONTAINERS = (*_POD, "containers")
_MAIN_NAME = "ca*-controller-manager"
_INSTALLER_FIELDS = {
    "version": "the components file decides the version",
    "configSecret": "placeholders are filled from the environment",
    "fetchConfig": "components are read from --components",
    "additionalManifests": "apply those manifests yourself",
    "manifestPatches": "patch the output, with kustomize for instance",
    "patches": "patch the output, with kustomize for instance",
}

Note = tuple[FieldPath, str]


@dataclass(frozen=True)
class Rendered:
    objects: list[Object]
    notes: list[Note]
    """Remarks on fields of the provider document."""


class _Container(Model):
    name: str
    args: list[str] = Field(default_factory=list)
    env: list[Named] = Field(default_factory=list)


class _Pod(Model):
    containers: Annotated[list[_Container], Field(min_length=1)]


class _Template(Model):
    spec: _Pod


class _DeploymentSpec(Model):
    template: _Template


class _Editable(Model):
    """What a Deployment must have for this module to edit it."""

    spec: _DeploymentSpec


def customise(provider: Provider, components: Sequence[Object]) -> Rendered:
    """Applies the document to the components. Raises InvalidObject for an error in it, or in a Deployment."""
    objects = list(components)
    deployments = [obj for obj in objects if _is_deployment(obj)]
    for deployment in deployments:
        parse(_Editable, deployment)
    targets = _targets(provider, [loose_ref(deployment).name for deployment in deployments])
    notes = list(_document_notes(provider, deployments))
    for index, obj in enumerate(objects):
        if _is_deployment(obj) and (target := targets.get(loose_ref(obj).name)):
            objects[index], found = _customise_one(provider, obj, *target)
            notes += found
    notes += _gate_notes(provider, objects)
    return Rendered(sorted(objects, key=lambda obj: obj["kind"] != "CustomResourceDefinition"), notes)


def _is_deployment(obj: Object) -> bool:
    return loose_ref(obj)[:2] == ("apps", "Deployment")


def _targets(provider: Provider, names: Sequence[str]) -> Mapping[str, tuple[FieldPath, Customisation]]:
    """Maps each Deployment's name to the path of its customisation in the document, and that customisation."""
    spec = provider.spec
    main = _main_deployment(names, spec.additional_deployments)
    targets: dict[str, tuple[FieldPath, Customisation]] = {}
    if spec.manager or spec.deployment:
        if main is None:
            cause = f"can't tell which Deployment is the main one; use additionalDeployments. {_existing(names)}"
            raise InvalidObject(provider.ref, ("spec", "manager" if spec.manager else "deployment"), cause)
        targets[main] = ("spec",), spec
    for name, customisation in spec.additional_deployments.items():
        path = ("spec", "additionalDeployments", name)
        if name not in names:
            raise InvalidObject(provider.ref, path, f"no such Deployment. {_existing(names)}")
        if name == main:
            raise InvalidObject(provider.ref, path, "this is the main Deployment: use spec.manager and spec.deployment")
        targets[name] = path, customisation
    return targets


def _main_deployment(names: Sequence[str], additional: Iterable[str]) -> str | None:
    """Picks the only Deployment, or the only one named as the operator expects, or else the only one left over."""
    conventional = [name for name in names if fnmatchcase(name, _MAIN_NAME)]
    left_over = [name for name in conventional or names if name not in additional]
    return next((found[0] for found in (names, conventional, left_over) if len(found) == 1), None)


def _existing(names: Sequence[str]) -> str:
    return f"The components have: {', '.join(names)}" if names else "The components have no Deployment"


def _customise_one(
    provider: Provider, obj: Object, path: FieldPath, customisation: Customisation
) -> tuple[Object, list[Note]]:
    containers = list(dig(obj, *_CONTAINERS))
    names = [container["name"] for container in containers]
    notes: list[Note] = []
    if deployment := customisation.deployment:
        obj = _apply_deployment(obj, deployment)
        for index, wanted in enumerate(deployment.containers):
            at = (*path, "deployment", "containers", index)
            if wanted.name not in names:
                cause = f"no container {wanted.name} in Deployment {loose_ref(obj).name}. It has: {', '.join(names)}"
                raise InvalidObject(provider.ref, (*at, "name"), cause)
            position = names.index(wanted.name)
            containers[position] = _apply_container(containers[position], wanted)
            notes += _dash_notes((*at, "args"), wanted.args)
    # Last, because what `manager` says wins over a container's own arguments.
    if manager := customisation.manager:
        position = names.index("manager") if "manager" in names else 0
        notes += [((*path, "manager", *field), note) for field, note in manager_notes(containers[position], manager)]
        notes += _dash_notes((*path, "manager", "additionalArgs"), manager.additional_args)
        containers[position] = apply_manager(containers[position], manager)
    return put(obj, _CONTAINERS, containers), notes


def _apply_deployment(obj: Object, deployment: Deployment) -> Object:
    fields = {
        ("spec", "replicas"): deployment.replicas,
        (*_POD, "nodeSelector"): deployment.node_selector,
        (*_POD, "tolerations"): deployment.tolerations,
        (*_POD, "affinity"): deployment.affinity,
        (*_POD, "serviceAccountName"): deployment.service_account_name or None,
        (*_POD, "imagePullSecrets"): deployment.image_pull_secrets,
    }
    for path, value in fields.items():
        if value is not None:
            obj = put(obj, path, value)
    return obj


def _apply_container(container: Object, wanted: Container) -> Object:
    # A variable that is set again moves to the end, where its value can refer to any other.
    replaced = {variable["name"] for variable in wanted.env}
    env = [variable for variable in container.get("env") or [] if variable["name"] not in replaced] + wanted.env
    whole = {"image": wanted.image_url, "resources": wanted.resources, "command": wanted.command}
    return {
        **container,
        **present(args=with_flags(container.get("args") or [], wanted.args), env=env),
        **{key: value for key, value in whole.items() if value is not None},
    }


def _dash_notes(path: FieldPath, flags: Iterable[str]) -> list[Note]:
    note = "passed as written; a flag needs its leading dashes"
    return [((*path, flag), note) for flag in flags if not flag.startswith("-")]


def _document_notes(provider: Provider, deployments: Sequence[Object]) -> Iterator[Note]:
    given = provider.spec.wire()
    for name, reason in _INSTALLER_FIELDS.items():
        if name in given:
            yield ("spec", name), f"ignored: {reason}"
    namespaces = sorted({loose_ref(deployment).namespace for deployment in deployments} - {""})
    if provider.metadata.namespace and namespaces and provider.metadata.namespace not in namespaces:
        yield ("metadata", "namespace"), f"ignored: the components stay in {', '.join(namespaces)}"


def _gate_notes(provider: Provider, objects: Sequence[Object]) -> list[Note]:
    """Warns if the gate is off, the default in Cluster API's components: that stops every Cluster with a topology."""
    gate_off = any(
        feature_gates(container.get("args") or []).get("ClusterTopology", "").lower() in ("0", "f", "false")
        for obj in objects
        if _is_deployment(obj)
        for container in dig(obj, *_CONTAINERS)
    )
    configurations = [obj for obj in objects if obj["kind"] == "ValidatingWebhookConfiguration"]
    # The core manager's Deployment may be given alone, and its webhooks are then those in the cluster.
    answering = any(map(_guards_classes, configurations)) if configurations else provider.ref.kind == "CoreProvider"
    if not (gate_off and answering):
        return []
    note = (
        "the gate is off, so Cluster API's webhooks would refuse every ClusterClass and every change to a Cluster "
        "that has a topology; set it to true, unless they have been turned off as in docs/switching.md"
    )
    return [(("spec", "manager", "featureGates", "ClusterTopology"), note)]


def _guards_classes(configuration: Object) -> bool:
    return any(
        keys.GROUP in (dig(rule, "apiGroups") or []) and "clusterclasses" in (dig(rule, "resources") or [])
        for webhook in configuration.get("webhooks") or []
        if not any(dig(each, "expression") == "false" for each in dig(webhook, "matchConditions") or [])
        for rule in dig(webhook, "rules") or []
    )

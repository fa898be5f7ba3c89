"""Reads an ExtensionConfig: where its extension is, whom it serves, and how far discovery has come."""

import base64
from collections.abc import Mapping
from enum import Enum, auto

from api import keys
from api.base import parse
from api.errors import InvalidObject, Unavailable, UserError
from api.extension import API_VERSION, ExtensionConfig, ExtensionConfigStatus
from api.objects import Object, annotations_of, dig, name_of
from api.selector import requirements_of
from reconciler.core.plan.conditions import find, find_current
from reconciler.kube.resource import Resource
from reconciler.sources.extensions.protocol import Extension, https_url

CONFIGS = Resource(API_VERSION, "ExtensionConfig", "extensionconfigs", namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
DISCOVERED = "Discovered"


class Progress(Enum):
    """How far the discovery of an ExtensionConfig's current spec has come."""

    DUE = auto()
    DONE = auto()
    FAILED = auto()  # Or paused: either way, no newer list of handlers is on its way.


def progress_of(obj: Object) -> Progress:
    if condition := find_current(obj, DISCOVERED):
        return Progress.DONE if condition["status"] == "True" else Progress.FAILED
    return Progress.FAILED if is_paused(obj) else Progress.DUE


def is_paused(obj: Object) -> bool:
    return keys.PAUSED in annotations_of(obj)


def extension_of(obj: Object) -> Extension:
    """Returns the extension with the handlers that its status lists."""
    config = parse(ExtensionConfig, obj)
    client, at = config.spec.client_config, ("spec", "clientConfig")
    if service := client.service:
        text = (
            f"https://{service.name}.{service.namespace}.svc:{service.port or 443}/{(service.path or '').lstrip('/')}"
        )
    else:
        text = client.url or ""
    try:
        url = https_url(text)
    except UserError as error:
        raise InvalidObject(config.ref, (*at, "service" if service else "url"), str(error)) from None
    try:
        ca = base64.b64decode(client.ca_bundle or "")
    except ValueError:
        raise InvalidObject(config.ref, (*at, "caBundle"), "is not base64") from None
    handlers = parse(ExtensionConfigStatus, {"handlers": dig(obj, "status", "handlers")}).handlers
    return Extension(name_of(obj), url, ca, url.host if service else None, config.spec.settings, tuple(handlers))


def known_extension(obj: Object) -> Extension:
    """Returns the extension, or raises if its handlers are unknown. Earlier ones outlast a failed discovery."""
    extension, progress = extension_of(obj), progress_of(obj)
    if progress is Progress.DONE or (progress is Progress.FAILED and extension.handlers):
        return extension
    raise undiscovered(obj)


def undiscovered(obj: Object) -> Unavailable:
    cause = "it is paused" if is_paused(obj) else ""
    if not cause and progress_of(obj) is Progress.FAILED:
        cause = dig(find(obj, DISCOVERED), "message")
    return Unavailable(f"ExtensionConfig {name_of(obj)} has not been discovered" + (f": {cause}" if cause else " yet"))


def has_selector(obj: Object) -> bool:
    return any((dig(obj, "spec", "namespaceSelector") or {}).values())


def selects(obj: Object, labels: Mapping[str, str]) -> bool:
    """Returns whether the ExtensionConfig serves a namespace with these labels."""
    try:
        return all(each.holds(labels) for each in requirements_of(dig(obj, "spec", "namespaceSelector") or {}))
    except UserError as error:
        raise UserError(f"ExtensionConfig {name_of(obj)}: spec.namespaceSelector: {error}") from None


def unselected(handler: str, namespace: str) -> UserError:
    return UserError(f"extension {handler} does not serve namespace {namespace}: see its namespaceSelector")


def unregistered(handler: str) -> Unavailable:
    return Unavailable(
        f"extension {handler} is not registered: there is no ExtensionConfig {handler.partition('.')[2]}"
    )

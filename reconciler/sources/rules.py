"""Reads the ReplacementRules that operators declare. Rules that cannot be read are None, never an empty list."""

from collections.abc import Iterable

from api.base import parse
from api.errors import InvalidObject
from api.objects import Object
from api.replacement import ReplacementRule, ReplacementRuleSpec
from api.rollout import API_VERSION, GROUP
from reconciler.core.crd_index import CrdIndex
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, NotFound
from reconciler.kube.informer import Informer
from reconciler.kube.resource import Resource

RULES = Resource(API_VERSION, "ReplacementRule", "replacementrules", namespaced=False)


def are_installed(crds: CrdIndex) -> bool:
    return crds.serves(GROUP, RULES.kind)


async def list_rules(client: Client, crds: CrdIndex) -> list[Object] | None:
    try:
        return await client.list(RULES) if are_installed(crds) else []
    except (Forbidden, NotFound):
        return None


def watched_rules(informer: Informer) -> list[ReplacementRuleSpec] | None:
    return specs(informer.all()) if informer.synced and not isinstance(informer.error, Forbidden) else None


def specs(rules: Iterable[Object]) -> list[ReplacementRuleSpec] | None:
    try:
        return [parse(ReplacementRule, each).spec for each in rules]
    except InvalidObject:
        return None

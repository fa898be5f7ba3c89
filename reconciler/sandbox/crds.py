"""Installs CRDs, and leaves alone any that someone else installed."""

from collections.abc import Iterable

from api.crds import cluster_api_crds
from api.history import history_crds
from api.objects import Object, annotations_of, labels_of, name_of, put
from api.replacement import replacement_crds
from api.rollout import rollout_crds
from reconciler.sandbox.client import Api
from reconciler.sandbox.process import wait_for
from reconciler.sandbox.provider import provider_crds

INSTALLED_BY = "topologist.dev/installed-by"
_KIND = "CustomResourceDefinition"


def sandbox_crds() -> list[Object]:
    return [*cluster_api_crds(), *rollout_crds(), *replacement_crds(), *history_crds(), *provider_crds()]


def install_crds(api: Api, crds: Iterable[Object]) -> None:
    """Installs the CRDs, and waits until each of ours is served as given."""
    ours = [crd for crd in crds if _install(api, crd)]
    wanted = {
        (f"{crd['spec']['group']}/{version['name']}", crd["spec"]["names"]["kind"])
        for crd in ours
        for version in crd["spec"]["versions"]
        if version["served"]
    }
    wait_for("the CRDs to be served", lambda: wanted <= {(r.api_version, r.kind) for r in api.discover()})
    # The server builds a kind's cache at the first request for it, and meanwhile tells watchers to retry in a second.
    for api_version, kind in wanted:
        api.request("GET", f"{api.path(kind, api_version=api_version)}?limit=1")


def _install(api: Api, crd: Object) -> bool:
    """Creates or updates a CRD, unless someone else installed it. Returns whether it is ours."""
    live = api.find(_KIND, name_of(crd))
    if live is None:
        api.create(put(crd, ("metadata", "annotations", INSTALLED_BY), "sandbox"), manager="topologist-sandbox")
        return True
    if INSTALLED_BY not in annotations_of(live):
        return False
    # Unlike an apply, this also drops what others added to the spec. The server ignores it if nothing changes.
    api.json_patch(
        _KIND,
        name_of(crd),
        {"op": "test", "path": "/metadata/uid", "value": live["metadata"]["uid"]},
        {"op": "replace", "path": "/spec", "value": crd["spec"]},
        {"op": "add", "path": "/metadata/labels", "value": {**labels_of(live), **labels_of(crd)}},
    )
    return True

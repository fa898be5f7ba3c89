"""Names a kind of object, and the paths at which it is served."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from api.objects import group_of
from reconciler.kube.errors import ApiError


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    def __str__(self) -> str:
        group = group_of(self.api_version)
        return f"{self.plural}.{group}" if group else self.plural

    def collection_path(self, namespace: str | None) -> str:
        """Returns the path of the objects in one namespace, or in all."""
        scope = f"/namespaces/{_segment(namespace)}" if self.namespaced and namespace else ""
        return f"{_root(self.api_version)}{scope}/{_segment(self.plural)}"

    def object_path(self, namespace: str, name: str, subresource: str = "") -> str:
        if self.namespaced:
            _segment(namespace)
        path = f"{self.collection_path(namespace)}/{_segment(name)}"
        return f"{path}/{_segment(subresource)}" if subresource else path

    def describe(self, namespace: str | None, name: str = "") -> str:
        scope = namespace if self.namespaced else ""
        if name:
            return f"{self.kind} {scope}/{name}" if scope else f"{self.kind} {name}"
        return f"{self} in {scope}" if scope else str(self)


LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
SECRETS = Resource("v1", "Secret", "secrets")
EVENTS = Resource("v1", "Event", "events")


@lru_cache(maxsize=256)
def _root(api_version: str) -> str:
    group, slash, version = api_version.rpartition("/")
    return f"/apis/{_segment(group)}/{_segment(version)}" if slash else f"/api/{_segment(version)}"


def _segment(text: str) -> str:
    # Quoting is not enough: the server decodes %2F before it routes. No object can have such a name.
    if text in ("", ".", "..") or "/" in text or "%" in text:
        cause = "a name may not be empty, '.' or '..', nor contain '/' or '%'"
        raise ApiError(f"look up {text[:253]!r}", 400, "BadRequest", cause, detail=cause)
    return quote(text, safe="")

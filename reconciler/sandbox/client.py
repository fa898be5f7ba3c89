"""A small blocking client on plain JSON, to set the sandbox up and to look at it from outside."""

import http.client
import json
import select
import ssl
import threading
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from api.errors import UserError
from api.objects import Json, Object, group_of, name_of

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_MERGE = "application/merge-patch+json"


class ApiError(UserError):
    """The server's refusal, with its HTTP status as `code`."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    verbs: tuple[str, ...]

    @property
    def qualified_kind(self) -> str:
        return f"{self.kind}.{group_of(self.api_version)}"

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if self.namespaced and namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}/{quote(name)}".removesuffix("/")


class Api:
    """A thread-safe API client. A kind is `Cluster`, or `Cluster.cluster.x-k8s.io` where that is ambiguous.

    Calls use `self.namespace` unless they, or their object, name another. Listing namespace `""` lists them all.
    """

    def __init__(self, port: int, context: ssl.SSLContext, token: str, namespace: str = "default") -> None:
        self.namespace = namespace
        self._port, self._context, self._token = port, context, token
        self._connections: dict[int, http.client.HTTPSConnection] = {}
        self._resources: list[Resource] = []

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def request(
        self,
        method: str,
        path: str,
        body: Json = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Json:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type, "Accept": accept}
        # An apply is read as YAML, which refuses the surrogate pairs that `ensure_ascii` writes.
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        connection = self._connection()
        try:
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            text = response.read()
        except BaseException:
            connection.close()
            raise
        answer = json.loads(text) if "json" in response.getheader("Content-Type", "") else text.decode()
        if response.status >= 300:
            raise ApiError(response.status, answer.get("message", "") if isinstance(answer, dict) else answer)
        return answer

    def _connection(self) -> http.client.HTTPSConnection:
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = http.client.HTTPSConnection(
                "127.0.0.1", self._port, context=self._context, timeout=120
            )
        connection = self._connections[thread]
        # An idle connection is readable only when the server has hung up. Closed, it reconnects by itself.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        return connection

    def discover(self) -> list[Resource]:
        """Lists the resources that the server offers now, each group's preferred version first."""
        self._resources = [
            Resource(
                f"{group['metadata'].get('name', '')}/{version['version']}".removeprefix("/"),
                resource["responseKind"]["kind"],
                resource["resource"],
                resource["scope"] == "Namespaced",
                tuple(resource["verbs"]),
            )
            for root in ("/api", "/apis")
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]
            for version in group["versions"]
            for resource in version.get("resources", ())
        ]
        return self._resources

    def resource(self, kind: str, api_version: str | None = None) -> Resource:
        def among(resources: list[Resource]) -> Resource | None:
            named = (r for r in resources if kind in (r.kind, r.qualified_kind))
            return next((r for r in named if api_version in (None, r.api_version)), None)

        if found := among(self._resources) or among(self.discover()):
            return found
        raise ApiError(404, f"the server has no kind {kind}" + (f" in {api_version}" if api_version else ""))

    def path(self, kind: str, name: str = "", namespace: str | None = None, api_version: str | None = None) -> str:
        return self.resource(kind, api_version).path(self.namespace if namespace is None else namespace, name)

    def path_of(self, obj: Object) -> str:
        return self.path(obj["kind"], name_of(obj), obj["metadata"].get("namespace"), obj["apiVersion"])

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return self._object("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """Gets an object, or returns None if it does not exist."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def create(self, obj: Object, manager: str = "user") -> Object:
        path = self.path(obj["kind"], "", obj["metadata"].get("namespace"), obj["apiVersion"])
        return self._object("POST", path + _writing(manager), obj)

    def replace(self, obj: Object, manager: str = "user") -> Object:
        return self._object("PUT", self.path_of(obj) + _writing(manager), obj)

    def replace_status(self, obj: Object, manager: str = "user") -> Object:
        return self._object("PUT", f"{self.path_of(obj)}/status{_writing(manager)}", obj)

    def apply(self, obj: Object, manager: str = "user", force: bool = True) -> Object:
        path = f"{self.path_of(obj)}{_writing(manager)}&force={json.dumps(force)}"
        return self._object("PATCH", path, obj, "application/apply-patch+yaml")

    def merge(self, kind: str, name: str, patch: Object, namespace: str | None = None, manager: str = "user") -> Object:
        return self._object("PATCH", self.path(kind, name, namespace) + _writing(manager), patch, _MERGE)

    def json_patch(self, kind: str, name: str, *operations: Object, namespace: str | None = None) -> Object:
        path = self.path(kind, name, namespace) + _writing("user")
        return self._object("PATCH", path, operations, "application/json-patch+json")

    def status(self, kind: str, name: str, status: Object, namespace: str | None = None) -> Object:
        """Merges `status` into the object's status."""
        path = f"{self.path(kind, name, namespace)}/status{_writing('status')}"
        return self._object("PATCH", path, {"status": status}, _MERGE)

    def delete(self, kind: str, name: str, namespace: str | None = None) -> None:
        self.request("DELETE", self.path(kind, name, namespace))

    def _object(self, method: str, path: str, body: Json = None, content_type: str = "application/json") -> Object:
        answer: Object = self.request(method, path, body, content_type)
        return answer

    def list(self, kind: str, namespace: str | None = None, selector: str = "") -> list[Object]:
        resource = self.resource(kind)
        path = f"{self.path(kind, '', namespace)}?{urlencode({'labelSelector': selector})}"
        # The items of built-in lists do not say what they are.
        items = self.request("GET", path)["items"]
        return [{"apiVersion": resource.api_version, "kind": resource.kind, **item} for item in items]


def _writing(manager: str) -> str:
    """Returns the query for a write. Validation is strict, so that a misspelt field is refused instead of dropped."""
    return "?" + urlencode({"fieldManager": manager, "fieldValidation": "Strict"})

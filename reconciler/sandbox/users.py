"""Service accounts, so that a client has its own rights and its own lines in the audit log."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from api.objects import Object
from reconciler.sandbox.audit import Request
from reconciler.sandbox.client import Api
from reconciler.sandbox.process import wait_for
from reconciler.sandbox.server import Server, write_kubeconfig

_RBAC = "rbac.authorization.k8s.io"
EVERYTHING: Sequence[Object] = (
    {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
    {"nonResourceURLs": ["*"], "verbs": ["*"]},
)


@dataclass(frozen=True)
class User:
    server: Server
    account: str
    name: str
    token: str
    kubeconfig: Path

    def requests(self) -> list[Request]:
        """Returns every request that the server has answered for this user, oldest first."""
        return self.server.audit.requests(self.name)

    def writes(self) -> list[Request]:
        return [request for request in self.requests() if request.is_write]


def new_user(server: Server, api: Api, rules: Sequence[Object] = EVERYTHING) -> User:
    """Creates an account in `api`'s namespace, with `rules` in a ClusterRole that is named after it."""
    account = f"user-{secrets.token_hex(4)}"
    name = f"system:serviceaccount:{api.namespace}:{account}"
    api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
    _grant(api, account, name, rules)
    request = {"spec": {"expirationSeconds": 7 * 24 * 3600}}
    token = api.request("POST", f"{api.path('ServiceAccount', account)}/token", request)["status"]["token"]
    path = server.folder / f"{account}.kubeconfig"
    write_kubeconfig(path, server.url, server.authority, {"token": token}, api.namespace)
    return User(server, account, name, token, path)


def _grant(api: Api, account: str, name: str, rules: Sequence[Object]) -> None:
    # The authorizer learns of a role a moment later. This extra rule is one that we can ask it about.
    marker = {"nonResourceURLs": [f"/{account}"], "verbs": ["get"]}
    common = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": account}}
    api.create({**common, "kind": "ClusterRole", "rules": [*rules, marker]})
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": account}
    subject = {"apiGroup": _RBAC, "kind": "User", "name": name}
    api.create({**common, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]})
    review = {"spec": {"user": name, "nonResourceAttributes": {"path": f"/{account}", "verb": "get"}}}
    path = api.path("SubjectAccessReview")
    wait_for(f"the rights of {name}", lambda: api.request("POST", path, review)["status"]["allowed"], interval=0.01)

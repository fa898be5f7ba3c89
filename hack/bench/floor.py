"""The `floor` scenario: how long the API server takes for the writes that create a fleet, with no controller."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from api.objects import Object, drop
from hack.bench import phases
from hack.bench.fleet import Fleet, members
from hack.bench.subject import Subject, report
from reconciler.sandbox import audit
from reconciler.sandbox.client import Api
from reconciler.sandbox.server import Server
from reconciler.sandbox.users import new_user

_SENDERS = 16
_METHODS = {"create": "POST", "patch": "PATCH"}


class Write(NamedTuple):
    method: str
    path: str
    body: Object
    content_type: str


def record(fleet: Fleet, subject: Subject) -> list[list[Write]]:
    """Has the controller create the fleet, and returns each Cluster's writes in order, its own creation first."""
    server = subject.server
    rules = [*audit.POLICY["rules"][:-1], {"level": "Request"}]
    (server.folder / "audit.json").write_text(json.dumps({**audit.POLICY, "rules": rules}))
    server.restart()
    phases.start(fleet, subject)
    fleet.create_clusters()
    subject.settle("the Clusters to be created", fleet.is_created)

    writes = defaultdict(list)
    for cluster in members(fleet.clusters, fleet.workers):
        path = fleet.api.path("Cluster", namespace=cluster["metadata"]["namespace"])
        writes[cluster["metadata"]["name"]].append(Write("POST", path, cluster, "application/json"))
    for event in map(json.loads, (server.folder / "audit.log").read_text().splitlines()):
        target = event.get("objectRef", {})
        name = target.get("name", "").partition("-")[0]  # An object's name starts with its Cluster's.
        if name in writes and event["verb"] in _METHODS and event["responseStatus"]["code"] < 300:
            writes[name].append(_write(event))
    return list(writes.values())


def replay(server: Server, fleet: Fleet, writes: list[list[Write]]) -> None:
    """Sends the writes to a server that has no webhook and no watcher, for several Clusters at a time."""
    fleet.create_class()
    api = Api(server.port, server.authority.client_context(), new_user(server, server.api).token)
    started = time.monotonic()
    with ThreadPoolExecutor(_SENDERS) as pool:
        sent = sum(pool.map(lambda own: len([api.request(*each) for each in own]), writes))
    report("bare client", clusters=fleet.clusters, writes=sent, seconds=time.monotonic() - started)
    api.close()


def _write(event: Object) -> Write:
    """Returns the audited request without its preconditions, which hold only on the server that recorded it."""
    body = drop(drop(event["requestObject"], ("metadata", "uid")), ("metadata", "resourceVersion"))
    patch = "application/apply-patch+yaml" if "kind" in body else "application/merge-patch+json"
    method = _METHODS[event["verb"]]
    return Write(method, event["requestURI"], body, patch if method == "PATCH" else "application/json")

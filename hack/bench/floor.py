"""The `floor` scenario: how long the API server takes for the writes of each phase, with no controller."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

from api.objects import Object, dig, drop, name_of
from hack.bench import phases
from hack.bench.fleet import Fleet, members
from hack.bench.subject import Subject, report
from reconciler.sandbox import audit
from reconciler.sandbox.client import Api
from reconciler.sandbox.server import Server
from reconciler.sandbox.users import new_user

_SENDERS = 16
_PHASES = {"create": phases.create, "label change": phases.relabel, "rotation": phases.rotate}


class Write(NamedTuple):
    method: str
    path: str
    body: Object
    content_type: str


Writes: TypeAlias = dict[str, list[Write]]  # By the name of the Cluster, in order.


def record(fleet: Fleet, subject: Subject) -> dict[str, Writes]:
    """Runs each phase with the controller, and returns its writes to the Clusters and their objects."""
    server = subject.server
    rules = [*audit.POLICY["rules"][:-1], {"level": "Request"}]
    (server.folder / "audit.json").write_text(json.dumps({**audit.POLICY, "rules": rules}))
    server.restart()
    clusters = {name_of(each): each for each in members(fleet.clusters, fleet.workers)}
    recorded: dict[str, Writes] = {phase: {name: [] for name in clusters} for phase in _PHASES}
    for name, cluster in clusters.items():
        path = fleet.api.path("Cluster", namespace=cluster["metadata"]["namespace"])
        recorded["create"][name].append(Write("POST", path, cluster, "application/json"))
    with (server.folder / "audit.log").open() as log:
        for phase, run in _PHASES.items():
            run(fleet, subject)
            # A request is logged when it ends, which can be after one that was sent in reaction to it.
            patches = filter(_is_patch, map(json.loads, log.readlines()))
            for event in sorted(patches, key=lambda each: each["requestReceivedTimestamp"]):
                # An object's name starts with its Cluster's.
                if (name := event["objectRef"]["name"].partition("-")[0]) in clusters:
                    recorded[phase][name].append(_write(event))
    return recorded


def replay(server: Server, fleet: Fleet, recorded: dict[str, Writes]) -> None:
    """Sends the writes to a server that has no webhook and no watcher, for several Clusters at a time."""
    fleet.create_class()
    api = Api(server.port, server.authority.client_context(), new_user(server, server.api).token)
    with ThreadPoolExecutor(_SENDERS) as pool:
        for phase, writes in recorded.items():
            started = time.monotonic()
            sent = sum(pool.map(lambda own: len([api.request(*each) for each in own]), writes.values()))
            report(f"{phase}, bare client", clusters=fleet.clusters, writes=sent, seconds=time.monotonic() - started)
    api.close()


def _is_patch(event: Object) -> bool:
    """Returns whether it is a patch that was stored. That leaves out dry runs, Events and histories."""
    is_stored = "dryRun" not in event["requestURI"] and dig(event, "responseStatus", "code", default=500) < 300
    return event["verb"] == "patch" and bool(is_stored)


def _write(event: Object) -> Write:
    """Returns the audited request without its preconditions, which hold only on the server that recorded it."""
    body = drop(drop(event["requestObject"], ("metadata", "uid")), ("metadata", "resourceVersion"))
    content_type = "application/apply-patch+yaml" if "kind" in body else "application/merge-patch+json"
    return Write("PATCH", event["requestURI"], body, content_type)

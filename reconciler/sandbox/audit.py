"""Reads the API server's audit log, which records who made each request."""

import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from api.objects import Object, dig

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["admin", "system:apiserver"]},
        # A watch is recorded once, when it starts.
        {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
        {"level": "Metadata"},
    ],
}


@dataclass(frozen=True, slots=True)
class Request:
    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    uri: str
    code: int
    time: float

    @property
    def dry_run(self) -> bool:
        return "dryRun=" in self.uri

    @property
    def is_write(self) -> bool:
        """Reports whether the request tried to change an object. Dry runs, Events and Leases do not count."""
        changes = self.verb in ("create", "update", "patch", "delete", "deletecollection")
        return changes and not self.dry_run and self.resource not in ("events", "leases")


class AuditLog:
    """Reads the audit log and groups its requests by user. Each line is read only once."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._by_user: defaultdict[str, list[Request]] = defaultdict(list)
        self._lock = threading.Lock()

    def requests(self, user: str) -> list[Request]:
        with self._lock, self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                event = json.loads(line)
                self._by_user[event["user"].get("username", "")].append(_request(event))
            return list(self._by_user[user])


def _request(event: Object) -> Request:
    target = event.get("objectRef", {})
    return Request(
        verb=event["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        uri=event["requestURI"],
        code=dig(event, "responseStatus", "code", default=0),
        time=datetime.fromisoformat(event["stageTimestamp"]).timestamp(),
    )

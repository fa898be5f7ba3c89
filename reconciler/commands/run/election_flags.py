"""Flags of `run`: leader election."""

import hashlib
import secrets
import socket
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from reconciler.commands.flags import Duration
from reconciler.kube.client import Client
from reconciler.kube.lease import Elector
from reconciler.sources.settings import Settings

LEASE = "topologist"


@Parameter(name="*", group="Leader election")
@dataclass(frozen=True, kw_only=True)
class ElectionFlags:
    leader_elect: Annotated[bool, Parameter(help="Write only while holding a Lease.")] = False
    leader_elect_lease_duration: Annotated[Duration, Parameter(help="How long a standby waits. Default: 15s.")] = 15
    leader_elect_renew_deadline: Annotated[
        Duration, Parameter(help="How long a leader goes on unrenewed. Default: 10s.")
    ] = 10
    leader_elect_retry_period: Annotated[Duration, Parameter(help="Time between renewals. Default: 2s.")] = 2
    leader_election_namespace: Annotated[str | None, Parameter(help="Default: the Pod's or the context's.")] = None

    def elector(self, client: Client, settings: Settings) -> Elector | None:
        """Builds the leader elector. An observer takes no Lease: it writes nothing and must not block a real leader."""
        if not self.leader_elect or settings.observe:
            return None
        return Elector(
            client,
            self.leader_election_namespace or client.connection.namespace,
            lease_name(settings),
            f"{socket.gethostname()}_{secrets.token_hex(4)}",
            self.leader_elect_lease_duration,
            self.leader_elect_renew_deadline,
            self.leader_elect_retry_period,
        )


def lease_name(settings: Settings) -> str:
    """Returns the Lease's name. Replicas with the same share of the fleet compete for the same Lease."""
    if not settings.namespaces and not settings.selector:
        return LEASE
    share = f"{','.join(sorted(settings.namespaces))}\n{settings.selector}"
    return f"{LEASE}-{hashlib.sha256(share.encode()).hexdigest()[:10]}"

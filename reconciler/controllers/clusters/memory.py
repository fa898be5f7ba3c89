"""What the reconciler remembers of a Cluster between reconciles. Losing it costs requests, never correctness."""

import asyncio
from dataclasses import dataclass, field

from api.objects import Object, Ref
from reconciler.controllers.clusters.churn import Churn
from reconciler.controllers.clusters.cooldown import Cooldown
from reconciler.core.desired.blueprint import Blueprint
from reconciler.core.history.inputs import Baselines
from reconciler.core.plan.compare import KnownNoOps


@dataclass
class Memory:
    uid: str
    known_no_ops: KnownNoOps = field(default_factory=dict)
    # Objects whose last write failed. It may have happened, or the cache was behind, so they are read again first.
    needs_refresh: dict[Ref, Object] = field(default_factory=dict)
    # The infrastructure cluster and control plane that this process created, until they are seen to have an owner.
    ownerless: dict[Ref, Object] = field(default_factory=dict)
    failures: int = 0
    verified: bool = False  # Its objects have been read from the server since this process took the lead.
    comparison: tuple[str, ...] = ()  # Under --observe: how it last compared, and the details.
    churn: Churn = field(default_factory=Churn)
    cooldown: Cooldown = field(default_factory=Cooldown)
    blueprint: Blueprint | None = None  # That of the last plan.
    baselines: Baselines = field(default_factory=Baselines)  # Without them, the history can only infer its causes.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # Held through a reconcile.

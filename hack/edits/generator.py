"""Chooses a lane's next edit. The same seed, lane, number and settings always give the same edit."""

import random
from dataclasses import dataclass
from datetime import datetime

from api.objects import Object, same
from hack.edits.catalog import FAMILIES, Context
from hack.edits.manifests import manifests
from hack.edits.settings import WORKERS, Changes, changed, has_ha_control_plane, read

_WEIGHTS = dict.fromkeys(FAMILIES, 2) | {"rebase": 1, "failure domains": 1, "control plane replicas": 0, "backlog": 0}
_BY_LANE = (  # In the order of the lanes' initial settings.
    {"variables": 4, "bootstrap": 4, "control plane rollouts": 4, "versions": 3},
    {"backlog": 22, "strategies": 14, "replicas": 5, "workers": 4, "versions": 4},
    {"API versions": 12, "bootstrap": 4, "kubeadm": 4},
    {"init": 4, "join": 4, "control plane rollouts": 5, "control plane replicas": 6},
)
# Only a Cluster's first Machine ran `kubeadm init`, and the first rollout removes it.
_OPENING = {"init": 3, "join": 3, "kubeadm defaults and ignored fields": 2, "feature gates": 1}
_OPENING_EDITS = 2
_PAIR_CHANCE = 0.25


@dataclass(frozen=True)
class Edit:
    families: tuple[str, ...]
    changes: Changes


def shares(edits: int, lanes: int) -> list[int]:
    """Divides the edits among the lanes. One with three control plane Machines is slower, and gets half as many."""
    turns = [*range(lanes), *(lane for lane in range(lanes) if not has_ha_control_plane(lane))]
    dealt = [turns[index % len(turns)] for index in range(edits)]
    return [dealt.count(lane) for lane in range(lanes)]


def next_edit(seed: int, lane: int, number: int, settings: Object, now: datetime) -> Edit:
    """Returns an edit that changes at least one manifest. It is sometimes two edits at once."""
    rng = random.Random(f"{seed}/{lane}/{number}")
    is_opening = number < _OPENING_EDITS and lane % len(_BY_LANE) != 1
    weights = _OPENING if is_opening else _WEIGHTS | _BY_LANE[lane % len(_BY_LANE)]
    first = _single(rng, weights, settings, now)
    if rng.random() >= _PAIR_CHANCE:
        return first
    second = _single(rng, weights, changed(settings, first.changes), now)
    pair = Edit(first.families + second.families, {**first.changes, **second.changes})
    overlap = any(a.startswith(b) or b.startswith(a) for a in first.changes for b in second.changes)
    return first if overlap or "refused" in pair.families or not _is_useful(settings, pair.changes) else pair


def _single(rng: random.Random, weights: dict[str, int], settings: Object, now: datetime) -> Edit:
    while True:
        (family,) = rng.choices(list(weights), list(weights.values()))
        worker = rng.choice(list(read(settings, WORKERS) or "a"))
        changes = rng.choice(FAMILIES[family])(Context(settings, rng, now, worker))
        if _is_useful(settings, changes):
            return Edit((family,), changes)


def _is_useful(settings: Object, changes: Changes) -> bool:
    """Checks that a manifest changes, and that there is still a worker for later edits."""
    after = changed(settings, changes)
    return bool(read(after, WORKERS)) and not same(manifests(settings), manifests(after))

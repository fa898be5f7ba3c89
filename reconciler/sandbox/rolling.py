"""Decides which Machines the stand-in provider deletes and creates next: a rolling update with a surge of one."""

from collections.abc import Sequence
from typing import NamedTuple


class Host(NamedTuple):
    """What the decision needs to know of a Machine. The order of the fields is the order of deletion."""

    is_up_to_date: bool
    is_running: bool
    created: str
    name: str


class Step(NamedTuple):
    delete: list[str]
    create: int


def next_step(hosts: Sequence[Host], replicas: int, *, on_delete: bool = False) -> Step:
    """Returns one step. A running Machine is deleted only while more than `replicas` are running."""
    kept = list(hosts)

    def surge() -> int:
        return int(not on_delete and not all(each.is_up_to_date for each in kept))

    for host in sorted(hosts):
        if host.is_running:
            goes = sum(each.is_running for each in kept) > replicas
        else:
            goes = not (host.is_up_to_date or on_delete) or len(kept) > replicas + surge()
        if goes:
            kept.remove(host)
    return Step([each.name for each in hosts if each not in kept], max(replicas + surge() - len(kept), 0))

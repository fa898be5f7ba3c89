"""The versions that the control plane and the workers still have to take."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reconciler.core.versions import VersionError, parse_version

MAX_SKEW = 3


@dataclass(frozen=True)
class UpgradePlans:
    control_plane: tuple[str, ...] = ()
    workers: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.control_plane or self.workers)


@dataclass(frozen=True)
class Span:
    """The start and the target of an upgrade."""

    control_plane: str
    workers: str | None  # The lowest of their versions, if there are any.
    target: str

    def has_arrived(self, version: str | None) -> bool:
        return version is None or parse_version(version) == parse_version(self.target)

    @property
    def is_empty(self) -> bool:
        return self.has_arrived(self.control_plane) and self.has_arrived(self.workers)


def lowest(versions: Iterable[str], control_plane: str) -> str | None:
    """Returns the lowest version. Of two unordered builds, that is the one that the control plane has left."""
    found = None
    for version in map(parse_version, versions):
        if found is None or (
            version != parse_version(control_plane)
            if version.is_unordered_with(found)
            else found.is_later_than(version)
        ):
            found = version
    return str(found) if found else None


def control_plane_steps(span: Span, listed: Sequence[str]) -> tuple[str, ...]:
    """Returns the last listed version of each minor on the way, or without a list the target alone."""
    if span.has_arrived(span.control_plane):
        return ()
    if not listed:
        return (span.target,)
    start, target = parse_version(span.control_plane), parse_version(span.target)
    by_minor = {}
    for text in listed:
        version = parse_version(text)
        if version.precedence <= start.precedence:
            continue
        if version.is_later_than(target) and not version.is_unordered_with(target):
            break
        if version.minor != start.minor or start.minor == target.minor:
            by_minor[version.minor] = text
        if version == target:
            break
    return tuple(by_minor.values())


def complete(span: Span, control_plane: Sequence[str], workers: Sequence[str] = ()) -> UpgradePlans:
    """Returns both plans, filling in the workers' if it is not given. Raises VersionError if either is unsafe."""
    if not span.has_arrived(span.control_plane) and not parse_version(span.target).is_later_than(
        parse_version(span.control_plane)
    ):
        raise VersionError(f"the control plane is at {span.control_plane}, and cannot be downgraded to {span.target}")
    _check("the control plane", span, span.control_plane, control_plane, most_minors=1)
    if not workers and span.workers and not span.has_arrived(span.workers):
        workers = _worker_steps(span, span.workers, control_plane)
    _check("the workers", span, span.workers, workers, most_minors=MAX_SKEW)
    _check_workers_follow(span, control_plane, workers)
    return UpgradePlans(tuple(control_plane), tuple(workers))


def _worker_steps(span: Span, start: str, control_plane: Sequence[str]) -> list[str]:
    """Returns the workers' steps, which skip as many minors as the version skew policy allows."""
    by_minor = {parse_version(version).minor: version for version in (span.control_plane, *control_plane)}
    minors = range(parse_version(start).minor + MAX_SKEW, parse_version(span.target).minor, MAX_SKEW)
    return [*(version for minor, version in by_minor.items() if minor in minors), span.target]


def _check(who: str, span: Span, start: str | None, steps: Sequence[str], most_minors: int) -> None:
    if start is None or span.has_arrived(start):
        if steps:
            raise VersionError(f"the upgrade plan has steps for {who}, with nothing to upgrade")
        return
    for before, after in itertools.pairwise(map(parse_version, (start, *steps))):
        if not after.is_later_than(before):
            raise VersionError(f"{who} cannot be downgraded from {before} to {after}")
        if after.major != before.major or after.minor - before.minor > most_minors:
            raise VersionError(f"{who} cannot go from {before} to {after}, which skips too many minor versions")
    if not steps or not span.has_arrived(steps[-1]):
        raise VersionError(
            f"no upgrade plan takes {who} from {start} to {span.target}; does the class list that version?"
        )


def _check_workers_follow(span: Span, control_plane: Sequence[str], workers: Sequence[str]) -> None:
    order = [span.control_plane, *control_plane]
    for version in workers:
        if control_plane and version not in order:
            raise VersionError(f"the workers cannot take {version}, which the control plane never has")
    for before, after in itertools.pairwise(filter(None, (span.workers, *workers))):
        in_order = before in order and after in order[order.index(before) :]
        # Once the control plane has moved on, the build that the workers leave is no longer in its plan.
        left_behind = before == span.workers and before not in order and after in order
        if parse_version(before).is_unordered_with(parse_version(after)) and not (in_order or left_behind):
            raise VersionError(f"the workers cannot go from {before} to {after}: the control plane has another order")

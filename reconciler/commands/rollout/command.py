"""`topologist rollout`."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated

from cyclopts import App, Parameter
from rich.prompt import Confirm
from rich.text import Text

from api import keys
from api.errors import UserError
from api.objects import Object, Ref, annotations_of
from reconciler.commands import screen
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import DEFAULT_TARGET, Duration, Target, qualified
from reconciler.commands.plan.as_text import as_text
from reconciler.commands.rollout import progress, steering
from reconciler.commands.rollout.diff import show_differences
from reconciler.commands.rollout.pending import plan_pending
from reconciler.commands.rollout.steering import Rollout, named
from reconciler.commands.terminal import printable
from reconciler.core.desired.blueprint import class_of
from reconciler.core.rollout.approvals import APPROVAL, PROMOTION
from reconciler.core.rollout.member import Member
from reconciler.core.rollout.pins import Phase
from reconciler.core.rollout.revisions import Revision
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sources.caches import CLUSTERS
from reconciler.sources.snapshot import Snapshot

app = App(name="rollout", help="Follow and steer the rollout of a change.")

Class = Annotated[str, Parameter(name="CLASS", help="The ClusterClass's name, or NAMESPACE/NAME.")]
ClassNamespace = Annotated[
    str | None,
    Parameter(name=("--namespace", "-n"), help="The class's namespace. Default: that of the kubeconfig's context."),
]
Yes = Annotated[bool, Parameter(name=("--yes", "-y"), help="Do not ask for confirmation, even on a terminal.")]
DryRun = Annotated[bool, Parameter(help="Show the change, and record nothing.")]

_POLL_SECONDS = 1
_EXIT_STATUS = {"Complete": 0, "Halted": 1, "Held": 1}


@asynccontextmanager
async def _opened(target: Target, namespace: str | None, name: str) -> AsyncIterator[tuple[Client, Rollout]]:
    namespace, name = qualified(name, namespace)
    async with Client(await config.load(target.kubeconfig, target.context)) as client:
        yield client, await steering.read(client, namespace or client.connection.namespace, name)


@app.command(sort_key=0)
async def status(
    cls: Class,
    /,
    *,
    namespace: ClassNamespace = None,
    watch: Annotated[
        bool, Parameter(name=("--watch", "-w"), help="Follow the rollout. With --watch=false, print its state once.")
    ] = True,
    timeout: Annotated[Duration, Parameter(help="Give up after this long. Default: never.")] = 0,
    target: Target = DEFAULT_TARGET,
) -> int:
    """Follow the rollout to its end. Exits with 1 if it halts, is held or outlasts --timeout."""
    deadline = time.monotonic() + timeout
    async with _opened(target, namespace, cls) as (client, current):
        with progress.display() as show:
            seen = None
            while True:
                show(seen := await progress.read(client, current, seen))
                ending = _EXIT_STATUS.get(current.state[0]) if seen.is_current else None
                if ending is not None or not watch:
                    return ending or 0
                if timeout and time.monotonic() >= deadline:
                    break
                await asyncio.sleep(_POLL_SECONDS)
                current = await steering.read(client, current.cls.namespace, current.cls.name)
    print("The rollout did not finish within --timeout.", file=sys.stderr)
    return 1


@app.command(sort_key=1)
async def history(
    cls: Class,
    /,
    *,
    namespace: ClassNamespace = None,
    diff: Annotated[bool, Parameter(help="Also show each field that changed between revisions.")] = False,
    show_values: Annotated[bool, Parameter(help="With --diff, print values that may be secret too.")] = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List the class's revisions, and the approvals and promotions that were given."""
    async with _opened(target, namespace, cls) as (_, current):
        counts = {each.revision: len(each.clusters) for each in current.policy.status.pins}
    rows = [("REVISION", "NAME", "CREATED", "CLUSTERS", "STATE", "CHANGED")]
    revisions = current.index.history(current.cls)
    for before, each in zip([None, *revisions], revisions, strict=False):
        created, state = each.object["metadata"]["creationTimestamp"], ", ".join(_roles(current, each))
        changed = ", ".join(steering.changes(before, each)) if before else ""
        rows.append((str(each.number), each.name, created, str(counts.get(each.name, 0)), state or "-", changed or "-"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
    for approval in sorted((one for each in revisions for one in each.approvals), key=lambda each: each.at):
        print(printable(steering.described(approval)))
    if diff:
        show_differences(revisions, show_values=show_values)


@app.command(sort_key=2)
async def pause(cls: Class, /, *, namespace: ClassNamespace = None, target: Target = DEFAULT_TARGET) -> None:
    """Pause the rollout: no further Cluster starts, and those that are rolling finish."""
    async with _opened(target, namespace, cls) as (client, current):
        for policy, changed in await steering.set_paused(client, current, paused=True):
            print(f"{policy} {'paused' if changed else 'is already paused'}")


@app.command(sort_key=3)
async def resume(
    cls: Class,
    /,
    *,
    namespace: ClassNamespace = None,
    without: Annotated[
        str | None, Parameter(help="End the halt that this Cluster caused, if it was since paused, edited or deleted.")
    ] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Resume a paused rollout."""
    async with _opened(target, namespace, cls) as (client, current):
        if without:
            print(printable(steering.described(await steering.dismiss(client, current, without))))
            return
        for policy, changed in await steering.set_paused(client, current, paused=False):
            print(f"{policy} {'resumed' if changed else 'is not paused'}")
    if current.state[0] == "Halted":
        print(printable(f"It stays halted until this is fixed, superseded or undone: {current.state[1]}"))


@app.command(sort_key=4)
async def undo(
    cls: Class,
    /,
    *,
    namespace: ClassNamespace = None,
    to_revision: Annotated[
        str | None, Parameter(help="The revision's number or name. Default: the last earlier one that completed.")
    ] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Take the Clusters back to an earlier revision, and keep them there until the class changes."""
    async with _opened(target, namespace, cls) as (client, current):
        latest, wanted = await steering.undo(client, current, to_revision)
    if wanted is latest:
        print(f"{current.cls} rolls out its latest revision, {named(latest)}")
    else:
        print(f"{current.cls} goes back to revision {named(wanted)}, in place of {named(latest)}")
    if current.policy.spec.paused:
        print(f"Nothing moves while the policy is paused: run `topologist rollout resume {cls}`")


@app.command(sort_key=5)
async def approve(
    cls: Class,
    /,
    *,
    wave: Annotated[str, Parameter(help="The wave to approve. It must have `approval: Manual`.")],
    namespace: ClassNamespace = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Show the change that a wave's Clusters wait with, and approve it. Any further edit needs a new approval."""
    async with _opened(target, namespace, cls) as (client, current):
        current.index.check(policy := current.policy)
        manual = [name for number, name in enumerate(policy.wave_names) if policy.needs_approval(number)]
        if wave not in manual:
            known = f"choose from {', '.join(manual)}" if manual else "it has none"
            raise UserError(f"--wave: {policy.ref} has no wave {wave!r} with `approval: Manual`; {known}")
        members = await steering.read_members(client, current)
        in_wave = [each for each in members if policy.wave_names[each[0].wave] == wave and each[0].has_change]
        if not (waiting := [each for each in in_wave if class_of(each[1]) == current.cls]):
            raise UserError(f"no Cluster of {current.cls} waits with a change in wave {wave}")
        if not await _confirmed(client, current, waiting, extensions, yes=yes, dry_run=dry_run):
            return 0 if dry_run else 1
        approval = await steering.record(client, current, APPROVAL, wave, (each.content for each, _ in waiting))
    print(printable(steering.described(approval)))
    for other in sorted({str(class_of(cluster)) for each, cluster in in_wave if each.unapproved} - {str(current.cls)}):
        print(f"The Clusters of {other} in this wave need an approval of their own")
    return 0


@app.command(sort_key=6)
async def promote(
    cluster: Annotated[str, Parameter(name="CLUSTER", help="The Cluster's name, or NAMESPACE/NAME.")],
    /,
    *,
    namespace: Annotated[
        str | None,
        Parameter(
            name=("--namespace", "-n"), help="The Cluster's namespace. Default: that of the kubeconfig's context."
        ),
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Let one Cluster take its change now, whatever the waves, windows, freezes, budget, a pause or a halt say."""
    namespace, name = qualified(cluster, namespace)
    async with Client(await config.load(target.kubeconfig, target.context)) as client:
        obj = await client.get(CLUSTERS, namespace or client.connection.namespace, name)
        if not (cls := class_of(obj)):
            raise UserError(f"{Ref.of(obj)} has no spec.topology")
        current = await steering.read(client, cls.namespace, cls.name)
        current.index.check(current.policy)
        found = current.rollouts.members(current.policy, [obj])
        if not (waiting := [(each, obj) for each, _ in found if each.behind or each.phase is Phase.ROLLING]):
            raise UserError(f"{Ref.of(obj)} has no change that waits for {current.policy.ref}")
        if not await _confirmed(client, current, waiting, extensions, yes=yes, dry_run=dry_run):
            return 0 if dry_run else 1
        [(member, _)] = waiting
        promotion = await steering.record(client, current, PROMOTION, member.name, [member.content])
    print(printable(steering.described(promotion)))
    if (active := current.policy.active.get(member.name)) and active.state == "Blocked":
        print(printable(f"It may still be blocked: {active.message}"))
    return 0


async def _confirmed(
    client: Client,
    current: Rollout,
    waiting: Sequence[tuple[Member, Object]],
    extensions: OfflineExtensions,
    *,
    yes: bool,
    dry_run: bool,
) -> bool:
    """Shows the plan of what is to be allowed. On a terminal, it then asks."""
    print(f"{current.cls}, revision {named(current.index.target(current.latest.name) or current.latest)}\n", flush=True)
    async with extensions.live(client) as answerer:
        report = await plan_pending(Snapshot(client, answerer), current.rollouts.roster(current.policy), waiting)
    screen.show([*as_text(report), Text()])
    if keys.BRAKE in annotations_of(current.live):
        print(f"No machine is replaced or deleted until annotation {keys.BRAKE} is removed from {current.cls}.\n")
    sys.stdout.flush()
    return not dry_run and (yes or not sys.stdin.isatty() or Confirm.ask("Go ahead?", default=False))


def _roles(current: Rollout, revision: Revision) -> Iterator[str]:
    status = current.policy.class_status(current.cls)
    if status:
        yield from (role for role in ("latest", "target", "stable") if getattr(status, role) == revision.name)
    if revision.undone_to:
        yield "undone"
    elif revision.completed and not (status and status.stable == revision.name):
        yield "completed"

"""`topologist switch`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter, validators

from api.errors import UserError
from reconciler.commands import screen
from reconciler.commands.doctor.command import who_has_which
from reconciler.commands.doctor.diagnosis import Step as Stage
from reconciler.commands.doctor.diagnosis import diagnose
from reconciler.commands.doctor.survey import Survey, survey
from reconciler.commands.extension_flags import NO_EXTENSIONS, OfflineExtensions
from reconciler.commands.flags import DEFAULT_TARGET, Duration, Target
from reconciler.commands.plan.as_text import as_text
from reconciler.commands.switch import gitops, installation, preflight, steps
from reconciler.commands.switch.policies import FIELD_MANAGER
from reconciler.commands.switch.procedures import Differs, Procedure
from reconciler.commands.switch.proof import Proof
from reconciler.commands.terminal import printable
from reconciler.core.handover import InCharge
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sources.snapshot import Snapshot

app = App(name="switch", help="Hand Clusters over from Cluster API's topology controller, or back.")

Names = Annotated[str, Parameter(name="CLUSTER", help="The Clusters to hand over, each as NAME or NAMESPACE/NAME.")]
_STOPPED = 1
_PART_WAY = "The switch stopped part of the way, and `topologist doctor` says where"
_ALLOW = "Settle these first, or accept them with --allow-changes."
_PINS = 'If a RolloutPolicy is the cause, see "switch stops because of old pins" in docs/troubleshooting.md.'


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Flags:
    selector: Annotated[
        str | None, Parameter(name=("--selector", "-l"), help="Hand over the Clusters with these labels.")
    ] = None
    namespace: Annotated[
        str | None,
        Parameter(
            name=("--namespace", "-n"), help="The namespace of the Clusters. Default: that of the kubeconfig's context."
        ),
    ] = None
    all_namespaces: Annotated[
        bool, Parameter(name=("--all-namespaces", "-A"), help="Apply --selector in every namespace.")
    ] = False
    all: Annotated[
        bool,
        Parameter(help="Hand over every Cluster, by changing the ClusterTopology gate of Cluster API's core manager."),
    ] = False
    dry_run: Annotated[bool, Parameter(help="Change nothing; print what Git or the Cluster API Operator needs.")] = (
        False
    )
    yes: Annotated[bool, Parameter(name=("--yes", "-y"), help="Do not ask for confirmation of --all.")] = False
    allow_changes: Annotated[bool, Parameter(help="Go on even if a Cluster would change, or cannot be checked.")] = (
        False
    )
    timeout: Annotated[
        Duration, Parameter(validator=validators.Number(gt=0), help="How long each step may take. Default: 5m.")
    ] = 300


@app.command(sort_key=0)
async def to_topologist(
    *clusters: Names,
    flags: Flags = Flags(),
    upstream_version: Annotated[
        str | None, Parameter(help="The version of Cluster API's core manager, if its image's tag does not say.")
    ] = None,
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Hand Clusters to topologist. Exits with 1, and changes none, if topologist would change one of them."""
    return await _switch(InCharge.TOPOLOGIST, clusters, flags, target, extensions, upstream_version)


@app.command(sort_key=1)
async def to_upstream(
    *clusters: Names,
    flags: Flags = Flags(),
    target: Target = DEFAULT_TARGET,
    extensions: OfflineExtensions = NO_EXTENSIONS,
) -> int:
    """Hand Clusters back to Cluster API. Exits with 1, and changes none, if Cluster API would change one of them."""
    return await _switch(InCharge.CLUSTER_API, clusters, flags, target, extensions, None)


async def _switch(
    to: InCharge, names: Sequence[str], flags: Flags, target: Target, extensions: OfflineExtensions, version: str | None
) -> int:
    _check_flags(names, flags)
    connection = await config.load(target.kubeconfig, target.context)
    async with Client(connection, field_manager=FIELD_MANAGER) as client, extensions.live(client) as answerer:
        found, home = await survey(client), None if flags.all_namespaces else flags.namespace or connection.namespace
        preflight.check_readable(found)
        chosen = None if flags.all else preflight.choose(found, names, flags.selector, home)
        if chosen and to is InCharge.TOPOLOGIST and diagnose(found).step is Stage.HANDED_OVER:
            _say("topologist has every Cluster already.", flags)
            return 0
        await preflight.check(client, found, to, chosen, version)
        if flags.all and not flags.dry_run:
            installation.check_gate_is_ours_to_set(found, on=to is InCharge.CLUSTER_API)
        procedure = Procedure(
            client, partial(Snapshot, client, answerer), to, chosen, allow_changes=flags.allow_changes
        )
        outcome = f"Nothing was handed {'over' if to is InCharge.TOPOLOGIST else 'back'}"
        try:
            proof = await procedure.proof(found)
            outcome = _PART_WAY  # The steps check again, and a Cluster may have changed by then.
            return await _perform(client, procedure, proof, found, flags)
        except Differs as differs:
            screen.show(as_text(differs.report))
            print(f"\n{outcome}. {_ALLOW}")
            if flags.all and to is InCharge.TOPOLOGIST and found.old_pins:
                print(_PINS)
            return _STOPPED


def _check_flags(names: Sequence[str], flags: Flags) -> None:
    if sum((bool(names), flags.selector is not None, flags.all)) != 1:
        raise UserError("give one of these: names of Clusters, -l SELECTOR, or --all")
    if flags.all and (flags.namespace or flags.all_namespaces):
        raise UserError("--all switches the whole management cluster, and takes no namespace; -l chooses within one")
    if flags.all_namespaces and (names or flags.namespace):
        raise UserError("-A goes with -l, and not with -n; a Cluster may be named as NAMESPACE/NAME")


async def _perform(client: Client, procedure: Procedure, proof: Proof, found: Survey, flags: Flags) -> int:
    say = partial(_say, flags=flags)
    who = "topologist" if procedure.to is InCharge.TOPOLOGIST else "Cluster API"
    if not proof.holds:
        for text in as_text(proof.report):
            say(text.plain.rstrip())
    elif proof.clusters:
        say(f"Checked {screen.counted(len(proof.clusters), 'Cluster')}: {who} would change nothing.")
    planned = procedure.steps(found)
    if flags.all or flags.dry_run:
        say("The steps:")
        for number, step in enumerate(planned, 1):
            say(f"  {number}. {step.title}{'' if step.is_due else ' (done)'}")
    if flags.dry_run:
        screen.write(gitops.as_commits(found, procedure.to, for_all=flags.all, is_last=procedure.is_last(found)))
        return 0
    if flags.all and not flags.yes and any(step.is_due for step in planned) and not _is_confirmed():
        say("Nothing was changed.")
        return _STOPPED
    await steps.take(client, found, planned, flags.timeout, say)
    diagnosis = diagnose(await survey(client))
    for line in (*who_has_which(diagnosis), *(f"fault: {each}" for each in diagnosis.faults)):
        say(line)
    return 0


def _is_confirmed() -> bool:
    try:
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        raise UserError("--all asks before it changes anything, and got no answer; add --yes") from None


def _say(line: str, flags: Flags) -> None:
    """Prints a line. With --dry-run, standard output is kept for the YAML."""
    print(printable(line), file=sys.stderr if flags.dry_run else sys.stdout, flush=True)

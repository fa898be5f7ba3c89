"""What `adopt` prints: the plan for a person on standard error, and YAML for Git on standard output."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace

from rich.text import Text

from api import keys
from api.objects import FieldPath, Ref
from reconciler.commands import screen
from reconciler.commands.adopt.request import Proposal
from reconciler.commands.plan.as_text import as_text
from reconciler.commands.plan.effects import Narrator
from reconciler.commands.plan.report import Action, ClusterReport, Report
from reconciler.commands.screen import counted, text
from reconciler.commands.terminal import printable
from reconciler.compat import goyaml
from reconciler.core.adopt import manifests
from reconciler.core.adopt.authorship import former_managers
from reconciler.core.adopt.proof import Adoption
from reconciler.core.desired.metadata import PROTECTED
from reconciler.core.roles import INFRASTRUCTURE_CLUSTER

_SYNCING = {"kustomize-controller": "Flux", "helm-controller": "Flux", "argocd-controller": "Argo CD"}
_BOOKKEEPING = {*(path[-1] for path in PROTECTED), keys.IDENTITY, keys.MACHINE_SET_DEPLOYMENT}
_ROUTINE = "not shown: each object gets the topology's labels, annotations, selectors and field manager, in place"
_LEAVING = "The topology takes these over. Remove them from Git WITHOUT pruning: deleting one deletes machines."
_LEFT = "Each Cluster gets its own copy of these shared templates. Keep them for as long as anything else uses them."


def tell(*lines: Text) -> None:
    with redirect_stdout(sys.stderr):
        screen.show(lines)
    sys.stderr.flush()


def show_plan(proposal: Proposal, narrator: Narrator) -> None:
    simulations = (each.simulation for each in proposal.adoptions if each.simulation and not each.simulation.error)
    notes = dict.fromkeys(note for each in proposal.adoptions for note in _notes(each))
    if reports := [_without_routine(narrator.report(each)) for each in simulations]:
        tell(*as_text(Report(reports, unconfirmed=proposal.unconfirmed, notes=[_ROUTINE, *notes])), Text())
    for each in (each for each in proposal.adoptions if each.topology and not each.steps):
        tell(text(f"{each.survey.ref} has this class already."))
    if refused := [each for each in proposal.adoptions if each.refusals]:
        reasons = (text(f"  {narrator.files.explain(error)}") for each in refused for error in each.refusals)
        tell(
            text((f"{counted(len(refused), 'Cluster')} cannot be adopted, so nothing is written", "bold red")), *reasons
        )
    if not proposal.generated and any(each.topology for each in refused):
        tell(text("If a variable was missed or misread, give it with --variable NAME=VALUE."))


def for_git(proposal: Proposal) -> str:
    clusters = [manifests.cluster_for_git(each.survey.cluster, each.topology or {}) for each in proposal.adoptions]
    surveys = [each.survey for each in proposal.adoptions]
    lists = {
        _LEAVING: [ref for each in surveys for ref in manifests.leaving_git(each)],
        _LEFT: sorted({ref for each in surveys for ref in manifests.left_behind(each)}),
    }
    comments = (line for title, refs in lists.items() if refs for line in ("", title, *map(_item, refs)))
    return goyaml.dump_all([*proposal.generated, *clusters]) + "".join(f"# {line}".rstrip() + "\n" for line in comments)


def _without_routine(report: ClusterReport) -> ClusterReport:
    """Leaves out what every adoption changes in place, so that what is particular to this one stands out."""
    effects = []
    for effect in report.effects:
        if effect.action is not Action.IN_PLACE:
            effects.append(effect)
        elif fields := tuple(each for each in effect.fields if not _is_routine(each.path)):
            effects.append(replace(effect, fields=fields, cause=""))
    return replace(report, effects=tuple(effects))


def _is_routine(path: FieldPath) -> bool:
    return path[-1] in _BOOKKEEPING or path[:2] == ("spec", "selector")


def _item(ref: Ref) -> str:
    return f"  {printable(str(ref))}"


def _notes(adoption: Adoption) -> Iterator[str]:
    survey = adoption.survey
    managers = {entry["manager"] for obj in survey.objects.values() for entry in former_managers(obj)}
    for tool in sorted({_SYNCING[each] for each in managers & _SYNCING.keys()}):
        yield f"{tool} applies these objects: suspend it until Git has the result, or it will undo the adoption"
    if adoption.kept:
        kind = survey.objects[INFRASTRUCTURE_CLUSTER]["kind"]
        yield f"the class does not set these fields of the {kind}, which stay as they are: {', '.join(adoption.kept)}"
    for role in sorted(survey.shared):
        yield f"{Ref.of(survey.objects[role])} is shared, so each user gets a copy, and is paused while it moves to it"
    for check in survey.other_checks.values():
        yield f"{Ref.of(check)} stays outside the topology, and in Git"

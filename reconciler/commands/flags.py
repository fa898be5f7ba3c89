"""Flags that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, Token

from api.duration import parse_duration
from api.errors import UserError
from reconciler.commands.terminal import print_warning
from reconciler.core.gates import Gates

if TYPE_CHECKING:
    from cyclopts.completion import CompletionContext

Files = Annotated[
    tuple[str, ...],
    Parameter(
        name=("--filename", "-f"),
        consume_multiple=True,
        show_default=False,
        help="A file, a directory, or - for standard input. Repeatable.",
    ),
]
Kustomize = Annotated[
    tuple[str, ...],
    Parameter(
        name=("--kustomize", "-k"),
        consume_multiple=True,
        show_default=False,
        help="A kustomization's folder, built with kustomize or else kubectl. Repeatable.",
    ),
]
Unmask = Annotated[
    tuple[str, ...],
    Parameter(
        consume_multiple=False,
        show_default=False,
        help="Print the values of this variable, which are otherwise masked. Repeatable.",
    ),
]
Namespace = Annotated[
    str | None, Parameter(name=("--namespace", "-n"), help="The namespace of objects that name none.")
]
Substitute = Annotated[bool, Parameter(help="Fill ${VAR} placeholders from the environment, as clusterctl does.")]


def require_input(filename: Sequence[str], kustomize: Sequence[str]) -> None:
    if not filename and not kustomize:
        raise UserError("give files with -f, or a kustomization's folder with -k")


def no_effect(flag: str, cause: str) -> None:
    """Warns of a flag that has no effect. It is no error, since scripts may have long passed it."""
    print_warning(f"{flag} has no effect: {cause}")


def _seconds(_: object, tokens: Sequence[Token]) -> float:
    return float(parse_duration(tokens[-1].value))


Duration = Annotated[float, Parameter(converter=_seconds, metavar="DURATION", show_default=False)]


def _gates(_: object, tokens: Sequence[Token]) -> Gates:
    return Gates.parse(",".join(token.value for token in tokens))


FeatureGates = Annotated[
    Gates,
    Parameter(
        converter=_gates,
        accepts_keys=False,
        n_tokens=1,
        show_default=False,
        help="The feature gates to set, such as TemplateMetadata=true,RuntimeSDK=true. Default: all are off.",
    ),
]
NO_GATES = Gates()


def _cluster_names(context: "CompletionContext") -> list[str]:
    from reconciler.commands.completion import cluster_names  # Imported late, as it loads the API client.

    return cluster_names(context)


ClusterName = Annotated[str, Parameter(completer=_cluster_names)]


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True, kw_only=True)
class Target:
    """Which management cluster to talk to."""

    kubeconfig: Annotated[
        str | None, Parameter(help="The kubeconfig file. Default: KUBECONFIG, ~/.kube/config, or the Pod's account.")
    ] = None
    context: Annotated[str | None, Parameter(help="The kubeconfig's context to use. Default: its current context.")] = (
        None
    )

    def unused(self, cause: str) -> None:
        """Warns of each flag that was given, where no cluster is read."""
        for flag, value in ("--kubeconfig", self.kubeconfig), ("--context", self.context):
            if value is not None:
                no_effect(flag, cause)


DEFAULT_TARGET = Target()


def qualified(name: str, namespace: str | None) -> tuple[str | None, str]:
    """Returns the namespace and the name for an argument NAME or NAMESPACE/NAME, beside the flag --namespace."""
    prefix, _, name = name.rpartition("/")
    return prefix or namespace, name

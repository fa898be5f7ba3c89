"""Flags that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, Token

from api.duration import parse_duration
from reconciler.core.gates import Gates

Files = Annotated[
    list[str],
    Parameter(
        name=("--filename", "-f"),
        consume_multiple=True,
        help="A file, a directory, or - for standard input. Repeatable.",
    ),
]
Namespace = Annotated[
    str | None, Parameter(name=("--namespace", "-n"), help="The namespace of objects that name none.")
]
Substitute = Annotated[bool, Parameter(help="Fill placeholders from the environment, as clusterctl does.")]


def _seconds(_: object, tokens: Sequence[Token]) -> float:
    return float(parse_duration(tokens[-1].value))


Duration = Annotated[float, Parameter(converter=_seconds, show_default=False)]


def _gates(_: object, tokens: Sequence[Token]) -> Gates:
    return Gates.parse(",".join(token.value for token in tokens))


FeatureGates = Annotated[
    Gates,
    Parameter(
        converter=_gates,
        accepts_keys=False,
        n_tokens=1,
        show_default=False,
        help="Such as TemplateMetadata=true,RuntimeSDK=true.",
    ),
]
NO_GATES = Gates()


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True, kw_only=True)
class Target:
    """Which management cluster to talk to."""

    kubeconfig: Annotated[str | None, Parameter(help="Default: KUBECONFIG, ~/.kube/config, or the Pod's account.")] = (
        None
    )
    context: Annotated[str | None, Parameter(help="The kubeconfig's context to use.")] = None


DEFAULT_TARGET = Target()


def qualified(name: str, namespace: str | None) -> tuple[str | None, str]:
    """Returns the namespace and the name for an argument NAME or NAMESPACE/NAME, beside the flag --namespace."""
    prefix, _, name = name.rpartition("/")
    return prefix or namespace, name

"""Which Clusters a command is about, chosen as with `kubectl get`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from cyclopts import Parameter

from api import keys
from api.errors import UserError
from api.objects import Object, name_of
from api.selector import parse_selector
from reconciler.commands.flags import qualified
from reconciler.core.desired.blueprint import class_of
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.sources.caches import CLUSTERS


@Parameter(name="*", group="Selection")
@dataclass(frozen=True, kw_only=True)
class Selection:
    namespace: Annotated[
        str | None,
        Parameter(
            name=("--namespace", "-n"), help="The namespace of the Clusters. Default: that of the kubeconfig's context."
        ),
    ] = None
    all_namespaces: Annotated[bool, Parameter(name=("--all-namespaces", "-A"), help="Cover every namespace.")] = False
    selector: Annotated[
        str | None,
        Parameter(name=("--selector", "-l"), help="Only the Clusters with these labels, such as env=prod,tier!=free."),
    ] = None

    def with_names(self, arguments: Sequence[str]) -> tuple["Selection", list[str]]:
        """Splits arguments NAME or NAMESPACE/NAME into the selection of their namespace, and the names."""
        pairs = [qualified(each, self.namespace) for each in arguments]
        first, *others = {namespace for namespace, _ in pairs} or [self.namespace]
        if others:
            raise UserError("the Clusters must be in one namespace; -A with their names alone covers several")
        chosen = self if first == self.namespace else replace(self, namespace=first, all_namespaces=False)
        return chosen, [name for _, name in pairs]

    def scope(self, client: Client) -> str | None:
        """Returns the namespace to read, or None for all."""
        return None if self.all_namespaces else self.namespace or client.connection.namespace

    def place(self, client: Client) -> str:
        return f" in namespace {scope}" if (scope := self.scope(client)) else ""

    async def clusters(self, client: Client, names: Sequence[str], *, required: bool = True) -> list[Object]:
        """Lists the selected Clusters that have a topology. If `required`, each of `names` must be one of them."""
        parse_selector(self.selector or "")  # Its error says what is wrong; the API server's would be hidden.
        try:
            listed = await client.list(CLUSTERS, self.scope(client), selector=self.selector or "")
        except NotFound:
            raise UserError(f"{client.connection.server} does not serve Clusters at {keys.API_VERSION}") from None
        found = [each for each in listed if class_of(each) and (not names or name_of(each) in names)]
        if required and (missing := sorted(set(names) - set(map(name_of, found)))):
            labelled = " and those labels" if self.selector else ""
            raise UserError(f"there is no Cluster {', '.join(missing)} with a topology{labelled}{self.place(client)}")
        return found

    def nothing(self, client: Client) -> str:
        """Says that no Cluster was selected."""
        hint = "" if self.all_namespaces else "; -A lists all namespaces"
        return f"No Cluster{' with those labels' if self.selector else ''} has a topology{self.place(client)}{hint}."


EVERY_CLUSTER = Selection()

"""Flags of `run`: living beside Cluster API's core manager."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from reconciler.controllers.guard import UpstreamGuard
from reconciler.controllers.manager import Manager
from reconciler.controllers.migration import ClassMigration
from reconciler.sources.managers import CORE_NAMESPACE


@Parameter(name="*", group="Cluster API")
@dataclass(frozen=True, kw_only=True)
class SwitchFlags:
    core_namespace: Annotated[
        str, Parameter(help="Where its core manager runs. Nothing is written while that has ClusterTopology on.")
    ] = CORE_NAMESPACE

    def install(self, manager: Manager) -> None:
        if manager.settings.observe:
            return
        UpstreamGuard(manager, self.core_namespace or CORE_NAMESPACE).install()
        # To call a migration finished, one must have seen the classes of every namespace.
        if not manager.settings.namespaces:
            ClassMigration(manager).install()

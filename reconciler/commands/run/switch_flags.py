"""Flags of `run`: living beside Cluster API's core manager."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from reconciler.controllers.guard import UpstreamGuard
from reconciler.controllers.manager import Runtime
from reconciler.controllers.migration import ClassMigration
from reconciler.sources.managers import CORE_NAMESPACE


@Parameter(name="*", group="Cluster API")
@dataclass(frozen=True, kw_only=True)
class SwitchFlags:
    core_namespace: Annotated[
        str, Parameter(help="Where its core manager runs. Nothing is written while that has ClusterTopology on.")
    ] = CORE_NAMESPACE

    def install(self, runtime: Runtime) -> None:
        if runtime.settings.observe:
            return
        UpstreamGuard(runtime, self.core_namespace or CORE_NAMESPACE).install()
        # To call a migration finished, one must have seen the classes of every namespace.
        if not runtime.settings.namespaces:
            ClassMigration(runtime).install()

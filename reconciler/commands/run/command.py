"""`topologist run`."""

import asyncio
import logging
import signal
import sys
from typing import Annotated

import structlog
import uvloop
from cyclopts import Parameter, validators

from api.selector import parse_selector
from reconciler.commands.extension_flags import ExtensionFlags
from reconciler.commands.flags import DEFAULT_TARGET, NO_GATES, Duration, FeatureGates, Target
from reconciler.commands.run.flags import AdmissionFlags, DiagnosticsFlags, ElectionFlags
from reconciler.commands.run.wiring import new_manager
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sources.managers import CORE_NAMESPACE
from reconciler.sources.settings import Settings

_DEBUG_FROM = 4  # As in Kubernetes' own components.
_POSITIVE = validators.Number(gt=0)
_NOT_NEGATIVE = validators.Number(gte=0)


def run(
    *,
    namespace: Annotated[list[str] | None, Parameter(name=("--namespace", "-n"), consume_multiple=False)] = None,
    cluster_selector: str = "",
    watch_filter: str = "",
    observe: bool = False,
    feature_gates: FeatureGates = NO_GATES,
    clustertopology_concurrency: Annotated[int, Parameter(validator=_POSITIVE)] = 50,
    clusterclass_concurrency: Annotated[int, Parameter(validator=_POSITIVE)] = 10,
    sync_period: Annotated[Duration, Parameter(validator=_POSITIVE)] = 600,
    template_quiet_period: Annotated[Duration, Parameter(validator=_NOT_NEGATIVE)] = 5,
    kube_api_qps: Annotated[float, Parameter(validator=_NOT_NEGATIVE)] = 0,
    kube_api_burst: Annotated[int, Parameter(validator=_POSITIVE)] = 200,
    verbosity: Annotated[int, Parameter(name=("--v", "-v"))] = 2,
    target: Target = DEFAULT_TARGET,
    election: ElectionFlags = ElectionFlags(),
    diagnostics: DiagnosticsFlags = DiagnosticsFlags(),
    admission: AdmissionFlags = AdmissionFlags(),
    extensions: ExtensionFlags = ExtensionFlags(),
    core_namespace: Annotated[str, Parameter(group="Cluster API")] = CORE_NAMESPACE,
) -> None:
    """Reconcile every Cluster that has a topology, and every ClusterClass.

    Parameters
    ----------
    namespace
        Reconcile only the Clusters of this namespace. Repeatable. Default: every namespace.
    cluster_selector
        Reconcile only the Clusters that match this label selector.
    watch_filter
        Reconcile only the Clusters and classes whose label cluster.x-k8s.io/watch-filter has this value.
    observe
        Change nothing; count each Cluster as identical, different or not evaluated.
    clustertopology_concurrency
        How many Clusters are reconciled at a time. A change to a class takes a sixth of that, or 8.
    clusterclass_concurrency
        How many ClusterClasses are reconciled at a time.
    sync_period
        How often everything is reconciled, even if nothing has changed. Default: 10m.
    template_quiet_period
        How long an edit to a class's template waits for other edits of the same GitOps sync. Default: 5s.
    kube_api_qps
        The most requests a second to the API server; 0 leaves the limit to the API server.
    kube_api_burst
        How many requests may exceed --kube-api-qps in a burst.
    verbosity
        The log level. From 4 up, debug lines are logged.
    core_namespace
        The namespace of Cluster API's core manager. While its ClusterTopology gate is on, only Clusters that were
        handed over are written to.
    """
    _configure_logs(verbosity)
    settings = Settings(
        gates=feature_gates,
        namespaces=tuple(sorted({name for given in namespace or () for name in given.split(",") if name})),
        cluster_selector=cluster_selector,
        watch_filter=watch_filter,
        observe=observe,
        concurrency=clustertopology_concurrency,
        class_concurrency=clusterclass_concurrency,
        sync_period=sync_period,
        template_quiet_period=template_quiet_period,
        core_namespace=core_namespace or CORE_NAMESPACE,
    )
    parse_selector(settings.selector)

    async def serve() -> None:
        connection = await config.load(target.kubeconfig, target.context)
        async with Client(connection, kube_api_qps, kube_api_burst) as client:
            manager = new_manager(client, settings, election.elector(client, settings), admission, extensions)
            for number in signal.SIGTERM, signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(number, manager.stop)
            await manager.run(*diagnostics.services(manager, connection))

    uvloop.run(serve())


def _configure_logs(verbosity: int) -> None:
    on_terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if on_terminal else "iso", utc=not on_terminal),
            structlog.dev.ConsoleRenderer(repr_native_str=True) if on_terminal else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.DEBUG if verbosity >= _DEBUG_FROM else logging.INFO
        ),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )

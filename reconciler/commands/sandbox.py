"""The `sandbox` command."""

import contextlib
import shlex
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from api.errors import UserError

if TYPE_CHECKING:
    from reconciler.sandbox.session import Sandbox

_GUIDE = """\
The sandbox is ready at {url}. In another terminal:

  export KUBECONFIG={kubeconfig}
  export PATH={binaries}:"$PATH"

Create the example class and a Cluster, and see what was made of them:

  kubectl apply -f {example}
  kubectl get cluster-api

Upgrade it, and watch its Machines being replaced:

  kubectl patch cluster demo --type merge -p '{{"spec":{{"topology":{{"version":"v1.34.0"}}}}}}'
  kubectl get machines --watch

Cluster API does not run here. A stand-in makes the Machines, and no host is behind them.
A Machine whose image or size has "broken" in its name never becomes healthy.

Controller's log: {log}
Metrics:          http://127.0.0.1:{metrics_port}/metrics

Ctrl-C stops the sandbox and deletes everything in it."""


def sandbox(*run_flags: str) -> None:
    """Try the controller on a throwaway API server on loopback, with an example provider.

    Fetches etcd and kube-apiserver from conda-forge once, unless K8S_BIN names a folder that holds them.

    Parameters
    ----------
    run_flags
        Flags for `topologist run`, after `--`.
    """
    if not all(map(find_spec, ("cryptography", "rattler"))):
        raise UserError("the sandbox needs an optional extra: install topologist again as 'topologist[sandbox]'")
    # Imported here, as every other command must work without the extra.
    from reconciler.sandbox.process import exit_on_signals
    from reconciler.sandbox.session import running_sandbox

    exit_on_signals()
    print("Starting etcd, kube-apiserver and the controller...", file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt), running_sandbox(run_flags) as running:
        print(_guide(running), flush=True)
        running.serve()


def _guide(running: "Sandbox") -> str:
    from reconciler.sandbox import example

    server, controller = running.server, running.controller
    paths = {"kubeconfig": server.kubeconfig, "binaries": server.binaries, "example": example.FOLDER}
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    return _GUIDE.format(url=server.url, log=controller.log, metrics_port=controller.metrics_port, **quoted)

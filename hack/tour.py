"""What `hack/demo` shows: the commands of docs/tutorial.md, run in a sandbox.

They read the Machines back from the API server after each change. The demo fails unless each command ends and prints as
the page says.
"""

import contextlib
import os
import re
import shutil
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from api.errors import UserError
from hack.page import Step, read_steps
from reconciler.commands.terminal import print_error
from reconciler.sandbox.controller import environment
from reconciler.sandbox.process import Process, exit_on_signals, private_folder, wait_for
from reconciler.sandbox.tools import kubernetes_bin

ROOT = Path(__file__).resolve().parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
# These only read. A person runs them later than we do, so they are repeated until the fleet has caught up.
_READS = ("kubectl get ", "topologist status", "topologist history ")
_CATCH_UP_SECONDS, _STEP_SECONDS = 30, 180

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


class Terminal:
    """Runs steps in a folder that stands for the checkout, so that they leave nothing in the real one."""

    def __init__(self, folder: Path) -> None:
        (folder / "reconciler").symlink_to(ROOT / "reconciler")
        self._folder, self._exports = folder, ""
        binaries = str(kubernetes_bin())
        path = os.pathsep.join((sysconfig.get_path("scripts"), binaries, os.environ["PATH"]))
        if not shutil.which("kubectl", path=path):
            raise UserError("the demo needs kubectl, on PATH or in the folder that K8S_BIN names")
        # Until the sandbox names its kubeconfig, no command may reach one of the user's own clusters.
        self._environment = environment(folder / "no-kubeconfig") | {
            "PATH": path,
            "K8S_BIN": binaries,  # The user's may be relative to another folder.
            "KUBECACHEDIR": str(folder / "cache"),
            "COLUMNS": "200",
            "TZ": "UTC",
        }
        for name in "FORCE_COLOR", "TTY_COMPATIBLE":
            self._environment.pop(name, None)

    @contextlib.contextmanager
    def sandbox(self, step: Step) -> Iterator[None]:
        with self._start(f"exec {step.script}", "sandbox") as running:

            def exports() -> list[str]:
                running.check()
                return re.findall(r"^  (export .*)", running.logs, re.MULTILINE)

            self._exports = "\n".join(wait_for("the sandbox", exports, timeout=_STEP_SECONDS))
            try:
                yield
            finally:
                running.stop()

    def run(self, step: Step) -> None:
        deadline = time.monotonic() + (_CATCH_UP_SECONDS if step.script.startswith(_READS) else 0)
        while True:
            with self._start(step.script, "step") as running:
                wait_for("the command to end", lambda: running.returncode is not None, timeout=_STEP_SECONDS)
            faults = step.differences(running.logs)
            if running.returncode != step.exit_status:
                faults.insert(0, f"it exited with {running.returncode}, not {step.exit_status}")
            if not faults or time.monotonic() > deadline:
                break
        console.print(running.logs)
        if faults:
            error = UserError(f"the last command did not do what {TUTORIAL.name} says under {step.heading!r}")
            error.add_note("\n".join(faults))
            raise error

    def _start(self, script: str, name: str) -> Process:
        log = self._folder / f"{name}.log"
        log.unlink(missing_ok=True)
        argv = ["/bin/sh", "-ec", f'cd "$1"\n{self._exports}\n{script}', "sh", str(self._folder)]
        return Process(f"the {name}", argv, log, self._environment)


def play(steps: Sequence[Step]) -> None:
    with private_folder() as folder, contextlib.ExitStack() as stack:
        terminal, heading = Terminal(folder), ""
        for step in (each for each in steps if each.mark != "setup"):
            if step.heading != heading:
                console.rule(heading := step.heading, align="left")
            console.print(step.script.rstrip(), style="bold cyan")
            if step.mark == "sandbox":
                stack.enter_context(terminal.sandbox(step))
            else:
                terminal.run(step)


def main() -> None:
    exit_on_signals()
    try:
        play(read_steps(TUTORIAL.read_text(encoding="utf-8")))
    except UserError as error:
        print_error(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    console.print("The sandbox is gone. To take these steps yourself, follow docs/tutorial.md.")


if __name__ == "__main__":
    main()

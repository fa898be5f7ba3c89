"""Child processes and temporary folders that do not outlive us, even if we are killed."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from api.errors import UserError

T = TypeVar("T")

_ports_given: set[int] = set()


def free_port() -> int:
    """Returns a loopback port that is free now, and that this process has not been given before."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_for(what: str, check: Callable[[], T | None], timeout: float = 120, interval: float = 0.05) -> T:
    """Polls until `check` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise UserError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(interval)
    return result


def exit_on_signals() -> None:
    """Makes SIGTERM and SIGHUP unwind the stack as Ctrl-C does, so that `with` blocks clean up."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)


def _when_we_die(script: str, *args: str, process_group: int = 0) -> subprocess.Popen[bytes]:
    """Starts a shell that runs `script` once its input closes. The kernel closes it however this process ends."""
    argv = ["/bin/sh", "-c", f"read -r _; {script}", "sh", *args]
    null = subprocess.DEVNULL
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=null, stderr=null, process_group=process_group)


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """Creates a temporary folder that only this user can read."""
    with (
        tempfile.TemporaryDirectory(prefix="topologist-") as folder,
        # The pause lets the children that write there die first.
        _when_we_die('sleep 1; rm -rf -- "$1"', folder) as guard,
    ):
        try:
            yield Path(folder)
        finally:
            guard.kill()


class Process:
    """A program in a process group of its own, with its output appended to a file."""

    def __init__(self, name: str, argv: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.name, self.log = name, log
        with log.open("ab") as out:
            try:
                self._child = subprocess.Popen(
                    argv, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=env, process_group=0
                )
            except OSError as error:
                raise UserError(f"cannot start {argv[0]}: {error.strerror}") from error
        self.pid = self._child.pid
        self._guard = _when_we_die("kill -KILL 0", process_group=self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def returncode(self) -> int | None:
        return self._child.poll()

    @property
    def logs(self) -> str:
        return self.log.read_text(errors="replace")

    def check(self) -> None:
        """Raises if the program has ended, quoting the last lines of its output."""
        if self.returncode is not None:
            last_lines = "\n".join(self.logs.splitlines()[-15:])
            error = UserError(f"{self.name} ended with status {self.returncode}")
            error.add_note(last_lines)
            raise error

    def wait(self, timeout: float = 30) -> int:
        return self._child.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """Sends SIGTERM and returns the exit status, which is -9 if it had to be killed after all."""
        self._child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(timeout)
        self.kill()
        return self.wait()

    def kill(self) -> None:
        # While the guard is unreaped it holds the group's id, so that no other group can have it.
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._guard.communicate()
        self._child.wait()

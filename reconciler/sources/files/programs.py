"""Runs the user's own kustomize or git."""

import subprocess
from collections.abc import Mapping, Sequence

from api.errors import UserError

TIMEOUT_SECONDS = 300
_LINES_KEPT = 10


class ProgramFailed(UserError):
    """A program exited with an error. The end of what it printed is in the message."""


def run(argv: Sequence[str], what: str, env: Mapping[str, str] | None = None) -> bytes:
    """Returns a program's output. `what` begins the message of an error."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=TIMEOUT_SECONDS, check=False
        )
    except OSError as error:
        raise UserError(f"{what}: cannot run {argv[0]}: {error.strerror}; install it, or put it on PATH") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{what}: {argv[0]} did not finish within {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        said = [line.strip() for line in lines if line.strip() and not line.startswith("# Warning")]
        said = [line for line in said if line.startswith("panic:")] or said  # A Go program's stack says nothing.
        raise ProgramFailed(f"{what}: {' '.join(said[-_LINES_KEPT:]) or f'exit status {done.returncode}'}")
    return done.stdout

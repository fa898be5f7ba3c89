"""Nothing that the sandbox starts outlives it."""

import subprocess
import sys
from pathlib import Path

import pytest

from api.errors import UserError
from reconciler.sandbox.process import Process
from tests.support.waiting import eventually

PARENT = """
import time
from reconciler.sandbox.process import Process, private_folder
with private_folder() as folder, Process("child", ["sleep", "300"], folder / "log") as child:
    print(child.pid, folder, flush=True)
    time.sleep(300)
"""


def is_running(pid):
    """A dead process that nothing has reaped yet has a state, Z."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_a_killed_parent_leaves_no_child_and_no_folder():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        try:
            pid, folder = parent.stdout.readline().strip().split(" ", 1)
            assert is_running(pid)
            assert Path(folder).stat().st_mode & 0o777 == 0o700
        finally:
            parent.kill()
    eventually(lambda: not is_running(pid) and not Path(folder).exists())


def test_a_child_that_ends_is_reported_with_its_last_words(tmp_path):
    with Process("the child", ["sh", "-c", "echo no such flag >&2; exit 3"], tmp_path / "log") as child:
        child.wait()
        with pytest.raises(UserError, match="the child ended with status 3\nno such flag"):
            child.check()


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(UserError, match=r"cannot start .*absent: No such file"):
        Process("the child", [tmp_path / "absent"], tmp_path / "log")

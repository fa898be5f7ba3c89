"""The commands within the test's own process, which spares each call a second of imports."""

import functools
import os

import pytest

from reconciler.commands.app import app
from tests.support import example
from tests.support.previews import Result, build, changed, inputs
from tests.support.repository import GIT_ENVIRONMENT, Repository, kustomize_binary


@pytest.fixture
def command(capsys):
    """`command.err` is the standard error of the last call."""

    def run(*arguments):
        capsys.readouterr()
        code = app(list(map(str, arguments)), result_action="return_value", exit_on_error=False)
        out, run.err = capsys.readouterr()
        return Result(code or 0, out, run.err)

    return run


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """The example repository as the working directory, with kustomize on PATH."""
    monkeypatch.setenv("PATH", str(kustomize_binary().parent), prepend=os.pathsep)
    for name, value in (GIT_ENVIRONMENT | {"GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}).items():
        monkeypatch.setenv(name, value)
    made = Repository(tmp_path / "a fleet")
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture
def write(tmp_path):
    return lambda objects, name="after.yaml": example.write(tmp_path / name, list(objects))


@pytest.fixture
def against(command, write):
    """against(edits), or with `before` and `after`: `plan` from files, as JSON unless the flags say otherwise."""

    def run(edits=None, *flags, before=None, after=None):
        before = before or inputs()
        old, new = write(before.values(), "before.yaml"), write(changed(after or before, edits or {}).values())
        return command("plan", "-f", new, "--against", old, *(flags if "-o" in flags else (*flags, "-o", "json")))

    return run


@pytest.fixture
def viewer(user):
    return user()


@pytest.fixture
def live(command, viewer):
    def run(*arguments, user=viewer):
        return command(*arguments, "--kubeconfig", user.kubeconfig)

    return run


@pytest.fixture
def plan(live, write):
    def run(objects, *flags, **options):
        return live("plan", "-f", write(objects), *(flags if "-o" in flags else (*flags, "-o", "json")), **options)

    return run


@pytest.fixture
def start(controller):
    return functools.partial(controller, "--template-quiet-period=0s")


@pytest.fixture
def built(api, start):
    """Leaves no controller running, so that the test decides what is pending."""

    def run(objects=None, *flags):
        running = start(*flags)
        build(api, running, objects or inputs())
        running.stop()

    return run

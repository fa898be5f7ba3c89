import pytest

from reconciler.commands.app import app


@pytest.fixture
def adopt(capsys):
    """Runs `adopt` in this process, and returns its exit status, the YAML and the plan."""

    def run(*arguments):
        capsys.readouterr()
        code = app(["adopt", *map(str, arguments)], result_action="return_value", exit_on_error=False)
        return code, *capsys.readouterr()

    return run

"""`--help` and shell completion."""

import re
import subprocess

import pytest
from rich.console import Console

from reconciler.commands.app import app


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize("name", ["run", "status", "rollout status"])
def test_help_keeps_each_flag_whole_and_calls_a_duration_one(capsys, columns, name):
    app.help_print(name.split(), console=Console(width=columns))
    out = capsys.readouterr().out
    arguments = app.parse_commands(name.split())[1][-1].assemble_argument_collection()
    flags = {flag for each in arguments if each.show for flag in each.names if re.match("--(?!no-|empty-)", flag)}
    assert flags <= set(out.split())
    assert set(re.findall(r"(--[\w-]+) FLOAT", out)) <= {"--kube-api-qps"}
    assert ("DURATION" in out) == (name != "status")


def test_bash_completes_commands_flags_and_choices(command, tmp_path):
    (script := tmp_path / "completion").write_text(command("completion", "bash").out)

    def offered(*words):
        complete = 'source "$0"; COMP_WORDS=(topologist "$@"); COMP_CWORD=$#; _topologist; echo "${COMPREPLY[@]}"'
        return subprocess.run(["bash", "-c", complete, script, *words], capture_output=True, text=True).stdout.split()

    assert offered("dr") == ["drift"]
    assert offered("rollout", "un") == ["undo"]
    assert offered("status", "--be") == ["--behind"]
    assert offered("status", "-o", "") == ["wide", "json", "yaml", "name"]

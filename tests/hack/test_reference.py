"""The generated reference has what the code has, and nothing else. tests/api checks that it is current."""

import re
from pathlib import Path

from reconciler.commands.app import app

REFERENCE = Path(__file__).parents[2] / "docs/reference"


def commands(group=app, path=()):
    for name in (each for each in group if not each.startswith("-")):
        if group[name].default_command:
            yield (*path, name)
        else:
            yield from commands(group[name], (*path, name))


def test_each_command_has_exactly_its_flags_and_each_flag_has_help():
    _, *parts = re.split(r"^#+ topologist (.+)$", (REFERENCE / "cli.md").read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert ("rollout", "undo") in commands()
    for path in commands():
        chain = app.parse_commands(path)[1]
        arguments = chain[-1].assemble_argument_collection(default_parameter=app.default_parameter)
        flags = {name for each in arguments if each.show for name in each.names if name.startswith("-")}
        entries = re.findall(r"^\* `([^`]+)`:(.*)", sections[" ".join(path)], re.MULTILINE)
        assert {word for names, _ in entries for word in re.split(",? ", names) if word.startswith("-")} == flags, path
        assert [names for names, text in entries if not re.match(r" (?!Default:)[\w`-]", text)] == [], path


def test_a_field_has_its_type_its_default_and_its_description():
    page = (REFERENCE / "api.md").read_text()
    assert re.findall("^## (.*)", page, re.MULTILINE) == [
        "RolloutPolicy",
        "ClassRevision",
        "ReplacementRule",
        "ClusterHistory",
    ]
    assert "| `spec.maxConcurrent` | integer or string | `1` | How many Clusters may replace" in page
    assert "| `spec.classes` | list of string | Required | " in page
    assert "| `spec.waves[].windows[].timeZone` | string | `UTC` | The time zone" in page
    assert "| `spec.waves[].approval` | `Automatic` or `Manual` |  | " in page

"""Templates give the output that Go 1.26 and Sprig 3.3.0 gave for them, over cases/data.json.

A row of cases/*.jsonl has a template and either its output or the stage at which Go failed.
"""

import json
import re
from pathlib import Path

import pytest

from reconciler.compat.gotemplate import TemplateError, parse
from reconciler.compat.gotemplate.builtins import BUILTINS
from reconciler.compat.gotemplate.sprig import SPRIG

CASES = Path(__file__).parent / "cases"
TABLES = {path.stem: [json.loads(line) for line in path.read_bytes().splitlines()] for path in CASES.glob("*.jsonl")}
each_table = pytest.mark.parametrize("table", sorted(TABLES))


def load_data():
    return json.loads((CASES / "data.json").read_bytes())


def compile_row(table, row):
    return parse(row["template"], sprig=table != "naming", strict=table == "naming")


def outcome(table, row, data):
    stage = "parse"
    try:
        template = compile_row(table, row)
        stage = "render"
        return {"template": row["template"], "output": template.render(data)}
    except TemplateError:
        return {"template": row["template"], "fails": stage}


@each_table
def test_outcomes_are_gos_and_leave_the_data_unchanged(table):
    data = load_data()
    for row in TABLES[table]:
        assert outcome(table, row, data) == row
    assert json.dumps(data) == json.dumps(load_data())


@each_table
def test_data_outside_the_references_cannot_change_the_output(table):
    data = load_data()
    for row in TABLES[table]:
        if "output" in row:
            template = compile_row(table, row)
            assert template.render(only(data, template.references)) == row["output"], row["template"]


def only(value, paths):
    if () in paths or not isinstance(value, dict):
        return value
    below = {key: {path[1:] for path in paths if path[0] == key} for key in value}
    return {key: only(value[key], rest) for key, rest in below.items() if rest}


def test_every_function_has_a_case_that_succeeds():
    working = " ".join(row["template"] for rows in TABLES.values() for row in rows if "output" in row)
    never_succeed = {"call", "fail"}
    assert {*BUILTINS, *SPRIG} - set(re.findall(r"\w+", working)) <= never_succeed


def test_keys_and_values_come_in_key_order_where_go_is_random():
    assert parse("{{ keys . }} {{ values . }}").render({"b": 1, "c": 2, "a": 3}) == "[a b c] [3 1 2]"


def test_a_rendering_leaves_nothing_behind_for_the_next():
    template = parse('{{ $d := dict }}{{ len $d }}{{ $_ := set $d "a" 1 }}{{ len . }}{{ $_ := set . "a" 1 }}')
    assert [template.render({}) for _ in range(2)] == ["00", "00"]

"""Errors give the line and the cause, and never a value from the data."""

import itertools
from pathlib import Path

import pytest

from reconciler.compat.gotemplate import TemplateError, parse
from reconciler.compat.gotemplate.builtins import BUILTINS
from reconciler.compat.gotemplate.sprig import REFUSED, SPRIG


def message(template, data=None, **options):
    with pytest.raises(TemplateError) as caught:
        parse(template, **options).render(data or {})
    return str(caught.value)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("a\n{{ nope }}", 'line 2: function "nope" is not defined'),
        ("a\n{{ if .n }}\nb\n", "line 2: if has no {{end}}"),
        ("{{/*\n*/}}\n{{- `\n` -}}\n{{ .n\n", "line 5: unclosed action"),
        ("{{ .a-b }}", "line 1: bad character '-' after .a; read a key with a dash"),
        ("\n\n{{ .n.x }}", "line 3: can't evaluate field x in type float64"),
        ("{{ .n\n| upper }}", "line 2: upper: argument 1 has the wrong type: expected string, got float64"),
        ("{{ b64enc .absent }}", "line 1: b64enc: argument 1 is missing or null"),
        ("{{ eq .n 3 }}", "line 1: eq: incompatible types for comparison: float64 and int; numbers in the data"),
        ('{{ define "t" }}\n{{ div 1 0 }}{{ end }}\n{{ template "t" }}', "line 2: div: division by zero"),
        ('{{ fail "set a region" }}', "line 1: fail: set a region"),
        ('{{ "set a region" | fail }}', "line 1: fail: set a region"),
        ('{{ trunc 1 "é" }}', "line 1: the output is not valid UTF-8"),
    ],
)
def test_message(template, expected):
    assert message(template, {"n": 3}).startswith(expected)


def test_a_strict_template_names_the_missing_key():
    assert message("{{ .a.b }}", {"a": {}}, strict=True) == "line 1: map has no entry for key 'b'"


@pytest.mark.parametrize("value", [10**400, "\ud800"], ids=["a huge integer", "a lone surrogate"])
def test_data_that_is_not_json_is_an_error(value):
    assert "JSON cannot carry" in message("{{ len .a }}", {"a": value})


def test_no_function_quotes_its_arguments_or_writes_to_stderr(capfd):
    secret = "(%hunter2"
    data = {"s": secret, "n": 424242, "l": [secret], "m": {secret: secret, "host": [secret]}}
    operands = [".s", ".n", "(int .n)", ".l", ".m"]
    messages = []
    for name, function in {**BUILTINS, **SPRIG}.items():
        typed = {"string": [".s"], "int": ["-424242"], "map": [".m"], "any": operands}
        choices = [typed.get(kind.removesuffix("..."), [".s"]) for kind in function.signature.split()]
        for arguments in itertools.product(*choices):
            try:
                parse(f"{{{{ {name} {' '.join(arguments)} }}}}").render(data)
            except TemplateError as error:
                messages.append(str(error))
    assert len(messages) > 100
    assert [text for text in messages if "hunter2" in text or "424242" in text] == []
    assert capfd.readouterr().err == ""


def test_refused_functions_are_refused_by_name_even_if_unreached_and_are_documented():
    manual = (Path(__file__).parents[3] / "docs" / "reference" / "templates.md").read_text()
    for name, reason in REFUSED.items():
        assert message(f"{{{{ if false }}}}{{{{ {name} }}}}{{{{ end }}}}").endswith(f'"{name}" is refused: {reason}')
        assert f"`{name}`" in manual

"""The paths that a template is found to read."""

import pytest

from reconciler.compat.gotemplate import parse


@pytest.mark.parametrize(
    ("template", "paths"),
    [
        pytest.param("text {{ 1 }}", [], id="a constant reads nothing"),
        pytest.param("{{ .a.b }}{{ $.c | upper }}", ["a.b", "c"], id="fields"),
        pytest.param("{{ if .a }}{{ .b }}{{ else }}{{ .c }}{{ end }}", ["a", "b", "c"], id="every branch counts"),
        pytest.param("{{ with .a }}{{ .b }}{{ else }}{{ .c }}{{ end }}", ["a", "a.b", "c"], id="with moves the dot"),
        pytest.param("{{ range $x := .a }}{{ .b }}{{ $x.c }}{{ $.d }}{{ end }}", ["a", "d"], id="range reads it all"),
        pytest.param("{{ $r := . }}{{ $x := $r.a }}{{ $x.b }}", ["a.b"], id="variables are followed"),
        pytest.param("{{ $x := .a }}", ["a"], id="a variable that is never used"),
        pytest.param("{{ $x := .a }}{{ $x = .b }}{{ $x.c }}", ["a.c", "b"], id="an assigned value is read whole"),
        pytest.param('{{ index . "a-b" "c" }}{{ (index .d "e").f }}', ["a-b.c", "d.e.f"], id="literal keys"),
        pytest.param("{{ index .a .b }}", ["a", "b"], id="a computed key"),
        pytest.param('{{ get . "a" }}{{ hasKey . "b" }}{{ dig "c" "d" .e . }}', ["a", "b", "c.d", "e"], id="lookups"),
        pytest.param('{{ define "t" }}{{ .b }}{{ $.c }}{{ end }}{{ template "t" .a }}', ["a.b", "a.c"], id="a call"),
        pytest.param('{{ define "t" }}{{ .a }}{{ end }}', [], id="a template that is never called"),
        pytest.param("{{ with . }}{{ .a }}{{ end }}", ["a"], id="testing the root is no escape"),
        pytest.param("{{ toJson . }}", [""], id="the root escapes to a function"),
        pytest.param("{{ range . }}{{ end }}", [""], id="the root escapes to a range"),
    ],
)
def test_references(template, paths):
    assert sorted(".".join(path) for path in parse(template).references) == paths


def test_recursion_ends_with_a_path_that_covers_the_rest():
    template = parse('{{ define "t" }}{{ .v }}{{ template "t" .next }}{{ end }}{{ template "t" . }}')
    deep = ("next",) * 50 + ("v",)
    assert any(deep[: len(path)] == path for path in template.references - {()})

"""Runaway templates stop at a stated limit, and large honest ones do not."""

import pytest

from reconciler.compat.budget import Budget, OverBudget
from reconciler.compat.gotemplate import TemplateError, parse

SHARED = "{{ $l := list 1 }}{{ $m := list 1 }}{{ range 60 }}{{ $l = list $l $l }}{{ $m = list $m $m }}{{ end }}"
CYCLE = '{{ $d := dict }}{{ $_ := set $d "d" $d }}'
FORK = '{{ define "t" }}{{ if lt . 40 }}{{ template "t" add1 . }}{{ template "t" add1 . }}{{ end }}{{ end }}'
# Calls, parentheses and a value, each nested as deeply as is allowed, all at once.
DEEPEST = (
    CYCLE + '{{ define "t" }}{{ if lt .n 98 }}{{ template "t" dict "n" (add1 .n) "d" .d }}{{ else }}'
    "{{ " + "(print " * 47 + "(deepCopy .d)" + ")" * 47 + ' }}{{ end }}{{ end }}{{ template "t" dict "n" 0 "d" $d }}'
)
WORK, STRING, VALUE = "steps of work", "a string exceeds", "a value contains itself or exceeds"

RUNAWAYS = {
    "an endless loop": ("{{ range 9000000000 }}{{ end }}", WORK),
    "nested loops": ("{{ range 999 }}{{ range 999 }}{{ range 999 }}{{ end }}{{ end }}{{ end }}", WORK),
    "endless recursion": ('{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}', "template calls exceed"),
    "forking recursion": (FORK + '{{ template "t" 0 }}', WORK),
    "huge output": ("{{ range 9999 }}" + "x" * 1000 + "{{ end }}", "the output exceeds"),
    "a huge string that is never printed": ('{{ len (repeat 300000000 "x") }}', STRING),
    "a doubling string": ('{{ $s := "x" }}{{ range 40 }}{{ $s = print $s $s }}{{ end }}', STRING),
    "many large strings": ('{{ $l := list }}{{ range 999 }}{{ $l = append $l (repeat 999999 "x") }}{{ end }}', WORK),
    "a doubling list": ("{{ $l := list 1 }}{{ range 40 }}{{ $l = concat $l $l }}{{ end }}", WORK),
    "a huge list": ("{{ until 9000000000 }}", WORK),
    "a huge replacement": ('{{ $s := repeat 99999 "x" }}{{ replace "x" $s $s }}', STRING),
    "a huge indent": ('{{ indent 999999 (repeat 9999 "\\n") }}', STRING),
    "a huge join": ('{{ join (repeat 999999 "x") (until 9999) }}', STRING),
    "a huge width": ('{{ printf "%9999999d" 1 }}', STRING),
    "a width for each item": ('{{ printf "%999999v" (until 9999) }}', STRING),
    "printing a shared structure": (SHARED + "{{ $l }}", WORK),
    "toJson does not swallow a limit": (SHARED + "{{ toJson $l }}", WORK),
    "comparing shared structures": (SHARED + "{{ deepEqual $l $m }}", WORK),
    "copying a shared structure": (SHARED + "{{ $_ := deepCopy $l }}", WORK),
    "printing a cycle": (CYCLE + "{{ $d }}", VALUE),
    "merging a cycle": (CYCLE + "{{ $_ := merge $d $d }}", VALUE),
    "every kind of nesting at once": (DEEPEST, VALUE),
    "deep JSON": ('{{ fromJson (repeat 50000 "[") }}', "100 levels of nesting"),
    "deep parentheses": ("{{" + "(" * 5000 + "}}", "50 levels of nesting"),
    "deep conditions": ("{{if 1}}" * 2000, "50 levels of nesting"),
    "a huge source": ("x" * 40_000, "32,768 characters"),
    "one costly search": ('{{ regexMatch "(a|b){500}c" (repeat 999999 "a") }}', WORK),
    "a long pattern": ('{{ regexMatch (repeat 5000 "a") "a" }}', "4,096 characters"),
    "a huge program": ('{{ regexMatch "\\\\pL{1000}" "a" }}', "1 MiB when compiled"),
    "a long constraint": ('{{ semverCompare (repeat 99999 "1 ") "1" }}', WORK),
}


@pytest.mark.parametrize(("text", "limit"), RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_is_stopped(text, limit):
    with pytest.raises(TemplateError, match=limit):
        parse(text).render({})


def test_searches_that_each_scan_the_rest_of_the_text_are_charged():
    with pytest.raises(OverBudget):
        parse('{{ regexReplaceAll "a*b|a" (repeat 100000 "a") "" }}').render({}, Budget(100_000))


def test_deep_data_is_an_error_not_a_crash():
    value = []
    for _ in range(5000):
        value = [value]
    for text in ("{{ .a }}", '{{ set . "b" 1 }}'):
        with pytest.raises(TemplateError, match=VALUE):
            parse(text).render({"a": value})


def test_long_chains_are_not_nesting():
    branches = "".join(f"{{{{ else if eq .n {n}.0 }}}}{n}" for n in range(1000))
    assert parse("{{ if false }}" + branches + "{{ end }}").render({"n": 999}) == "999"
    assert parse("{{ 0" + " | add1" * 2000 + " }}").render({}) == "2000"


def test_each_rendering_has_room_for_a_large_real_template():
    files = [{"path": f"/etc/{n}", "content": "line\n" * 50} for n in range(1000)]
    large = parse("{{ range .files }}- path: {{ .path | quote }}\n  content: |{{ .content | nindent 4 }}\n{{ end }}")
    for _ in range(10):
        assert large.render({"files": files}).count("    line\n") == 50_000

"""Each reading here is that of sigs.k8s.io/yaml 1.6."""

import random

import pytest
import yaml

from api.objects import same
from reconciler.compat import goyaml
from reconciler.compat.goyaml import YamlError, dump_all, load, load_all

READINGS = [
    *((text, None) for text in ("", "~", "NULL", "# comment", "---\n")),
    *((text, True) for text in ("y", "Yes", "ON", "true\n")),
    *((text, False) for text in ("N", "no", "Off")),
    *((text, text) for text in ("yEs", "12:30", "=", "2024-01-02", "v1.30.0", "1.2.3", "<no value>", "1e999", "._5")),
    ("1_000", 1000),
    ("0x1F", 31),
    ("0o17", 15),
    ("0644", 420),
    ("089", 89),
    ("-0b11", -3),
    ("1.0", 1),
    ("1.10", 1.1),
    (".5", 0.5),
    ("1e+06", 1000000),
    ("18446744073709551615", 2**64 - 1),
    ('"true"', "true"),
    ("!!str 1", "1"),
    ("!!float '1'", 1),
    ("!!binary aGk=", "hi"),
    ("!custom 1", "1"),
    (r'["it\'s é\\\'", "\'"]', ["it's é\\'", "'"]),
    ("{on: 1, 0x10: 2, 1.10: 3, 1e6: 4}", {"true": 1, "16": 2, "1.1": 3, "1e+06": 4}),
    ("a: 1\na: 2", {"a": 2}),
    ("a: 1\n---\n[broken", {"a": 1}),
    ("[&a {x: 1}, {<<: *a, x: 2}, {x: 2, <<: *a}]", [{"x": 1}, {"x": 2}, {"x": 1}]),
    ("{<<: [{x: 1}, {x: 2, z: 3}], '<<': 4}", {"x": 1, "z": 3, "<<": 4}),
]


@pytest.mark.parametrize(("text", "value"), READINGS)
def test_reads_as_go_does(text, value):
    assert same(load(text), value)
    assert type(load(text)) is type(value)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: hunter2: x", 2, "mapping values are not allowed"),
        ("a:\n\tb: hunter2", 2, "tab"),
        ('a: 1\nb: "hunter2\\q"', 2, "unknown escape"),
        ("a: 1\nb: *hunter2", 2, "alias"),
        ("&a [*a]", 1, "alias"),
        ("a: .inf", 1, "infinity"),
        ("~: hunter2", 1, "a key must be"),
        ("a: !!int hunter2", 1, "!!int"),
        ("a: !!binary hunter2", 1, "base64"),
        ("<<: hunter2", 1, "<< takes a map"),
        ("é: 1\nb: hunter2\x01", 2, "control characters"),
        ("a: hunter2\ud800", 1, "Unicode"),
    ],
)
def test_an_error_gives_line_and_cause_but_no_text(text, line, cause):
    with pytest.raises(YamlError, match=cause) as caught:
        load(text)
    assert caught.value.line == line
    assert "hunter2" not in str(caught.value)


def bomb(seed):
    return f"a0: &a0 {seed}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(bomb("[]"), "aliases expand", id="alias bomb"),
        pytest.param(f"[&a {'x' * 100_000}, {'*a, ' * 200}]", "aliases expand", id="long string repeated"),
        pytest.param("[" * 1_000_000, "nest", id="flow nesting"),
        pytest.param("- " * 100_000, "nest", id="block nesting"),
        pytest.param(f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "nest", id="nesting through an alias"),
    ],
)
def test_limits(text, cause):
    with pytest.raises(YamlError, match=cause):
        load(text)


def test_size_limit():
    with pytest.raises(YamlError, match="64 MiB"):
        load(" " * (goyaml.MAX_SIZE + 1))


def test_lines_of_fields():
    empty, document = load_all("---\n---\n# c\nbase: &b\n  x: 1\nlist:\n- a\n- <<: *b\n  z: 2\n")
    assert empty.value is None
    paths = [(), ("list",), ("list", 1), ("list", 1, "z"), ("list", 1, "x"), ("list", 7, "q"), ("base", "x", "deeper")]
    assert [document.line_of(path) for path in paths] == [4, 6, 8, 9, 5, 6, 5]


def test_as_typed_refuses_a_repeat_but_not_an_override_of_a_merge():
    assert load_all("{<<: {a: 1}, a: 2}", as_typed=True)[0].value == {"a": 2}
    with pytest.raises(YamlError, match=r"line 3: duplicate key.*line 1"):
        load_all("a: 1\nb: 2\n'a': 3", as_typed=True)


def test_dump_has_blocks_and_no_anchors():
    shared = {"z": "y", "a": "one\ntwo\n"}
    entry = '- z: "y"\n  a: |\n    one\n    two\n'
    assert dump_all([[shared, shared], {}]) == f"{entry}{entry}--- {{}}\n"


def test_dump_round_trips_for_go_and_for_a_stock_reader():
    rng = random.Random(1)
    pieces = [*"019_.e-+:xo \t\n\r#'\"\\\0\x85\u2028\ufeff😀=~yn", "on", "<<", "2024-01-02", "---", ".inf", "null"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(0, 4))) for _ in range(2000)]
    objects = [{text: [text, 1e22, 1e-7, -3, None, True]} for text in texts]
    text = dump_all(objects)
    assert same([document.value for document in load_all(text)], objects)
    assert same(list(yaml.load_all(text, yaml.CSafeLoader)), objects)

"""Defaulting and validation. For variables, Cluster API v1.14 accepts and refuses the same rows."""

import copy
import json
import subprocess
import sys

import pytest

from reconciler.compat.schema import Schema
from reconciler.compat.schema.formats import nanoseconds

TEXT, INT = {"type": "string"}, {"type": "integer"}
PRESERVE = {"x-kubernetes-preserve-unknown-fields": True}


def fields(**properties):
    return {"type": "object", "properties": properties}


def array(items):
    return {"type": "array", "items": items}


def mapping(values):
    return {"type": "object", "additionalProperties": values}


DISK = fields(size=INT | {"default": 10})
DEFAULTS = {
    "top level": (TEXT | {"default": "a"}, None, "a"),
    "absent property": (DISK, {}, {"size": 10}),
    "null property": (DISK, {"size": None}, {"size": 10}),
    "zero is a value": (DISK, {"size": 0}, {"size": 0}),
    "false is a default": (fields(a={"type": "boolean", "default": False}), {}, {"a": False}),
    "no parent is invented": (fields(disk=DISK), {}, {}),
    "descends into a default": (fields(disk=DISK | {"default": {}}), {}, {"disk": {"size": 10}}),
    "list items": (array(DISK | {"default": {}}), [{}, None], [{"size": 10}] * 2),
    "map values": (mapping(TEXT | {"default": "d"}), {"a": None, "b": "x"}, {"a": "d", "b": "x"}),
    "other nulls stay": (fields(a=TEXT), {"a": None}, {"a": None}),
    "wrong type is left": (DISK, [1], [1]),
    "numbers pass through doubles": (PRESERVE, [1.0, 1.5, 2**53 + 1, True], [1, 1.5, 2**53, True]),
}


@pytest.mark.parametrize(("schema", "value", "expected"), DEFAULTS.values(), ids=DEFAULTS)
def test_defaults(schema, value, expected):
    before = copy.deepcopy((schema, value))
    result = Schema(schema).default(value)
    assert json.dumps(result) == json.dumps(expected)
    assert (schema, value) == before
    assert Schema(schema).default(result) is result


CONSTRAINTS = [
    (INT, [1, 1.0, -(2**63)], [True, 1.5, "1", None, 2**63], "TypeInvalid"),
    ({"type": "number"}, [1, 1.5], [False, "1"], "TypeInvalid"),
    ({"x-kubernetes-int-or-string": True}, [1, "1%"], [1.5, {}, None], "TypeInvalid"),
    (PRESERVE | {"enum": [1, {"a": [True]}]}, [1.0, {"a": [True]}], [True, {"a": [1]}, None], "NotSupported"),
    (TEXT | {"maxLength": 2}, ["😀é"], ["abc"], "TooLong"),
    (TEXT | {"minLength": 2}, ["ab"], ["😀"], "Invalid"),
    (TEXT | {"pattern": r"[[:digit:]]\pL$"}, ["-1é"], ["1a\n"], "Invalid"),
    (INT | {"minimum": 0, "maximum": 2}, [0, 2], [-1, 3], "Invalid"),
    (INT | {"minimum": 0, "maximum": 2, "exclusiveMinimum": True, "exclusiveMaximum": True}, [1], [0, 2], "Invalid"),
    (INT | {"format": "int32"}, [2**31 - 1], [2**31], "Invalid"),
    ({"type": "number", "format": "float"}, [3e38], [4e38], "Invalid"),
    (array(PRESERVE) | {"uniqueItems": True}, [[1, True]], [[{"a": 1, "b": 2}, {"b": 2, "a": 1}]], "Invalid"),
    (array(INT) | {"minItems": 1}, [[1]], [[]], "Invalid"),
    (array(INT) | {"maxItems": 1}, [[1]], [[1, 2]], "TooMany"),
    (mapping(INT) | {"maxProperties": 0}, [{}], [{"a": 1}], "TooMany"),
    (fields(a=INT) | {"required": ["a"]}, [{"a": 0}], [{}], "Required"),
    (INT | {"allOf": [{"minimum": 1}, {"maximum": 2}]}, [1], [0, 3], "Invalid"),
    (INT | {"anyOf": [{"minimum": 5}, {"maximum": 1}]}, [1, 5], [3], "Invalid"),
    (INT | {"oneOf": [{"minimum": 1}, {"maximum": 2}]}, [0, 3], [1], "Invalid"),
    (INT | {"not": {"enum": [3]}}, [2], [3], "Invalid"),
    (fields(a=INT | {"nullable": True, "multipleOf": 2}), [{"a": 1}], [{"a": None}], "TypeInvalid"),
    (fields(a=INT), [{}], [{"b": 1}, {"kind": "K"}], "Invalid"),
    (fields(a=DISK) | PRESERVE, [{"b": {"c": 1}}], [{"a": {"c": 1}}], "Invalid"),
    (array(fields(a=DISK)) | PRESERVE, [[{"b": 1}]], [[{"a": {"c": 1}}]], "Invalid"),
]
FORMATS = {
    "bsonobjectid": (["507f1f77bcf86cd799439011"], ["507f"]),
    "uri": (["https://a.example:1/b?c", "/path", "mailto:a@b"], ["a.example", "", "http://a b", "http://a/%zz"]),
    "email": (["a@b", "A B <a.b@c.example>"], ["a", "a@", "a..b@c"]),
    "hostname": (["a", "a-b.example", "é.example"], ["ab-c", "a.b", "-a.example", "a.example.", "a" * 64]),
    "ipv4": (["10.0.0.1", "010.0.0.1"], ["10.0.0", "256.0.0.1", "::1"]),
    "ipv6": (["::1", "::ffff:1.2.3.4"], ["1.2.3.4", "fe80::1%eth0"]),
    "cidr": (["10.0.0.1/8", "::/0"], ["10.0.0.0", "10.0.0.0/33"]),
    "mac": (["00:11:22:aa:BB:cc", "0011.2233.4455"], ["00:11:22:33:44", "00:11-22:33:44:55"]),
    "uuid": (["A8098C1AF86E11DABD1A00112444BE1E"], ["a8098c1a"]),
    "uuid3": (["a8098c1a-f86e-31da-0d1a-00112444be1e"], ["a8098c1a-f86e-41da-bd1a-00112444be1e"]),
    "uuid4": (["a8098c1a-f86e-41da-bd1a-00112444be1e"], ["a8098c1a-f86e-41da-0d1a-00112444be1e"]),
    "uuid5": (["a8098c1a-f86e-51da-bd1a-00112444be1e"], ["a8098c1a-f86e-41da-bd1a-00112444be1e"]),
    "isbn": (["0-8044-2957-X", "978-0321751041"], ["0321751044", "978-0321751042"]),
    "creditcard": (["4111 1111 1111 1111"], ["4111 1111 1111 1112"]),
    "ssn": (["111-22-3333"], ["111223333"]),
    "hexcolor": (["#fff", "A0B1C2"], ["#ffff"]),
    "rgbcolor": (["rgb(0, 10,255)"], ["rgb(0,0,256)"]),
    "byte": (["YQ=="], ["YQ", ""]),
    "date": (["2024-02-29"], ["2023-02-29", "2024-2-1"]),
    "date-time": (["2024-02-29T23:59:59.5+02:00"], ["2024-02-29T24:00:00Z", "2024-02-29T10:00:00"]),
    "duration": (["1h30m", "0", "3 days"], ["1", "soon", "1 year"]),
    "k8s-short-name": (["a-1"], ["a.b", "A", "a" * 64]),
    "k8s-long-name": (["a.b-c"], ["a..b"]),
    "unheard-of": (["anything"], []),
}
CONSTRAINTS += [(TEXT | {"format": name}, good, bad, "TypeInvalid") for name, (good, bad) in FORMATS.items()]


@pytest.mark.parametrize(
    ("schema", "good", "bad", "kind"), CONSTRAINTS, ids=[json.dumps(row[0]) for row in CONSTRAINTS]
)
def test_constraints(schema, good, bad, kind):
    kinds = [[fault.kind for fault in Schema(schema).validate(value)] for value in (*good, *bad)]
    assert kinds == [[]] * len(good) + [[f"FieldValue{kind}"]] * len(bad)


def test_faults_give_the_path_and_the_rule_but_never_the_value():
    strict = TEXT | {"enum": ["a"], "maxLength": 1, "pattern": "^a$", "format": "ipv4", "not": {"minLength": 1}}
    faults = Schema(fields(keys=array(strict), n=INT)).validate({"keys": ["hunter2"], "n": "hunter2"})
    assert [fault.path for fault in faults] == [("keys", 0)] * 5 + [("n",)]
    assert "hunter2" not in repr(faults)


def test_a_mistyped_schema_passes_nothing():
    [fault] = Schema(TEXT | {"maxLength": "5"}).validate("a")
    assert fault.message == "its schema is invalid: maxLength: must be an integer"


def test_the_schema_comes_first_then_unknown_fields_then_rules():
    schema = Schema(DISK | {"x-kubernetes-validations": [{"rule": "false"}]})
    assert [[str(fault) for fault in schema.validate(v)] for v in ({"size": "", "sise": 1}, {"sise": 1}, {})] == [
        ["size: must be of type integer, not string"],
        ["sise: is not a field of the schema; did you mean size?"],
        ["failed rule: false"],
    ]


def test_the_engines_load_only_when_needed():
    script = "from reconciler.compat.schema import Schema; import sys; Schema({'type': 'string'}).validate('a');"
    script += "print({'re2', 'cel_expr_python'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(("text", "length"), [("-1.5us", -1500), ("0.5ns0.5ns", 0), ("2 days", 172800 * 10**9)])
def test_a_duration_drops_the_fraction_of_a_nanosecond_in_each_term(text, length):
    assert nanoseconds(text) == length

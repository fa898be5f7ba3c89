"""Sprig's JSON, base 64, base 32 and checksums."""

import base64
import hashlib
import json
import math
import re
import zlib
from collections.abc import Callable
from typing import Any

from reconciler.compat.gotemplate.errors import Fault, LimitExceeded
from reconciler.compat.gotemplate.formatting import join_bounded
from reconciler.compat.gotemplate.limits import MAX_VALUE_NESTING, VISIT_STEPS, check_length, spend, visit
from reconciler.compat.gotemplate.scalars import shortest
from reconciler.compat.gotemplate.values import Function, Integer, Struct, from_bytes, is_nil, to_bytes

_ALWAYS_ESCAPED = {0x2028: "\\u2028", 0x2029: "\\u2029", **dict.fromkeys(range(0xDC80, 0xDD00), "\\ufffd")}
_SURROGATE = re.compile("[\ud800-\udfff]")


def _json_string(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    if quoted.isascii():
        return quoted
    spend(len(quoted) // 2)
    return quoted.translate(_ALWAYS_ESCAPED)


def _json_scalar(value: Any) -> str:
    spend(VISIT_STEPS)
    if isinstance(value, str | Struct):
        return _json_string(str(value))
    if isinstance(value, bool | Integer):
        return str(value).lower()
    if isinstance(value, complex) or not math.isfinite(value):
        raise Fault("JSON has no complex numbers, infinities or NaN")
    return shortest(float(value), 21, -6).replace("e-0", "e-")


def _raw_json(value: Any, indent: str = "", depth: int = 0) -> str:
    visit(value, depth)
    if is_nil(value):
        return "null"
    if not isinstance(value, list | dict):
        return _json_scalar(value)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if not value:
        return opening + closing
    spend(VISIT_STEPS)
    parts: list[str] = []
    length = 0
    for key, item in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
        label = f"{_raw_json(key)}:{indent[:1]}" if isinstance(key, str) else ""
        parts.append(label + _raw_json(item, indent, depth + 1))
        length += len(parts[-1])
        check_length(length)
    margin = f"\n{indent * depth}" if indent else ""
    return f"{opening}{margin}{indent}{join_bounded(f',{margin}{indent}', parts)}{margin}{closing}"


def _to_json(value: Any, indent: str = "") -> str:
    return _raw_json(value, indent).replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")


def _to_pretty_json(value: Any) -> str:
    return _to_json(value, "  ")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _from_json(text: str) -> Any:
    spend(len(text))
    try:
        return _repaired(json.loads(text, parse_int=_finite, parse_float=_finite, parse_constant=_finite), 0)
    except ValueError:
        raise Fault("the argument is not valid JSON") from None
    except RecursionError:
        raise LimitExceeded(f"the JSON exceeds the limit of {MAX_VALUE_NESTING} levels of nesting") from None


def _repaired(value: Any, depth: int) -> Any:
    """Replaces the halves of broken surrogate pairs, as Go does. Python's decoder keeps them."""
    visit(value, depth)
    if isinstance(value, list):
        return [_repaired(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {_repaired(key, depth): _repaired(item, depth + 1) for key, item in value.items()}
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _forgiving(function: Callable[[Any], Any], fallback: Any) -> Callable[[Any], Any]:
    def call(value: Any) -> Any:
        try:
            return function(value)
        except LimitExceeded:
            raise
        except Fault:
            return fallback

    return call


_BASE64_PREFIX = re.compile(rb"(?:[\r\n]*+[A-Za-z0-9+/])*+[\r\n]*+")
_BASE32_PREFIX = re.compile(rb"[A-Z2-7]*+")
_NEWLINES = b"\r\n"


def _decode_base64(text: str) -> str:
    """Decodes base 64. On bad input Sprig returns the text of Go's error instead, so the offset in it must match."""
    spend(len(text) // 4)
    data = to_bytes(text)
    rest = _BASE64_PREFIX.sub(b"", data, count=1)
    end = len(data) - len(rest)
    symbols = data[:end].translate(None, _NEWLINES)
    partial = len(symbols) % 4
    offset = None
    if not rest:
        offset = end - partial if partial else None
    elif partial < 2 or not rest.startswith(b"="):
        offset = end
    else:
        tail = rest[1:].lstrip(_NEWLINES)
        if partial == 2 and not tail.startswith(b"="):
            offset = len(data) - len(tail) - bool(tail)
        elif tail := tail[partial == 2 :].lstrip(_NEWLINES):
            offset = len(data) - len(tail)
    if offset is not None:
        return f"illegal base64 data at input byte {offset}"
    return from_bytes(base64.b64decode(symbols + b"=="))


def _decode_base32(text: str) -> str:
    spend(len(text))
    data = to_bytes(text).translate(None, _NEWLINES)
    rest = _BASE32_PREFIX.sub(b"", data, count=1)
    end = len(data) - len(rest)
    partial = end % 8
    padding = len(rest) - len(rest.lstrip(b"="))
    offset = None
    if not rest:
        offset = end - partial if partial else None
    elif partial < 2 or not padding or len(rest) > 8:
        offset = end
    elif partial + len(rest) < 8:
        offset = len(data)
    elif partial + padding < 8:
        offset = end + padding - 1
    elif partial in (3, 6):
        offset = end
    if offset is not None:
        return f"illegal base32 data at input byte {offset}"
    return from_bytes(base64.b32decode(data[:end] + b"=" * (-end % 8)))


def _encode_base32(text: str) -> str:
    data = to_bytes(text)
    spend(len(data))
    return base64.b32encode(data).decode()


def _digest(algorithm: str) -> Function:
    return Function("string", lambda text: hashlib.new(algorithm, to_bytes(text), usedforsecurity=False).hexdigest())


FUNCTIONS = {
    "toJson": Function("any", _forgiving(_to_json, "")),
    "mustToJson": Function("any", _to_json),
    "toPrettyJson": Function("any", _forgiving(_to_pretty_json, "")),
    "mustToPrettyJson": Function("any", _to_pretty_json),
    "toRawJson": Function("any", _raw_json),
    "fromJson": Function("string", _forgiving(_from_json, None)),
    "mustFromJson": Function("string", _from_json),
    "b64enc": Function("string", lambda text: base64.b64encode(to_bytes(text)).decode()),
    "b64dec": Function("string", _decode_base64),
    "b32enc": Function("string", _encode_base32),
    "b32dec": Function("string", _decode_base32),
    "sha1sum": _digest("sha1"),
    "sha256sum": _digest("sha256"),
    "sha512sum": _digest("sha512"),
    "adler32sum": Function("string", lambda text: str(zlib.adler32(to_bytes(text)))),
}

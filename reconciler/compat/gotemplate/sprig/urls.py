"""`urlParse` and `urlJoin`, to the rules of Go's net/url, which is stricter than Python's urllib."""

import re
from ipaddress import IPv6Address
from urllib.parse import quote, unquote_to_bytes

from reconciler.compat.gotemplate.errors import Fault
from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.values import Function, Map, from_bytes, to_bytes
from reconciler.compat.schema.network import parse_ip

_PARTS = ("scheme", "host", "hostname", "path", "query", "opaque", "fragment", "userinfo")
_SCHEME = re.compile(r"([A-Za-z][-+.A-Za-z0-9]*+):")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_USERINFO = re.compile(r"[-A-Za-z0-9._:~!$&'()*+,;=%@]*")
_HOST = re.compile(r"""(?:[-A-Za-z0-9._~!$&'()*+,;=:\]<>"]|[^\x00-\x7f]|%25|%[89A-Fa-f][0-9A-Fa-f])*+""")
_BRACKETED = re.compile(r"\[([0-9A-Fa-f:.]+)(?:%25[^\[ ]+)?\](?::[0-9]*)?")
_PORT = re.compile(r":[0-9]*+\Z")


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise Fault(f"invalid URL: {cause}")


def _unescape(text: str) -> str:
    _require(not _BAD_ESCAPE.search(text), "a bad % escape")
    return from_bytes(unquote_to_bytes(to_bytes(text)))


def _escape(text: str, safe: str) -> str:
    return quote(to_bytes(text), safe)


def _userinfo(text: str) -> str:
    _require(_USERINFO.fullmatch(text), "a bad character in the user information")
    return ":".join(_escape(_unescape(part), "$&+,;=") for part in text.split(":", 1))


def _host(text: str, scheme: str) -> str:
    if "[" in text:
        bracketed = _BRACKETED.fullmatch(text)
        _require(bracketed and isinstance(parse_ip(bracketed[1]), IPv6Address), "brackets must hold an IPv6 address")
    else:
        _require(_HOST.fullmatch(text), "a bad character in the host")
        _require(":" not in text or _PORT.search(text), "a bad port")
        _require(text.count(":") < 2 or scheme not in ("http", "https"), "a bad port")
    return _unescape(text)


def _hostname(host: str) -> str:
    name = _PORT.sub("", host)
    return name[1:-1] if name.startswith("[") and name.endswith("]") else name


def _parse(url: str) -> Map:
    spend(100 + 2 * len(url))
    rest, _, fragment = url.partition("#")
    _require(not _CONTROL.search(rest), "a control character")
    scheme = ""
    if match := _SCHEME.match(rest):
        scheme, rest = match[1].lower(), rest[match.end() :]
    rest, _, query = rest.partition("?")
    parts = dict.fromkeys(_PARTS, "") | {"scheme": scheme, "query": query, "fragment": _unescape(fragment)}
    if scheme and not rest.startswith("/"):
        return parts | {"opaque": rest}
    _require(":" not in rest.partition("/")[0], "a colon in the first segment of its path")
    if rest.startswith("//") and (scheme or not rest.startswith("///")):
        authority, slash, path = rest[2:].partition("/")
        userinfo, _, host = authority.rpartition("@")
        host, rest = _host(host, scheme), slash + path
        parts |= {"host": host, "hostname": _hostname(host), "userinfo": _userinfo(userinfo)}
    return parts | {"path": _unescape(rest)}


def _hierarchy(scheme: str, userinfo: str, host: str, path: str) -> str:
    """Builds the part of a URL between the scheme and the query."""
    path = path if path == "*" else _escape(path, "$&+,/:;=@")
    userinfo = userinfo and _parse(f"x://{userinfo}@host")["userinfo"]
    if not (scheme or userinfo or host):
        return f"./{path}" if ":" in path.partition("/")[0] else path
    authority = (userinfo and f"{userinfo}@") + _escape(host, "!$&'()*+,;=:[]<>\"")
    if host and path and not path.startswith("/"):
        path = f"/{path}"
    return f"//{authority}{path}" if authority or path else ""


def _join(source: Map) -> str:
    parts = {key: source.get(key, "") for key in _PARTS if key != "hostname"}
    for key, value in parts.items():
        _require(isinstance(value, str), f"its {key} is not a string")
        spend(10 + len(value))
    hierarchy = _hierarchy(parts["scheme"], parts["userinfo"], parts["host"], parts["path"])
    scheme, query, fragment = parts["scheme"], parts["query"], _escape(parts["fragment"], "$&+,/:;=?@!()*")
    return (
        f"{scheme and f'{scheme}:'}{parts['opaque'] or hierarchy}{query and f'?{query}'}{fragment and f'#{fragment}'}"
    )


FUNCTIONS = {"urlParse": Function("string", _parse), "urlJoin": Function("map", _join)}

"""URLs and addresses, accepted and refused as by Go's standard library."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import unquote

_URL = re.compile(
    r"(?:(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]*):)?(?(scheme)(?://(?P<authority>[^/?]*))?)(?P<path>[^?]*)(?:\?(?P<query>.*))?"
)
_HOST_CHARACTER = r"""(?:[\w.~!$&'()*+,;=<>"\]:-]|[^\x00-\x7f]|%[89a-fA-F][0-9a-fA-F]|%25)"""
_AUTHORITY = re.compile(
    r"(?:[\w.:~!$&'()*+,;=%@-]*@)?"
    rf"(?P<host>\[(?P<literal>[0-9a-fA-F:.]+)(?:%25[^\]]+)?\](?::[0-9]*)?|(?:(?!:){_HOST_CHARACTER})*|{_HOST_CHARACTER}*:[0-9]*)",
    re.ASCII,
)
_BAD_ESCAPE = re.compile("%(?![0-9a-fA-F]{2})")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    path: str
    query: str


def parse_request_uri(text: str) -> Url | None:
    """Parses an absolute URL or an absolute path. The path and the query stay escaped."""
    match = _URL.fullmatch(text)
    if not match or _CONTROL.search(text):
        return None
    scheme, path, query = (match["scheme"] or "").lower(), match["path"], match["query"] or ""
    if match["authority"] is None and not path.startswith("/"):
        return Url(scheme, "", "", query) if scheme or text == "*" else None
    authority = _AUTHORITY.fullmatch(match["authority"] or "")
    if not authority or _BAD_ESCAPE.search(authority[0]) or _BAD_ESCAPE.search(path):
        return None
    if authority["literal"] and not isinstance(parse_ip(authority["literal"]), IPv6Address):
        return None
    if scheme in ("http", "https") and not authority["literal"] and authority["host"].count(":") > 1:
        return None
    return Url(scheme, unquote(authority["host"]), path, query)


def parse_ip(text: str) -> IPv4Address | IPv6Address | None:
    """Parses an IP address that has no zone and no leading zeros."""
    try:
        return None if "%" in text else ip_address(text)
    except ValueError:
        return None


def parse_sloppy_ip(text: str) -> IPv4Address | IPv6Address | None:
    """Parses an IP address with any leading zeros. Kubernetes still accepts them where it did before Go stopped."""
    return parse_ip(re.sub(r"(?<![0-9a-fA-F])0+(?=[0-9a-fA-F])", "", text))

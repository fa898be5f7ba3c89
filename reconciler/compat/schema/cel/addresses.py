"""Kubernetes' URL, IP and CIDR libraries."""

import re
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_interface
from urllib.parse import parse_qs, quote, unquote_to_bytes

from reconciler.compat.schema.cel.functions import function, succeeds, unwrap, wrap
from reconciler.compat.schema.cel.meter import RuleError
from reconciler.compat.schema.network import Url, parse_ip, parse_request_uri

_WELL_ESCAPED = re.compile(r"[-\w.~$&+,/:;=@!'()*\[\]%]*", re.ASCII)
_PORT = re.compile(r":([0-9]*)\Z")


@function("url", "string", "bytes")
def _url(text: str) -> bytes:
    if parse_request_uri(text) is None:
        raise RuleError("a string is not an absolute URL or path")
    return wrap("URL", text.partition("#")[0])


def _parts(value: bytes) -> Url:
    text = unwrap("URL", value)
    # Unlike in a request, two leading slashes begin a host here.
    relative = text.startswith("//") and not text.startswith("///")
    url = parse_request_uri(f"x:{text}" if relative else text)
    if url is None:
        raise RuleError("a string is not an absolute URL or path")
    return Url("", url.host, url.path, url.query) if relative else url


function("isURL", "string", "bool")(succeeds(_url))
function(".getScheme", "bytes", "string")(lambda url: _parts(url).scheme)
function(".getHost", "bytes", "string")(lambda url: _parts(url).host)
function(".getHostname", "bytes", "string")(lambda url: _PORT.sub("", _parts(url).host).strip("[]"))
function(".getPort", "bytes", "string")(lambda url: "".join(_PORT.findall(_parts(url).host)))


@function(".getEscapedPath", "bytes", "string")
def _escaped_path(url: bytes) -> str:
    path = _parts(url).path
    return path if _WELL_ESCAPED.fullmatch(path) else quote(unquote_to_bytes(path), safe="$&+,/:;=@")


@function(".getQuery", "bytes", "map<string,list<string>>")
def _query(url: bytes) -> dict[str, list[str]]:
    pairs = (pair for pair in _parts(url).query.split("&") if not re.search(";|%(?![0-9a-fA-F]{2})", pair))
    return parse_qs("&".join(pairs), keep_blank_values=True)


def _address(value: str | bytes) -> IPv4Address | IPv6Address:
    address = parse_ip(value if isinstance(value, str) else value.decode())
    if address is None or (isinstance(address, IPv6Address) and address.ipv4_mapped):
        raise RuleError("a string is not an IP address")
    return address


def _prefix(value: str | bytes) -> IPv4Interface | IPv6Interface:
    host, _, length = (value if isinstance(value, str) else value.decode()).partition("/")
    if not re.fullmatch("0|[1-9][0-9]{0,2}", length) or int(length) > _address(host).max_prefixlen:
        raise RuleError("a string is not a CIDR")
    return ip_interface(f"{host}/{length}")


function("ip", "string", "bytes")(lambda text: str(_address(text)).encode())
function("isIP", "string", "bool")(succeeds(_address))
function("ip.isCanonical", "string", "bool")(lambda text: str(_address(text)) == text)
function(".family", "bytes", "int")(lambda ip: _address(ip).version)
function(".isUnspecified", "bytes", "bool")(lambda ip: _address(ip).is_unspecified)
function(".isLoopback", "bytes", "bool")(lambda ip: _address(ip).is_loopback)
function(".isLinkLocalUnicast", "bytes", "bool")(lambda ip: _address(ip).is_link_local)


@function(".isLinkLocalMulticast", "bytes", "bool")
def _is_link_local_multicast(ip: bytes) -> bool:
    octets = _address(ip).packed
    return octets[:3] == bytes((224, 0, 0)) if len(octets) == 4 else octets[0] == 0xFF and octets[1] & 0xF == 2


@function(".isGlobalUnicast", "bytes", "bool")
def _is_global_unicast(ip: bytes) -> bool:
    """Reports whether an address is global unicast. Private addresses count, as they do in Go."""
    address = _address(ip)
    special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not special and str(address) != "255.255.255.255"


function("cidr", "string", "bytes")(lambda text: str(_prefix(text)).encode())
function("isCIDR", "string", "bool")(succeeds(_prefix))
function(".ip", "bytes", "bytes")(lambda cidr: str(_prefix(cidr).ip).encode())
function(".masked", "bytes", "bytes")(lambda cidr: str(_prefix(cidr).network).encode())
function(".prefixLength", "bytes", "int")(lambda cidr: _prefix(cidr).network.prefixlen)


@function(".containsIP", "bytes string", "bool")
@function(".containsIP", "bytes bytes", "bool")
def _contains_ip(cidr: bytes, ip: str | bytes) -> bool:
    return _address(ip) in _prefix(cidr).network


@function(".containsCIDR", "bytes string", "bool")
@function(".containsCIDR", "bytes bytes", "bool")
def _contains_cidr(cidr: bytes, other: str | bytes) -> bool:
    outer, inner = _prefix(cidr).network, _prefix(other).network
    return inner.network_address in outer and inner.prefixlen >= outer.prefixlen

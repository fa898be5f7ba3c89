"""The string formats that Kubernetes checks. Where it is laxer than a format's standard, so is this."""

import calendar
import re
from collections.abc import Callable
from contextlib import suppress

from api.duration import parse_duration
from reconciler.compat.schema import patterns
from reconciler.compat.schema.network import parse_ip, parse_request_uri, parse_sloppy_ip

_HEX = "[0-9a-fA-F]"
_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_OCTET = r"\s*(?:0|[1-9]\d?|1\d\d|2[0-4]\d|25[0-5])\s*"
_LETTER = r"[0-9\pS\pL]"
_HOSTNAME = rf"{_LETTER}-?{_LETTER}*|(?:{_LETTER}(?:[-0-9\pS\pL]*{_LETTER})?\.)+\pL\pL+"
_CARD = r"4\d{12}(?:\d{3})?|5[1-5]\d{14}|6(?:011|5\d\d)\d{12}|3[47]\d{13}|"
_CARD += r"3(?:0[0-5]|[68]\d)\d{11}|(?:2131|1800|35\d{3})\d{11}"

_ATOM = r"[-\w!#$%&'*+/=?^`{|}~\x{80}-\x{10ffff}]+"
_DOTTED = rf"{_ATOM}(?:\.{_ATOM})*"
_QUOTED = r'"(?:[^"\\\x00-\x08\x0a-\x1f\x7f]|\\[^\x00-\x08\x0a-\x1f\x7f])+"'
_ADDRESS = rf"(?:{_DOTTED}|{_QUOTED})@[ \t]*(?:{_DOTTED}|\[(?:\d+(?:\.\d+){{3}}|IPv6:[0-9a-fA-F:.]+)\])"
_COMMENT = r"\([^()]*\)[ \t]*"
_DISPLAY_NAME = rf'(?:(?:{_ATOM}|\.|""|{_QUOTED})[ \t]*)+(?:{_COMMENT})*'
_MAILBOX = rf"[ \t]*(?:{_ADDRESS}|(?:{_DISPLAY_NAME})?<[ \t]*{_ADDRESS}>)[ \t]*(?:{_COMMENT})*"

_SECOND = 10**9
_WORDY_UNITS = {
    "ns|nano.*": 1,
    "us|µs|micro.*": 10**3,
    "ms|milli.*": 10**6,
    "s|sec.*": _SECOND,
    "m|min.*": 60 * _SECOND,
    "h|hr|hour.*": 3600 * _SECOND,
    "d|day.*": 86400 * _SECOND,
    "w|wk|week.*": 7 * 86400 * _SECOND,
}


def matches(name: str, text: str) -> bool:
    """Reports whether the text has the named format. A format that Kubernetes does not know accepts everything."""
    checker = _FORMATS.get(name.replace("-", ""))
    return checker is None or bool(checker(text))


def nanoseconds(text: str) -> int | None:
    """Parses a duration into nanoseconds: Go's `1h30m`, or any text that holds terms such as `3 days`."""
    if len(text) > 1000:  # Python refuses to convert very long runs of digits.
        return None
    with suppress(ValueError):
        return int(parse_duration(text) * _SECOND)
    terms = [(int(count), unit.lower()) for count, unit in re.findall(r"(\d+)\s*([A-Za-zµ]+)", text, re.ASCII)]
    known = [count * size for count, unit in terms for names, size in _WORDY_UNITS.items() if re.fullmatch(names, unit)]
    return sum(known) if known and all(count < 2**63 for count, _ in terms) else None


def _full(pattern: str, text: str) -> bool:
    return patterns.compiled(pattern).fullmatch(text) is not None


def _pattern(pattern: str) -> Callable[[str], bool]:
    return lambda text: _full(pattern, text)


def _uuid(version: str = _HEX, variant: str = _HEX) -> Callable[[str], bool]:
    return _pattern(rf"{_HEX}{{8}}-?{_HEX}{{4}}-?{version}{_HEX}{{3}}-?{variant}{_HEX}{{3}}-?{_HEX}{{12}}")


def _hostname(text: str) -> bool:
    data = text.encode()
    return len(data) <= 255 and all(len(label) <= 63 for label in data.split(b".")) and _full(_HOSTNAME, text)


def _cidr(text: str) -> bool:
    host, _, length = text.partition("/")
    address = parse_sloppy_ip(host)
    return address is not None and _full(r"0*\d{1,3}", length) and int(length[-3:]) <= address.max_prefixlen


def _mac(text: str) -> bool:
    shapes = (f"{_HEX}{{2}}(?::{_HEX}{{2}})+", f"{_HEX}{{2}}(?:-{_HEX}{{2}})+", rf"{_HEX}{{4}}(?:\.{_HEX}{{4}})+")
    return _full("|".join((*shapes, f"{_HEX}+")), text) and len(re.findall(_HEX, text)) in (12, 16, 40)


def _isbn10(text: str) -> bool:
    digits = re.sub(r"[\s-]", "", text, flags=re.ASCII)
    if not _full(r"\d{9}[\dX]", digits):
        return False
    return sum(place * "0123456789X".index(digit) for place, digit in enumerate(digits, 1)) % 11 == 0


def _isbn13(text: str) -> bool:
    digits = re.sub(r"[\s-]", "", text, flags=re.ASCII)
    return _full(r"\d{13}", digits) and (sum(map(int, digits[::2])) + 3 * sum(map(int, digits[1::2]))) % 10 == 0


def _credit_card(text: str) -> bool:
    digits = re.sub("[^0-9]", "", text)
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return _full(_CARD, digits) and (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _date(text: str) -> bool:
    if not _full(r"\d{4}-(?:0[1-9]|1[0-2])-\d\d", text):
        return False
    year, month, day = map(int, text.split("-"))
    return 1 <= day <= calendar.monthrange(year, month)[1]


def _datetime(text: str) -> bool:
    day, time, *_ = (*text.lower().split("t"), "")
    return _date(day) and _full(r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:.\d+)?(?:z|[+-]\d\d:\d\d)", time)


_FORMATS: dict[str, Callable[[str], object]] = {
    "bsonobjectid": _pattern(f"{_HEX}{{24}}"),
    "byte": _pattern(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:==|[A-Za-z0-9+/][A-Za-z0-9+/=])"),
    "cidr": _cidr,
    "creditcard": _credit_card,
    "date": _date,
    "datetime": _datetime,
    "duration": lambda text: nanoseconds(text) is not None,
    "email": _pattern(_MAILBOX),
    "hexcolor": _pattern(f"#?(?:{_HEX}{{3}}|{_HEX}{{6}})"),
    "hostname": _hostname,
    "ipv4": lambda text: "." in text and parse_sloppy_ip(text),
    "ipv6": lambda text: ":" in text and parse_ip(text),
    "isbn": lambda text: _isbn10(text) or _isbn13(text),
    "isbn10": _isbn10,
    "isbn13": _isbn13,
    "k8slongname": lambda text: len(text) <= 253 and _full(rf"{_LABEL}(?:\.{_LABEL})*", text),
    "k8sshortname": lambda text: len(text) <= 63 and _full(_LABEL, text),
    "mac": _mac,
    "rgbcolor": _pattern(rf"rgb\({_OCTET},{_OCTET},{_OCTET}\)"),
    "ssn": _pattern(r"\d{3}[- ]\d{2}[- ]\d{4}"),
    "uri": parse_request_uri,
    "uuid": _uuid(),
    "uuid3": _uuid("3"),
    "uuid4": _uuid("4", "[89abAB]"),
    "uuid5": _uuid("5", "[89abAB]"),
}

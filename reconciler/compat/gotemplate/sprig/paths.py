"""Sprig's path functions. The `os` forms behave as on Linux, where Cluster API runs."""

import posixpath

from reconciler.compat.gotemplate.limits import spend
from reconciler.compat.gotemplate.values import Function


def _clean(path: str) -> str:
    spend(path.count("/"))
    # POSIX keeps two leading slashes; Go does not.
    return posixpath.normpath("/" + path.lstrip("/") if path.startswith("/") else path)


def _base(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2] or ("/" if path else ".")


def _extension(path: str) -> str:
    _, dot, extension = path.rpartition("/")[2].rpartition(".")
    return dot + extension if dot else ""


_SLASHED = {
    "base": Function("string", _base),
    "dir": Function("string", lambda path: _clean(path[: path.rfind("/") + 1])),
    "clean": Function("string", _clean),
    "ext": Function("string", _extension),
    "isAbs": Function("string", lambda path: path.startswith("/")),
}
FUNCTIONS = _SLASHED | {f"os{name[0].upper()}{name[1:]}": function for name, function in _SLASHED.items()}

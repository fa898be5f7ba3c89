"""Finds the files that paths stand for, and reads their text."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from api.errors import UserError
from reconciler.compat.goyaml import MAX_SIZE

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Source:
    file: str
    text: str = field(repr=False)
    # Whether the user named this very file, and not a directory above it.
    named: bool = False
    # Why it cannot be read, if it is not text. That is an error only once the file is known to matter.
    fault: str = ""


def sources(paths: Sequence[str]) -> list[Source]:
    """Gives each file once, however many paths lead to it."""
    found: dict[str, Source] = {}
    try:
        for path in paths:
            for file in _walk(path, set()) if path != "-" and os.path.isdir(path) else (path,):
                real = file if file == "-" else os.path.realpath(file)
                if real not in found:
                    found[real] = read_source(file)
                if file == path:
                    found[real] = replace(found[real], named=True)
    except OSError as error:
        raise UserError(f"{error.filename or path}: {error.strerror}") from None
    return list(found.values())


def _walk(directory: str, visited: set[str]) -> Iterator[str]:
    real = os.path.realpath(directory)
    if real in visited:
        return
    visited.add(real)
    # Hidden entries are Git's, an editor's or CI's, and not meant for a cluster.
    for name in sorted(name for name in os.listdir(directory) if not name.startswith(".")):
        path = os.path.join(directory, name)
        if os.path.isdir(path):
            yield from _walk(path, visited)
        elif name.lower().endswith(_SUFFIXES) or name == "Kustomization":
            yield path


def read_source(file: str) -> Source:
    if file == "-":
        file, data = "<stdin>", sys.stdin.buffer.read(MAX_SIZE + 1)
    else:
        try:
            with open(file, "rb") as stream:
                data = stream.read(MAX_SIZE + 1)
        except OSError as error:
            raise UserError(f"{file}: {error.strerror}") from None
    return decoded(file, data)


def decoded(file: str, data: bytes) -> Source:
    if len(data) > MAX_SIZE:
        raise UserError(f"{file}: larger than {MAX_SIZE >> 20} MiB; split it")
    try:
        return Source(file, data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fault = f"{file}:{line}: not {error.encoding.upper()} text; save the file as UTF-8"
        return Source(file, data.decode(error.encoding, errors="replace"), fault=fault)

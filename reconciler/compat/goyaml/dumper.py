"""Writes JSON as YAML that means the same to Go and to a stock YAML 1.1 reader."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from reconciler.compat.goyaml.scalars import resolve

# YAML takes these for line breaks, so they survive only as escapes.
_ODD_BREAK = re.compile("[\r\x85\u2028\u2029]")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # The base class quotes whatever a stock reader would take for another type.
        style = None
        if not isinstance(resolve(text), str) or _ODD_BREAK.search(text):
            style = '"'
        elif "\n" in text:
            # libyaml cannot read back a block that opens with a tab.
            style = '"' if text.startswith("\t") else "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_all(objects: Iterable[Any]) -> str:
    """Writes one document for each object, with keys in the order given and no line folded."""
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=-1)

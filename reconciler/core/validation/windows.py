"""Reads and checks the maintenance windows that a Cluster brings in an annotation."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from pydantic import Field

from api import rollout
from api.base import Model, parse
from api.errors import InvalidObject
from api.objects import format_path
from api.windows import Window, Windows
from reconciler.compat import goyaml
from reconciler.core.validation.finding import Finding

_LONGEST = 4096
_EXAMPLE = "such as [{schedule: '0 22 * * SAT', duration: 6h, timeZone: Europe/Berlin}]"


class _Annotation(Model):
    windows: Windows = Field(min_length=1)


@functools.lru_cache(maxsize=1024)
def own_windows(text: str) -> tuple[Sequence[Window], str]:
    """Returns the windows in the annotation's YAML or JSON, or else what is wrong with it."""
    try:
        if len(text) > _LONGEST:
            return (), f"must have at most {_LONGEST} characters"
        return parse(_Annotation, {"windows": goyaml.load(text)}).windows, ""
    except goyaml.YamlError:
        return (), f"must be a list in YAML or JSON, {_EXAMPLE}"
    except InvalidObject as error:
        return (), f"{format_path(error.path)} {error.cause}" if error.path[1:] else f"{error.cause}, {_EXAMPLE}"


def check_own_windows(annotations: Mapping[str, str]) -> Iterator[Finding]:
    if rollout.WINDOWS in annotations and (fault := own_windows(annotations[rollout.WINDOWS])[1]):
        yield Finding("schedule", ("metadata", "annotations", rollout.WINDOWS), fault)

"""One object, and the place that it was read from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from api.objects import FieldPath, Json, Object
from reconciler.sources.files.placeholders import hint_for


class Place(NamedTuple):
    file: str
    line: int  # 0 in a file that could not be read, such as a remote one.
    template: str = ""  # The Helm template that printed that line.

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{self.template} ({place})" if self.template else place


@dataclass(frozen=True)
class Document:
    object: Object = field(repr=False)
    file: str
    line_of: Callable[[FieldPath], int] = field(repr=False, compare=False)
    substituted: bool
    # Set if kustomize, Helm or Git made the text from other files.
    origin: Callable[[FieldPath], Place] | None = field(default=None, repr=False, compare=False)

    @property
    def line(self) -> int:
        return self.line_of(())

    def place(self, path: FieldPath = ()) -> Place:
        """Returns where a field was written, or its nearest parent that exists."""
        return self.origin(path) if self.origin else Place(self.file, self.line_of(path))

    def where(self, path: FieldPath = ()) -> str:
        return str(self.place(path))

    def hint(self, path: FieldPath = ()) -> str:
        """Returns advice to add to an error about this field. Empty unless a placeholder was left at or under it."""
        value: Json = self.object
        for step in path:
            if isinstance(value, dict):
                value = value.get(step)
            elif isinstance(value, list):
                value = value[step] if isinstance(step, int) and step < len(value) else None
        return "" if self.substituted else hint_for(f"{path[-1:]} {value}")

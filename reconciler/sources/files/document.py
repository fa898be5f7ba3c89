"""One object, and the place that it was read from."""

from collections.abc import Callable
from dataclasses import dataclass, field

from api.objects import FieldPath, Json, Object
from reconciler.sources.files.placeholders import hint_for


@dataclass(frozen=True)
class Document:
    object: Object = field(repr=False)
    file: str
    line_of: Callable[[FieldPath], int] = field(repr=False, compare=False)
    substituted: bool

    @property
    def line(self) -> int:
        return self.line_of(())

    def where(self, path: FieldPath = ()) -> str:
        """Returns `file:line` of a field, or of its nearest parent that exists."""
        return f"{self.file}:{self.line_of(path)}"

    def hint(self, path: FieldPath = ()) -> str:
        """Returns advice to add to an error about this field. Empty unless a placeholder was left at or under it."""
        value: Json = self.object
        for step in path:
            if isinstance(value, dict):
                value = value.get(step)
            elif isinstance(value, list):
                value = value[step] if isinstance(step, int) and step < len(value) else None
        return "" if self.substituted else hint_for(f"{path[-1:]} {value}")

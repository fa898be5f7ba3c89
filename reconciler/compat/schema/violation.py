"""What a check reports, in the terms of Kubernetes' status causes."""

from dataclasses import dataclass, field
from typing import Final

from api.objects import FieldPath, format_path

# No value at all, as opposed to null.
ABSENT: Final = object()

INVALID = "FieldValueInvalid"
REQUIRED = "FieldValueRequired"
FORBIDDEN = "FieldValueForbidden"
DUPLICATE = "FieldValueDuplicate"
NOT_SUPPORTED = "FieldValueNotSupported"
TYPE_INVALID = "FieldValueTypeInvalid"
TOO_LONG = "FieldValueTooLong"
TOO_MANY = "FieldValueTooMany"


@dataclass(frozen=True)
class Violation:
    """A failed check. `message` names the rule and quotes no value; `detail` may, so only the submitter may see it."""

    path: FieldPath
    kind: str
    message: str
    detail: str = field(default="", repr=False)
    # Cluster API reports an unknown field at the variable, and everything else at `path` under its value.
    unknown_field: bool = False
    wrong_type: bool = False  # TYPE_INVALID alone may be a wrong format too.

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.message}" if self.path else self.message

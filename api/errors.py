"""The errors that a user can cause, and can fix."""

from api.objects import FieldPath, Ref, format_path


class UserError(Exception):
    """Shown as its message alone, with no traceback. The message never quotes a variable's value or a credential."""


class InvalidObject(UserError):
    """A fault at one field of one object."""

    def __init__(self, ref: Ref, path: FieldPath, cause: str) -> None:
        super().__init__(f"{ref}: {format_path(path)}: {cause}" if path else f"{ref}: {cause}")
        self.ref, self.path, self.cause = ref, path, cause


class Unavailable(UserError):
    """Something could not be read or asked, so the error says nothing about the input."""


class Transient(Unavailable):
    """Trying again is likely to be all that it takes."""

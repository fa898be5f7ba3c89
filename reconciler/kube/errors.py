"""How a request fails, and how to log a failure without the values that it may quote."""

import re
import traceback
from collections.abc import Sequence
from http.client import responses

from api.errors import Transient, UserError
from api.objects import Json, Object, dig

_RBAC_DENIAL = re.compile(
    r'User "[^"]*" cannot \w+ resource "[^"]*" in API group "[^"]*"( in the namespace "[^"]*"| at the cluster scope)'
)
# The server answers 500 with these texts before it has stored anything.
_EARLY_FAILURES = ("failed to create typed patch object", "failed calling webhook")


class ApiError(UserError):
    """The server refused. Its own `message` may quote values, so it stays out of `str()`."""

    def __init__(
        self,
        action: str,
        status: int,
        reason: str,
        message: str = "",
        causes: Sequence[Object] = (),
        *,
        detail: str = "",
        maybe_written: bool = False,
    ) -> None:
        self.summary = f"{status} {reason}" + (f": {detail}" if detail else "")
        super().__init__(f"{action}: {self.summary}")
        self.status, self.reason, self.message, self.causes = status, reason, message, list(causes)
        self.maybe_written = maybe_written


class NotFound(ApiError):
    """No such object, or no such kind."""


class Conflict(ApiError, Transient):
    """The name is taken, or a uid or resourceVersion is out of date."""


class Forbidden(ApiError):
    """RBAC or admission said no."""


class RbacDenied(Forbidden):
    """The credentials lack a permission."""


class TryAgain(ApiError, Transient):
    """The server is overloaded or restarting, or the credentials have expired."""


class Unreachable(Transient):
    """No answer came, or only part of one."""

    def __init__(self, action: str, cause: str, *, maybe_written: bool = False, timed_out: bool = False) -> None:
        super().__init__(f"{action}: {cause}")
        self.maybe_written, self.timed_out = maybe_written, timed_out


def refusal(action: str, status: int, body: Json, *, write: bool = False) -> ApiError:
    """Returns the error for an answer, whose body is a Status unless something in front of the server sent it."""
    message = str(dig(body, "message") or "")
    denial = _RBAC_DENIAL.search(message) if status == 403 else None
    is_lasting = any(text in message for text in (*_EARLY_FAILURES, "conversion"))
    kind = RbacDenied if denial else {403: Forbidden, 404: NotFound, 409: Conflict}.get(status, ApiError)
    if status in (401, 429, 502, 503, 504) or (status == 500 and not is_lasting):
        kind = TryAgain
    return kind(
        action,
        status,
        # A webhook chooses its own reason, and some put a sentence there.
        reason if (reason := str(dig(body, "reason") or "")).isalpha() else responses.get(status, "").replace(" ", ""),
        message,
        dig(body, "details", "causes") or (),
        detail=denial[0] if denial else "",
        maybe_written=write and status >= 500,
    )


def is_final(error: UserError) -> bool:
    """Returns whether the server saw the write and certainly did not make it."""
    if not isinstance(error, ApiError) or isinstance(error, Transient):
        return False
    return not error.maybe_written or any(text in error.message for text in _EARLY_FAILURES)


def redacted(error: BaseException) -> dict[str, Json]:
    """Returns log fields for an unexpected exception: its type and frames, since its text may quote a value."""
    frames = traceback.walk_tb(error.__traceback__)
    return {
        "error": type(error).__name__,
        "frames": [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames],
    }

"""The state of one class of a policy."""

from dataclasses import dataclass

from api import keys
from api.objects import Object, annotations_of, is_deleting


@dataclass(frozen=True)
class ClassState:
    """The state of one class. While it settles or cannot be used, `latest` is the revision that it last was."""

    live: Object | None
    latest: str | None
    settling: bool = False
    settles_in: float = 0  # Seconds, if nothing but time is awaited.
    is_compiling: bool = False  # It may yet turn out to be unchanged.
    problem: str = ""
    is_followed: bool = False  # The policy takes the class on now, and its Clusters were last reconciled from `latest`.

    @property
    def paused(self) -> bool:
        return self.live is not None and keys.PAUSED in annotations_of(self.live)

    @property
    def is_active(self) -> bool:
        """Returns whether the class is active. During a `clusterctl move` it is not, and nothing may be written."""
        return self.live is not None and not self.paused and not is_deleting(self.live)

"""The bounds on a template, and the count of one rendering's work."""

from contextvars import ContextVar
from dataclasses import dataclass

from reconciler.compat.budget import Budget
from reconciler.compat.gotemplate.errors import LimitExceeded

MAX_SOURCE = 32_768  # Cluster API itself accepts 10,240 characters.
MAX_TEXT = 2 * 1024 * 1024  # More than etcd stores in one object.
MAX_STEPS = 1_000_000
_BATCH = 10_000
# Each level of these three costs two or three Python frames; together they fit in the default stack.
MAX_SOURCE_NESTING = 50
MAX_CALL_NESTING = 200
MAX_VALUE_NESTING = 100

# Costs, set so that a step is about 0.2 microseconds or 32 bytes.
CALL_STEPS = 12
VISIT_STEPS = 10
BYTES_PER_STEP = 32
ITEMS_PER_STEP = 4


@dataclass(slots=True)
class Rendering:
    """Counts the steps of one rendering, and passes them on to the budget in batches."""

    budget: Budget
    steps: int = 0
    unpaid: int = 0

    def settle(self) -> None:
        unpaid, self.unpaid = self.unpaid, 0
        self.steps += unpaid
        if self.steps > MAX_STEPS:
            self.budget.spend(min(unpaid, _BATCH))  # The rest was asked for in advance, and is never done.
            raise LimitExceeded(f"the template exceeds the limit of {MAX_STEPS:,} steps of work")
        self.budget.spend(unpaid)


RENDERING: ContextVar[Rendering] = ContextVar("rendering")


def spend(steps: int) -> None:
    rendering = RENDERING.get()
    rendering.unpaid += steps
    if rendering.unpaid > _BATCH:
        rendering.settle()


def check_length(length: int) -> None:
    """Refuses a string that would be too long, before it is built."""
    if length > MAX_TEXT:
        raise LimitExceeded(f"a string exceeds the limit of {MAX_TEXT:,} characters")


def spend_on_size(value: object) -> None:
    """Charges the budget for one quick scan of a value's top level."""
    if isinstance(value, str):
        if len(value) >= BYTES_PER_STEP:
            check_length(len(value))
            # One wide character makes Python store the whole string wide.
            spend(len(value) * (1 if value.isascii() else 4) // BYTES_PER_STEP)
    elif isinstance(value, list):
        spend(len(value) // ITEMS_PER_STEP)


def visit(value: object, depth: int) -> None:
    """Charges the budget for one node of a walk. Shared and cyclic values are small, but costly to walk."""
    if depth > MAX_VALUE_NESTING:
        raise LimitExceeded(f"a value contains itself or exceeds the limit of {MAX_VALUE_NESTING} levels of nesting")
    spend(VISIT_STEPS)
    if type(value) is str:
        spend_on_size(value)

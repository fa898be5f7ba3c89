"""The syntax tree of a template."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Literal:
    """A string, number, boolean or nil, with the value that it has where no type is asked for."""

    line: int
    value: Any


@dataclass(frozen=True, slots=True)
class Dot:
    line: int


@dataclass(frozen=True, slots=True)
class Variable:
    line: int
    name: str


@dataclass(frozen=True, slots=True)
class Identifier:
    """The name of a function."""

    line: int
    name: str


@dataclass(frozen=True, slots=True)
class Chain:
    """Fields or methods of a receiver: `.a.b`, `$x.a` or `(f).a`."""

    line: int
    receiver: "Operand"
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Pipeline:
    """Commands joined by `|`, and the variables that the result declares or is assigned to."""

    line: int
    commands: tuple["Command", ...]
    variables: tuple[str, ...]
    assigns: bool


Operand = Literal | Dot | Variable | Identifier | Chain | Pipeline
Command = tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Text:
    line: int
    text: str


@dataclass(frozen=True, slots=True)
class Branch:
    pipeline: Pipeline
    body: "Body"


@dataclass(frozen=True, slots=True)
class Conditional:
    """An `if` or, when it moves the dot, a `with`. `else if` adds a branch, not a level of nesting."""

    line: int
    moves_dot: bool
    branches: tuple[Branch, ...]
    otherwise: "Body"


@dataclass(frozen=True, slots=True)
class Range:
    line: int
    pipeline: Pipeline
    body: "Body"
    otherwise: "Body"


@dataclass(frozen=True, slots=True)
class Jump:
    """`break` or `continue`."""

    line: int
    keyword: str


@dataclass(frozen=True, slots=True)
class Invocation:
    """`template`, or the call that a `block` implies."""

    line: int
    name: str
    pipeline: Pipeline | None


Statement = Text | Pipeline | Conditional | Range | Jump | Invocation
Body = tuple[Statement, ...]

MAIN = "tpl"  # Cluster API's name for a patch's template, by which it can invoke itself.

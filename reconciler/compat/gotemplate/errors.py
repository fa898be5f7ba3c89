"""The errors of templates. No message may quote a value from the data."""


class TemplateError(Exception):
    """A template that cannot be parsed or rendered."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


class Fault(Exception):
    """An error with no line number. The nearest caller that knows the line turns it into a TemplateError."""


class LimitExceeded(Fault):
    """One of our limits was exceeded. Go would not raise this, so functions that swallow errors must let it through."""

"""What the functions raise for bad input."""


class TopologistError(Exception):
    """The input is at fault. The message is the one that the command would print."""


class LoadError(TopologistError):
    """The files cannot be read, or cannot be used together."""


class RenderError(TopologistError):
    """A Cluster cannot be rendered, because of one field of it, of its class or of a template."""

    def __init__(self, message: str, file: str = "", line: int = 0, field: str = "") -> None:
        super().__init__(message)
        self.file = file
        """Empty for a sample Cluster, which is in no file."""
        self.line = line
        self.field = field
        """Such as `spec.topology.variables[0].value`."""

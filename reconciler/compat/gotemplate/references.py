"""Finds, without running a template, the paths in its data that it can read."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence

from reconciler.compat.gotemplate import nodes

Path = tuple[str, ...]
Value = Path | str | None
"""What an expression is known to be: a place in the data, a literal string, or neither."""

# Past these limits, the whole value counts as read. That is still correct, and it ends recursion.
_MAX_DOTS_PER_TEMPLATE = 8
_MAX_PATH_LENGTH = 32


def find_references(trees: Mapping[str, nodes.Body]) -> frozenset[Path]:
    finder = _Finder()
    finder.invoke(nodes.MAIN, ())
    while finder.pending:
        name, dot = finder.pending.pop()
        finder.body(trees.get(name, ()), dot, ChainMap({"$": dot}))
    passed_through = {path[:length] for path in finder.read | finder.named for length in range(len(path))}
    return frozenset(finder.read | (finder.named - passed_through - {()}))


class _Finder:
    def __init__(self) -> None:
        self.read: set[Path] = set()
        # Paths that are only bound to a name. Each counts as read, unless something below it is read.
        self.named: set[Path] = set()
        self.pending: list[tuple[str, Path]] = []
        self._dots: defaultdict[str, set[Path]] = defaultdict(set)

    def invoke(self, name: str, dot: Value) -> None:
        if not isinstance(dot, tuple) or dot in self._dots[name]:
            return
        if len(self._dots[name]) == _MAX_DOTS_PER_TEMPLATE:
            self.read.add(dot)
            return
        self._dots[name].add(dot)
        self.named.add(dot)
        self.pending.append((name, dot))

    def body(self, body: nodes.Body, dot: Value, outer: ChainMap[str, Value]) -> None:
        scope = outer.new_child()
        for node in body:
            match node:
                case nodes.Pipeline():
                    value = self._pipeline(node, dot, scope)
                    if not node.variables:
                        self._use(value)
                case nodes.Conditional():
                    self._conditional(node, dot, scope.new_child())
                case nodes.Range():
                    inner = scope.new_child()
                    self._use(self._pipeline(node.pipeline, dot, inner))
                    self.body(node.otherwise, dot, inner)
                    inner.update(dict.fromkeys(node.pipeline.variables))
                    self.body(node.body, None, inner)
                case nodes.Invocation(_, name, pipeline) if pipeline:
                    self.invoke(name, self._pipeline(pipeline, dot, scope))

    def _conditional(self, node: nodes.Conditional, dot: Value, scope: ChainMap[str, Value]) -> None:
        for branch in node.branches:
            value = self._pipeline(branch.pipeline, dot, scope)
            if value != ():  # Testing the root reveals none of its values.
                self._use(value)
            self.body(branch.body, value if node.moves_dot else dot, scope)
        self.body(node.otherwise, dot, scope)

    def _use(self, *values: Value) -> None:
        self.read.update(value for value in values if isinstance(value, tuple))

    def _pipeline(self, node: nodes.Pipeline, dot: Value, scope: ChainMap[str, Value]) -> Value:
        piped: list[Value] = []
        for head, *operands in node.commands:
            arguments = [*(self._operand(operand, dot, scope) for operand in operands), *piped]
            if isinstance(head, nodes.Identifier):
                piped = [self._call(head.name, arguments)]
            else:
                self._use(*arguments)
                piped = [self._operand(head, dot, scope)]
        value = piped[0]
        if node.assigns:
            # Which assignment ran last is not known, so the value is not followed further.
            self._use(value)
        elif node.variables:
            # A later assignment could change a string, so a variable never stands for a literal key.
            path = value if isinstance(value, tuple) else None
            scope.update(dict.fromkeys(node.variables, path))
            self.named.add(path or ())
        return value

    def _operand(self, node: nodes.Operand, dot: Value, scope: ChainMap[str, Value]) -> Value:
        match node:
            case nodes.Dot():
                return dot
            case nodes.Literal(_, str(text)):
                return text
            case nodes.Variable(_, name):
                return scope.get(name)
            case nodes.Chain(_, receiver, names):
                return self._descend(self._operand(receiver, dot, scope), names)
            case nodes.Pipeline():
                return self._pipeline(node, dot, scope)
        return None

    def _call(self, name: str, arguments: Sequence[Value]) -> Value:
        match name, arguments:
            case "index" | "get", [receiver, *keys]:
                return self._descend(receiver, keys)
            case "hasKey", [receiver, key]:
                self._use(self._descend(receiver, [key]))
            case "dig", [*keys, default, receiver]:
                self._use(default, self._descend(receiver, keys))
            case _:
                self._use(*arguments)
        return None

    def _descend(self, receiver: Value, keys: Sequence[Value]) -> Value:
        self._use(*keys)
        if not isinstance(receiver, tuple):
            return None
        for key in keys:
            if not isinstance(key, str) or len(receiver) == _MAX_PATH_LENGTH:
                self.read.add(receiver)
                return None
            receiver = (*receiver, key)
        return receiver

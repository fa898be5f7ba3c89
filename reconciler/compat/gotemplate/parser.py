"""Builds the syntax trees of a template and of those it defines."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from reconciler.compat.gotemplate import literals, nodes
from reconciler.compat.gotemplate.errors import Fault, TemplateError
from reconciler.compat.gotemplate.lexer import Token, tokenize
from reconciler.compat.gotemplate.limits import MAX_SOURCE_NESTING
from reconciler.compat.gotemplate.nodes import Body, Operand, Pipeline, Statement

_CONSTANTS = {"true": True, "false": False, "nil": None}
_KEYWORDS = frozenset({"block", "break", "continue", "define", "else", "end", "if", "range", "template", "with"})
_LITERALS: Mapping[str, Callable[[str], Any]] = {
    "string": literals.string_value,
    "number": literals.number_value,
    "character": literals.character_value,
}


class Parser:
    """Reads one source. `functions` collects each name that is called, with the line of its first use."""

    def __init__(self, source: str) -> None:
        self.functions: dict[str, int] = {}
        self._tokens = list(tokenize(source))[::-1]
        self._trees: dict[str, Body] = {}
        self._variables = ["$"]
        self._in_range = False
        self._nesting = 0

    def parse(self) -> dict[str, Body]:
        body = self._body()
        if self._peek().kind != "eof":
            raise TemplateError(self._peek().line, f"unexpected {{{{{self._peek(1).text}}}}}")
        self._define(nodes.MAIN, body, 1)
        return self._trees

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[-min(ahead + 1, len(self._tokens))]

    def _accept(self, kind: str, text: str | None = None) -> bool:
        token = self._peek()
        found = token.kind == kind and text in (None, token.text)
        if found:
            self._tokens.pop()
        return found

    def _expect(self, kind: str, context: str) -> Token:
        token = self._tokens.pop()
        if token.kind != kind:
            raise _unexpected(token, context)
        return token

    def _at_keyword(self, keyword: str) -> bool:
        return self._peek().kind == "open" and self._peek(1).text == keyword

    def _accept_keyword(self, keyword: str) -> bool:
        return self._at_keyword(keyword) and self._accept("open") and self._accept("word")

    @contextmanager
    def _nested(self, line: int) -> Iterator[None]:
        self._nesting += 1
        if self._nesting > MAX_SOURCE_NESTING:
            raise TemplateError(line, f"the template exceeds the limit of {MAX_SOURCE_NESTING} levels of nesting")
        yield
        self._nesting -= 1

    def _body(self) -> Body:
        statements: list[Statement] = []
        while not (self._peek().kind == "eof" or self._at_keyword("end") or self._at_keyword("else")):
            if self._nesting == 0 and self._accept_keyword("define"):
                name = self._expect("string", "define")
                self._expect("}}", "define")
                self._definition(name, "define")
            else:
                statements.append(self._statement())
        return tuple(statements)

    def _end(self, opening: Token, context: str) -> None:
        if self._at_keyword("else"):
            raise TemplateError(self._peek().line, f"unexpected {{{{else}}}} in {context}")
        if not self._accept_keyword("end"):
            raise TemplateError(opening.line, f"{context} has no {{{{end}}}}")
        self._expect("}}", "end")

    def _definition(self, name: Token, context: str) -> None:
        outer = self._variables, self._in_range
        self._variables, self._in_range = ["$"], False
        with self._nested(name.line):
            body = self._body()
        self._end(name, context)
        self._variables, self._in_range = outer
        self._define(_literal(name), body, name.line)

    def _define(self, name: str, body: Body, line: int) -> None:
        if _is_blank(self._trees.get(name, ())):
            self._trees[name] = body
        elif not _is_blank(body):
            raise TemplateError(line, f"multiple definition of template {name!r}")

    def _statement(self) -> Statement:
        token = self._tokens.pop()
        if token.kind == "text":
            return nodes.Text(token.line, token.text)
        if self._peek().text not in _KEYWORDS:
            return self._pipeline("command")
        keyword = self._tokens.pop()
        match keyword.text:
            case "if" | "with" | "range":
                declared = len(self._variables)
                with self._nested(keyword.line):
                    control = self._range(keyword) if keyword.text == "range" else self._conditional(keyword)
                self._end(keyword, keyword.text)
                del self._variables[declared:]
                return control
            case "template" | "block":
                return self._invocation(keyword)
            case "break" | "continue":
                self._expect("}}", keyword.text)
                if not self._in_range:
                    raise TemplateError(keyword.line, f"{keyword.text} outside range")
                return nodes.Jump(keyword.line, keyword.text)
        raise _unexpected(keyword, "command")

    def _conditional(self, keyword: Token) -> nodes.Conditional:
        branches = [nodes.Branch(self._pipeline(keyword.text), self._body())]
        otherwise: Body = ()
        while self._accept_keyword("else"):
            if not self._accept("word", keyword.text):
                self._expect("}}", "else")
                otherwise = self._body()
                break
            branches.append(nodes.Branch(self._pipeline(keyword.text), self._body()))
        return nodes.Conditional(keyword.line, keyword.text == "with", tuple(branches), otherwise)

    def _range(self, keyword: Token) -> nodes.Range:
        pipeline = self._pipeline("range")
        outer, self._in_range = self._in_range, True
        body = self._body()
        self._in_range = outer
        otherwise: Body = ()
        if self._accept_keyword("else"):
            self._expect("}}", "else")
            otherwise = self._body()
        return nodes.Range(keyword.line, pipeline, body, otherwise)

    def _invocation(self, keyword: Token) -> nodes.Invocation:
        name = self._expect("string", keyword.text)
        pipeline = None if keyword.text == "template" and self._accept("}}") else self._pipeline(keyword.text)
        if keyword.text == "block":
            self._definition(name, "block")
        return nodes.Invocation(keyword.line, _literal(name), pipeline)

    def _pipeline(self, context: str, closer: str = "}}") -> Pipeline:
        line = self._peek().line
        variables, assigns = self._declaration(context)
        commands: list[nodes.Command] = []
        while not self._accept(closer):
            command = self._command(context)
            if commands and isinstance(command[0], nodes.Literal | nodes.Dot):
                raise TemplateError(command[0].line, f"non executable command in pipeline stage {len(commands) + 1}")
            commands.append(command)
        if not commands:
            raise TemplateError(line, f"missing value for {context}")
        return Pipeline(line, tuple(commands), variables, assigns)

    def _declaration(self, context: str) -> tuple[tuple[str, ...], bool]:
        if self._peek().kind != "variable" or self._peek(1).kind not in (":=", "=", ","):
            return (), False
        names = [self._tokens.pop().text]
        if context == "range" and self._accept(","):
            names.append(self._expect("variable", context).text)
        operator = self._tokens.pop()
        if operator.kind == ",":
            raise TemplateError(operator.line, f"too many declarations in {context}")
        if operator.kind not in (":=", "="):
            raise _unexpected(operator, context)
        self._variables += names
        return tuple(names), operator.kind == "="

    def _command(self, context: str) -> nodes.Command:
        operands = [self._operand(context)]
        while not self._accept("|") and self._peek().kind not in ("}}", ")"):
            if not self._peek().after_space:
                raise _unexpected(self._peek(), "operand")
            operands.append(self._operand(context))
        return tuple(operands)

    def _operand(self, context: str) -> Operand:
        token = self._tokens.pop()
        names = [token.text[1:]] if token.kind == "field" else []
        term = nodes.Dot(token.line) if names else self._term(token, context)
        while self._peek().kind == "field" and not self._peek().after_space:
            if not names and isinstance(term, nodes.Literal | nodes.Dot):
                raise TemplateError(token.line, f"unexpected . after {token.text}")
            names.append(self._tokens.pop().text[1:])
        return nodes.Chain(token.line, term, tuple(names)) if names else term

    def _term(self, token: Token, context: str) -> Operand:
        match token.kind:
            case "dot":
                return nodes.Dot(token.line)
            case "variable":
                if token.text not in self._variables:
                    raise TemplateError(token.line, f"undefined variable {token.text}")
                return nodes.Variable(token.line, token.text)
            case "word" if token.text in _CONSTANTS:
                return nodes.Literal(token.line, _CONSTANTS[token.text])
            case "word" if token.text not in _KEYWORDS:
                self.functions.setdefault(token.text, token.line)
                return nodes.Identifier(token.line, token.text)
            case "(":
                with self._nested(token.line):
                    return self._pipeline("parentheses", ")")
            case kind if kind in _LITERALS:
                return nodes.Literal(token.line, _literal(token))
        raise _unexpected(token, context)


def _literal(token: Token) -> Any:
    try:
        return _LITERALS[token.kind](token.text)
    except Fault as fault:
        raise TemplateError(token.line, str(fault)) from None


def _is_blank(body: Body) -> bool:
    return all(isinstance(statement, nodes.Text) and statement.text.isspace() for statement in body)


def _unexpected(token: Token, context: str) -> TemplateError:
    return TemplateError(token.line, f"unexpected {token.text!r} in {context}")

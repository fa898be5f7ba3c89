"""The lines that show how fields change. A list or a text of several lines is shown as a diff."""

import difflib
import itertools
from collections.abc import Iterable, Iterator

from rich.text import Text

from api.objects import FieldPath, Json, format_path
from reconciler.commands.masking import MASKED
from reconciler.commands.plan.report import Field
from reconciler.commands.screen import show_value, text
from reconciler.compat.goyaml import dump_all
from reconciler.core.plan.changes import ABSENT

_LONG_VALUES = 80
_INDENT = " " * 8
_STYLES = {"-": "red", "+": "green"}


def field_lines(fields: Iterable[Field]) -> Iterator[Text]:
    for path, alike in itertools.groupby(fields, key=_list_of):
        if path is None:
            yield from (line for field in alike for line in _field(field))
        else:
            yield text(f"    {format_path(path)}:")
            yield from (line for field in alike for line in _items(field))


def in_diff_syntax(line: Text) -> str:
    """Returns a line with its + or - in the first column, where a Markdown viewer colours it."""
    plain = line.plain.rstrip()
    return f"{plain[len(_INDENT)]}{_INDENT}{plain[len(_INDENT) + 1 :]}" if line.style in _STYLES.values() else plain


def _marked(mark: str, content: str) -> Text:
    line = text(f"{_INDENT}{mark}{content}")
    line.style = _STYLES.get(mark, "dim")
    return line


def _list_of(field: Field) -> FieldPath | None:
    """Returns the path of the list whose items the field adds, removes or replaces whole."""
    sides = [side for side in (field.before, field.after) if side is not ABSENT]
    if sides and isinstance(field.path[-1], int) and not _is_text(field):
        return field.path[:-1]
    return field.path if len(sides) == 1 and isinstance(sides[0], list) and sides[0] else None


def _items(field: Field) -> Iterator[Text]:
    for mark, side in ("-", field.before), ("+", field.after):
        if side is not ABSENT:
            for index, item in [(field.path[-1], side)] if isinstance(field.path[-1], int) else enumerate(side):
                first, *rest = _lines_of(item)
                yield _marked(mark, (label := f"[{index}] ") + first)
                yield from (_marked(mark, " " * len(label) + line) for line in rest)


def _lines_of(item: Json) -> list[str]:
    line = show_value(item)
    if isinstance(item, str):
        return item.removesuffix("\n").split("\n") if "\n" in item else [line]
    is_short = item is MASKED or (len(line) <= _LONG_VALUES and "\\n" not in line)
    return [line] if is_short else dump_all([item]).removesuffix("\n").split("\n")


def _is_text(field: Field) -> bool:
    sides = [side for side in (field.before, field.after) if side is not ABSENT]
    return all(isinstance(side, str) for side in sides) and any("\n" in side for side in sides)


def _field(field: Field) -> Iterator[Text]:
    name, sides = f"    {format_path(field.path)}", (field.before, field.after)
    before, after = map(show_value, sides)
    if field.before is ABSENT and field.after is ABSENT:
        yield text(name)
    elif _is_text(field):
        yield text(name, ":")
        old, new = (() if side is ABSENT else str(side).split("\n") for side in sides)
        yield from (_marked(line[0], line[1:]) for line in list(difflib.unified_diff(old, new, n=1, lineterm=""))[3:])
    elif len(before) + len(after) > _LONG_VALUES and ABSENT not in sides:
        yield from (text(name, ":"), text((f"        {before}", "red")), text("      → ", (after, "green")))
    else:
        yield text(name, ": ", (before, "red"), " → ", (after, "green"))

"""A plan as a pull request's comment. Users' text appears only within a fence that it cannot close."""

import re
import textwrap
from collections.abc import Sequence

from reconciler.commands.plan.as_text import NAMES_SHOWN, Section, headline, sections
from reconciler.commands.plan.diffs import in_diff_syntax
from reconciler.commands.plan.report import Report
from reconciler.commands.screen import counted
from reconciler.commands.terminal import printable

# GitHub takes 65,536 characters. The rest is left for what a workflow adds.
MAX_BYTES = 60_000
_OPEN_LINES, _OPEN_SECTIONS = 15, 5
_SMALLEST_SHARE, _SUMMARY_SHARE = 1_500, 3_000
_LONGEST_LINE, _WIDTH = 300, 110
_ELSEWHERE = "-o text and -o json have the rest"


def as_markdown(report: Report) -> str:
    """Formats the plan within MAX_BYTES. Long and later sections are folded; the mildest changes are left out first."""
    head, found = f"**{headline(report)}**", list(sections(report))
    parts = [_section(each, position) for position, each in enumerate(found)]
    if _size(head, *parts) > MAX_BYTES:
        parts = _shortened(found, MAX_BYTES - _size(head))
    return "\n\n".join([head, *parts]) + "\n"


def _shortened(found: Sequence[Section], room: int) -> list[str]:
    """Gives failures, totals and notes their room first, and shares the rest among the groups of changes."""
    groups = [position for position, each in enumerate(found) if each.is_group]
    parts = {at: _section(each, at, _SUMMARY_SHARE) for at, each in enumerate(found) if not each.is_group}
    room -= _size(*parts.values(), _left_out(len(groups)))
    for done, position in enumerate(groups):
        part = _section(found[position], position, max(room // (len(groups) - done), _SMALLEST_SHARE))
        if _size(part) > room:
            parts[position] = _left_out(len(groups) - done)
            break
        parts[position], room = part, room - _size(part)
    return [parts[position] for position in sorted(parts)]


def _left_out(count: int) -> str:
    return f"**{counted(count, 'more group')} of changes did not fit in a comment; {_ELSEWHERE}.**"


def _section(section: Section, position: int, room: int | None = None) -> str:
    lines = [in_diff_syntax(line) for line in section.lines]
    if room is not None:
        lines = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…" for line in lines]
    shown = len(lines)
    while True:
        rest = [f"  … and {counted(len(lines) - shown, 'more line')}; {_ELSEWHERE}"] if lines[shown:] else []
        body = _fenced([*lines[:shown], *rest])
        is_open = section.is_urgent or (shown <= _OPEN_LINES and position < _OPEN_SECTIONS)
        part = f"#### {section.title}\n\n{body}" if is_open else _folded(section.title, body)
        if room is None or _size(part) <= room or not shown:
            break
        shown = min(shown - 1, shown * room // _size(part))
    whole = f"{part}\n\n{_all_names(section)}" if section.clusters[NAMES_SHOWN:] else part
    return whole if room is None or _size(whole) <= room else part


def _all_names(section: Section) -> str:
    names = ", ".join(printable(f"{ref.namespace}/{ref.name}") for ref in section.clusters)
    lines = textwrap.wrap(names, _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return _folded(f"All {counted(len(section.clusters), 'Cluster')} by name", _fenced(lines))


def _fenced(lines: Sequence[str]) -> str:
    body = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}diff\n{body}\n{fence}"


def _folded(title: str, body: str) -> str:
    return f"<details><summary><b>{title}</b></summary>\n\n{body}\n\n</details>"


def _size(*parts: str) -> int:
    return sum(len(part.encode(errors="backslashreplace")) + 2 for part in parts)

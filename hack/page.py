"""Reads the commands of a Markdown page, and compares their output with what the page shows.

A fenced `sh` block is a step, and a `text` block that follows it is its output. There, `...` stands for any lines,
or for the rest of one. A word after `sh` changes the step:

setup      It is not run, since `hack/setup` has done the same.
sandbox    It starts the sandbox, which runs until the last step has ended.
exit=1     Its last command must exit with that status.
"""

import re
from dataclasses import dataclass, replace

_ABRIDGED = "..."
_PARTS = re.compile(r"^## (?P<heading>[^\n]+)|^```(?P<info>[^\n]+)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
# What differs from one run to the next: times, ages, the suffixes of names, and the digests in the names of revisions.
_VARYING = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:]+Z?|\b(\d+[ms])+\b|-([b-df-hj-np-tv-xz\d]{5}|[\da-f]{10})\b")


@dataclass(frozen=True)
class Step:
    heading: str
    script: str
    mark: str
    output: str = _ABRIDGED

    @property
    def exit_status(self) -> int:
        return int(self.mark.removeprefix("exit=")) if self.mark.startswith("exit=") else 0

    def differences(self, printed: str) -> list[str]:
        """Lists the lines that are missing, and unless the page abridges it, those that are too many.

        Order does not count, because lists are sorted by names that vary.
        """
        shown, left, missing = _lines(self.output), _lines(printed), []
        for line in (each for each in shown if each != _ABRIDGED):
            if found := next((each for each in left if _matches(line, each)), None):
                left.remove(found)
            else:
                missing.append(f"missing: {line}")
        return missing if _ABRIDGED in shown else [*missing, *(f"unexpected: {each}" for each in left)]


def read_steps(page: str) -> list[Step]:
    steps: list[Step] = []
    heading = ""
    for part in _PARTS.finditer(page):
        heading = part["heading"] or heading
        language, _, mark = (part["info"] or "").partition(" ")
        if language == "sh":
            steps.append(Step(heading, part["body"], mark))
        elif language == "text":
            steps[-1] = replace(steps[-1], output=part["body"])
    return steps


def _lines(text: str) -> list[str]:
    return [" ".join(_VARYING.sub("*", line).split()) for line in text.splitlines() if line.strip()]


def _matches(shown: str, printed: str) -> bool:
    return printed.startswith(shown.removesuffix(_ABRIDGED)) if shown.endswith(_ABRIDGED) else printed == shown

"""Respells a stream of JSON values as YAML, line for line, so that one parser gives lines and keeps the limits."""

import json
import re

_SPACE = re.compile(r"[ \t\r\n]*")
# YAML has no surrogate pairs, and refuses or folds some characters that a JSON string may hold raw.
_UNLIKE_YAML = re.compile(
    r"\\\\|(?P<escaped>(?:\\u[dD][89a-fA-F][0-9a-fA-F]{2}){1,2})|(?P<raw>[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff])"
)


def split(text: str) -> list[tuple[int, str]]:
    """Gives each value as YAML, with the number of lines before it. Raises JSONDecodeError for invalid JSON."""
    decoder = json.JSONDecoder(parse_int=str)
    values, end, lines = [], 0, 0
    while (start := _skip_space(text, end)) < len(text):
        lines += text.count("\n", end, start)
        try:
            _, end = decoder.raw_decode(text, start)
        except RecursionError:
            end = len(text)  # The YAML parser refuses this depth, with a line.
        values.append((lines, _UNLIKE_YAML.sub(_respell, text[start:end])))
        lines += text.count("\n", start, end)
    return values


def _skip_space(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start


def _respell(match: re.Match[str]) -> str:
    characters = json.loads(f'"{match[0]}"') if match["escaped"] else match["raw"]
    return "".join(f"\\U{ord(character):08x}" for character in characters) if characters else match[0]

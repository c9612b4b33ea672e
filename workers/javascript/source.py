"""An original source file: its lines, and the function around a position."""

import re
from array import array

from .functions import FunctionNames

CONTEXT_LINES = 5
_LONGEST_LINE = 400  # in bytes; the grouper shortens lines further, once it has masked them

_LINE_BREAK = re.compile(rb"\r\n?|\n|\xe2\x80[\xa8\xa9]")


class SourceFile:
    """Construct it in a thread, since parsing is slow. Lines and columns count from 0."""

    def __init__(self, name: str, text: str) -> None:
        self._code = code = text.encode()
        self._starts, self._ends = array("I", [0]), array("I")
        for line_break in _LINE_BREAK.finditer(code):
            self._ends.append(line_break.start())
            self._starts.append(line_break.end())
        self._ends.append(len(code))
        self._lines = len(self._starts) - (self._starts[-1] == len(code))
        self._functions = FunctionNames(name, code)
        self.size = 1000 + len(code) + 8 * self._lines + self._functions.size

    def excerpt(self, line: int) -> list[dict[str, int | str]]:
        """The lines around `line`, numbered from 1."""
        if line >= self._lines:
            return []
        around = range(max(line - CONTEXT_LINES, 0), min(line + CONTEXT_LINES + 1, self._lines))
        return [{"line": each + 1, "content": self._text(each, _LONGEST_LINE)} for each in around]

    def function_at(self, line: int, column: int) -> str | None:
        if line >= self._lines or not self._functions.size:
            return None
        # A column counts UTF-16 units, each of which is up to three bytes.
        units = self._text(line, 3 * column).encode("utf-16-le")[: 2 * column]
        before = units.decode("utf-16-le", errors="ignore").encode()
        return self._functions.name_at(self._starts[line] + len(before))

    def _text(self, line: int, limit: int) -> str:
        start = self._starts[line]
        return self._code[start : min(self._ends[line], start + limit)].decode(errors="ignore")

"""Escaping and shortening untrusted text for a message."""

import re
from collections.abc import Callable

Escape = Callable[[str], str]

ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}

# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def fit(text: str, limit: int, escape: Escape = str) -> str:
    """One escaped line of at most `limit` units. It is cut between escapes, never inside one."""
    line = " ".join(printable(text).split())
    if len(line) <= limit and units(whole := "".join(map(escape, line))) <= limit:
        return whole
    pieces, room = [], limit - 1
    for piece in map(escape, line):
        room -= units(piece)
        if room < 0:
            break
        pieces.append(piece)
    return "".join(pieces) + "…"


def units(text: str) -> int:
    """Length as chat services count it, in UTF-16."""
    return len(text.encode("utf-16-le")) // 2


def escaping(replacements: dict[str, str]) -> Escape:
    table = str.maketrans(replacements)
    return lambda text: text.translate(table)


def code_block(lines: list[str], escape: Escape = str) -> str:
    """Nothing can escape a backtick inside a block, so a look-alike stands in for it."""
    code = "\n".join(lines).replace("`", "\N{MODIFIER LETTER GRAVE ACCENT}")
    return f"```\n{escape(code)}\n```"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

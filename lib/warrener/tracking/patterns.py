"""Grouping patterns: JavaScript regular expressions, without flags, run under a time limit."""

import re
from itertools import pairwise

import regex

from warrener.errors import WarrenerError

MAX_LENGTH = 2000
MAX_REPEATS = 100_000  # compiling writes out every `{n}`, and nested ones multiply
TIME_LIMIT = 0.05  # seconds for one title
SEARCHED_LENGTH = 16_384  # of a title

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_ESCAPE = r"\\(?:k<\w+>|c[A-Za-z]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|.)"
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{{\d+(?:,\d*)?\}}|\(\?<?.|.", re.DOTALL)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_COUNT = re.compile(r"\{(\d+)")
_GROUP_START = re.compile(r"\(\?(?:[:=!]|<[=!\w])")
# Where the two dialects read the same text differently.
_TRANSLATIONS = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "{": r"\{",
    "[]": "(?!)",
    "[^]": r"[\s\S]",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
}
_CLASS_TRANSLATIONS = {"[": r"\[", r"\s": _SPACE}


class PatternError(WarrenerError):
    """A pattern is not valid, is past a limit, or took too long."""


class Pattern:
    """A compiled pattern. The constructor raises `PatternError` for an invalid one."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise PatternError(f"a pattern has at most {MAX_LENGTH} characters")
        tokens = _TOKEN.findall(source)
        if _unrolled_size(tokens) > MAX_REPEATS:
            raise PatternError("the pattern's counts in {braces} are too large: use + instead")
        self.source = source
        try:
            self._compiled = regex.compile("".join(map(_translate, tokens)), regex.ASCII)
        except (regex.error, OverflowError, RecursionError) as error:
            reason = getattr(error, "msg", "it is too complex")
            raise PatternError(f"the pattern is not a regular expression: {reason}") from None

    def matches(self, title: str) -> bool:
        try:
            return self._compiled.search(title[:SEARCHED_LENGTH], timeout=TIME_LIMIT) is not None
        except (TimeoutError, MemoryError):
            raise PatternError(
                f"the pattern took over {TIME_LIMIT} s on one title: avoid nested repeats"
            ) from None


def _unrolled_size(tokens: list[str]) -> int:
    """An upper bound on the compiled size, assuming that each repeated group encloses the rest."""
    of_groups, of_atoms = 1, 1
    for before, token in pairwise(tokens):
        if count := _COUNT.match(token):
            if before == ")":
                of_groups *= max(int(count[1]), 1)
            else:
                of_atoms += int(count[1])
    return of_groups * of_atoms


def _translate(token: str) -> str:
    if token in _TRANSLATIONS:
        return _TRANSLATIONS[token]
    if token.startswith("(?") and not _GROUP_START.fullmatch(token):
        raise PatternError(f"JavaScript has no group that starts with {token}")
    if token[0] == "[" and len(token) > 1:
        inside = _CLASS_TOKEN.findall(token[1:-1])
        return f"[{''.join(_CLASS_TRANSLATIONS.get(p) or _translate_escape(p) for p in inside)}]"
    return _translate_escape(token)


def _translate_escape(token: str) -> str:
    if token[0] != "\\" or len(token) == 1:
        return token
    letter, rest = token[1], token[2:]
    if letter == "k" and rest:
        return f"(?P={rest[1:-1]})"
    if letter == "c" and rest:
        return rf"\x{ord(rest) % 32:02x}"
    if letter.isalpha() and not rest and letter not in "bBdDwWsSfnrtv":
        return letter  # `\A`, `\Z` and `\p` are plain letters to JavaScript
    return token

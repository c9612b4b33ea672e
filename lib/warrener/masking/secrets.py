"""Hiding a value that was masked in one place wherever else it turns up."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import msgspec

from warrener._util.lazy_pattern import lazy_pattern
from warrener.masking.names import is_secret_value
from warrener.masking.shapes import FILTERED, looks_random

MAX_DEPTH = 100

_SHORTEST = 4
_SHORTEST_INSIDE_A_WORD = 12  # A shorter secret is hidden only where it stands as a whole word.
# To keep the time linear, a large value is searched for only as many secrets as these allow.
_SEARCHED_BYTES = 50_000_000
_ALWAYS_SEARCHED = 100

_LITERAL = lazy_pattern(r"""b?(['"])(.*)\1""", re.DOTALL)  # SDKs send variables as their `repr`
_PART = lazy_pattern(r"""[^\s;,&='"]{8,}""")
_LETTERS_AND_DIGITS = lazy_pattern(r"(?=\D*+\d)(?=[^A-Za-z]*+[A-Za-z])\S{6,}")


class Secrets:
    """The values that masking took out of one event or task."""

    def __init__(self, found: Iterable[Any] = ()) -> None:
        texts = {text for value in found for text in _texts_in(value, MAX_DEPTH)}
        forms = {form for text in texts for form in _forms_of(text)}
        self._texts = sorted(filter(_is_distinctive, forms), key=lambda text: (-len(text), text))

    def hide(self, value: Any, skip: Collection[str] = ()) -> Any:
        """Return text or decoded JSON without these secrets.

        Under the keys in `skip` only long secrets are hidden, since a short one is there by chance.
        """
        present = self.within(value)
        return _Replacer(present, skip).apply(value, MAX_DEPTH) if present else value

    def within(self, value: Any) -> list[str]:
        """The secrets that occur in text or decoded JSON, longest first."""
        if not self._texts:
            return []
        is_text = isinstance(value, str)
        whole = value if is_text else _as_json(value)
        searched = self._texts[: max(_ALWAYS_SEARCHED, _SEARCHED_BYTES // (len(whole) + 1))]
        return [text for text in searched if (text if is_text else _as_json(text)[1:-1]) in whole]


class _Replacer:
    def __init__(self, secrets: list[str], skip: Collection[str]) -> None:
        self._skip = skip
        self._long = [text for text in secrets if len(text) >= _SHORTEST_INSIDE_A_WORD]
        self._short = secrets[len(self._long) :]

    def apply(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return self._without_short(self._without_long(value))
        if isinstance(value, dict) and depth:
            return {
                self._apply_long(key): self._apply_under(key, item, depth - 1)
                for key, item in value.items()
            }
        if isinstance(value, list) and depth:
            return [self.apply(item, depth - 1) for item in value]
        if type(value) is int and 1000 <= value < 10**11 and str(value) in self._short:
            return FILTERED
        return value

    def _apply_under(self, key: Any, value: Any, depth: int) -> Any:
        if key in self._skip and not isinstance(value, dict | list):
            return self._apply_long(value)
        return self.apply(value, depth)

    def _apply_long(self, value: Any) -> Any:
        return self._without_long(value) if isinstance(value, str) else value

    def _without_long(self, text: str) -> str:
        for secret in self._long:
            text = text.replace(secret, FILTERED)
        return text

    def _without_short(self, text: str) -> str:
        for secret in self._short:
            if secret in text:
                first, *rest = text.split(secret)
                pieces, before = [first], first
                for after in rest:
                    is_in_a_word = _ends_in_a_word(before) or after[:1].isalnum()
                    pieces += [secret if is_in_a_word else FILTERED, after]
                    before = after or secret
                text = "".join(pieces)
        return text


def _ends_in_a_word(text: str) -> bool:
    return text[-1:].isalnum() and not text.endswith(("\\n", "\\r", "\\t", "%20", "%22", "%3D"))


def _texts_in(value: Any, depth: int, is_named: bool = True) -> Iterator[str]:
    """An object such as a session also holds ordinary values, which must stay elsewhere."""
    if isinstance(value, str):
        literal = _LITERAL.fullmatch(value)
        text = (literal[2] if literal else value).strip()
        if text.startswith("<") and text.endswith(">"):  # an object's `repr`
            return
        if is_named or _LETTERS_AND_DIGITS.fullmatch(text):
            yield text
        if not text.isalnum():  # "Bearer ..." and a Cookie header have their secrets inside.
            yield from filter(looks_random, _PART.findall(text[:10_000]))
    elif isinstance(value, dict) and depth:
        for key, item in value.items():
            yield from _texts_in(item, depth - 1, is_secret_value(str(key), item))
    elif isinstance(value, list | tuple) and depth:
        for item in value:
            yield from _texts_in(item, depth - 1, is_named)
    elif type(value) is int and is_named and abs(value) < 10**20:
        yield str(value)


def _forms_of(text: str) -> Iterator[str]:
    """A secret as it is, and as it reads in a `repr`, in JSON and in a URL."""
    yield text
    if len(text) >= _SHORTEST and not (text.isascii() and text.isalnum()):
        yield from (repr(text)[1:-1], json.dumps(text)[1:-1], unquote(text))
        if len(text) <= 1000:
            encoded = text.encode(errors="replace")
            yield from (repr(encoded)[2:-1], quote(encoded, safe=""), quote_plus(encoded))
            yield text.replace("\\\\", "\\").replace("\\'", "'")  # It may be a `repr` already.


def _is_distinctive(text: str) -> bool:
    return len(text) >= _SHORTEST and text not in FILTERED and is_secret_value("password", text)


def _as_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=str).decode()
    except (TypeError, ValueError):  # a lone surrogate, or a key that is no text
        return json.dumps(value, ensure_ascii=False, skipkeys=True, default=str)

"""Masking decoded JSON, in which keys and neighbouring items say what a value is."""

from functools import lru_cache
from typing import Any

from warrener._util.lazy_pattern import lazy_pattern
from warrener.masking.names import LONGEST_NAME, is_secret_value, kind_of
from warrener.masking.secrets import MAX_DEPTH, Secrets
from warrener.masking.shapes import FILTERED, is_card, is_plain_word
from warrener.masking.text import MAX_CACHED_LENGTH, scan, scan_short

_SMALLEST_CARD = 10**12
_NAME = lazy_pattern(r"""b?['"]?([\w.\[\]$-]+)['"]?""")


def mask(value: Any, found: list[Any] | None = None) -> Any:
    """Return a copy of decoded JSON with its secrets replaced by "[filtered]", wherever they recur.

    A caller that masks one thing in parts passes `found`, which collects the secrets, and at the
    end hides them in all the parts with `Secrets(found)`.

    What lies deeper than 100 levels is not examined, and so is replaced too.
    """
    if found is not None:
        return _mask(value, MAX_DEPTH, found)
    found = []
    masked = _mask(value, MAX_DEPTH, found)
    return Secrets(found).hide(masked) if found else masked


def _mask(value: Any, depth: int, found: list[Any]) -> Any:
    if isinstance(value, str):
        value, secrets = scan(value)
        found += secrets
    elif isinstance(value, dict):
        return _mask_object(value, depth - 1, found) if depth else FILTERED
    elif isinstance(value, (list, tuple)):
        return _mask_list(value, depth - 1, found) if depth else FILTERED
    elif isinstance(value, int) and _SMALLEST_CARD <= value < 10**19 and is_card(str(value)):
        return FILTERED
    return value


def _mask_object(fields: dict[Any, Any], depth: int, found: list[Any]) -> dict[Any, Any]:
    masked = {}
    for name, value in fields.items():
        key, is_suspect = name, False
        if isinstance(name, str):
            key, is_suspect = (
                _mask_short_key(name) if len(name) <= LONGEST_NAME else _mask_key(name)
            )
        if is_suspect and is_secret_value(name, value):
            masked[key] = FILTERED
            found.append(value)
        elif type(value) is str and len(value) <= MAX_CACHED_LENGTH:
            masked[key], secrets = scan_short(value)  # the commonest case, which saves two calls
            if secrets:
                found += secrets
        else:
            masked[key] = _mask(value, depth, found)
    if "value" in masked and _is_secret_pair(
        fields.get("name", fields.get("key")), fields["value"]
    ):
        masked["value"] = FILTERED
        found.append(fields["value"])
    return masked


def _mask_key(key: str) -> tuple[str, bool]:
    return scan(key)[0], bool(kind_of(key))


_mask_short_key = lru_cache(maxsize=4096)(_mask_key)


def _mask_list(items: list[Any] | tuple[Any, ...], depth: int, found: list[Any]) -> list[Any]:
    """Lists hold names too: `["Cookie", "..."]`, flat header lists, `["--password", "..."]`."""
    masked = [_mask(item, depth, found) for item in items]
    paired = len(items) % 2 == 0
    for index, item in enumerate(items[:-1]):
        may_be_name = isinstance(item, str) and ((paired and index % 2 == 0) or item[:1] == "-")
        if may_be_name and _is_secret_pair(item, items[index + 1]):
            masked[index + 1] = FILTERED
            if not is_plain_word(items[index + 1]):  # which may be the next in a list of names
                found.append(items[index + 1])
    return masked


def _is_secret_pair(name: Any, value: Any) -> bool:
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    return match is not None and is_secret_value(match[1], value)

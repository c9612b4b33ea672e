"""Reading an event's fields, any of which may hold any JSON value."""

from datetime import UTC, datetime
from typing import Any

from warrener.masking import mask
from warrener.tracking.cleanup import as_text

Fields = dict[str, Any]

_YEAR_9999 = 253_370_764_800


def objects(value: Any) -> list[Fields]:
    """The objects in a list, which SDKs send either bare or as `{"values": [...]}`."""
    if type(value) is dict:
        value = value.get("values")
    return [each for each in value if type(each) is dict] if type(value) is list else []


def text(value: Any) -> str:
    """Any value as text, with null as "". An object is masked first, while it still has keys."""
    if type(value) is str:
        return value
    return "" if value is None else as_text(mask(value))


def seconds(value: Any) -> float | None:
    """Unix time, from a number or an RFC 3339 date."""
    if type(value) is str:
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return value if type(value) in (int, float) and 0 < value < _YEAR_9999 else None


def all_but(source: Fields, names: frozenset[str]) -> Fields:
    return {
        name: value for name, value in source.items() if name not in names and value is not None
    }

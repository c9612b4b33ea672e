"""Keeps the defaults of a payload's class from making a replay differ.

A class gains fields and changes defaults while runs are in flight, and a default such as `uuid4`
differs each time. So a run's input records the defaults that it took, and a step's input is
compared with the journal's as if it had taken none.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec

from warrener.errors import InvalidTaskError
from warrener.masking import is_secret, mask
from warrener.protocol import payloads
from warrener.workflows.blobs import decode_value, pack

Path = list[str | int]

_ABSENT: Any = msgspec.NODEFAULT
_SHOWN = 60  # characters of a value


class _Field(NamedTuple):
    name: str
    key: str
    """Its name in JSON."""
    default: Any
    factory: Callable[[], Any] | None

    @property
    def is_volatile(self) -> bool:
        """True if its default may differ each time."""
        return self.factory not in (None, list, dict, set, frozenset, tuple)

    def is_default(self, value: Any) -> bool:
        if self.is_volatile:
            return True
        default = self.factory() if self.factory else self.default
        return default is not _ABSENT and type(default) is type(value) and _same(default, value)


def defaults_taken(given: Any, value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Where `value` has a field that the JSON it was decoded from has not, and what it holds."""
    if isinstance(given, dict) and (fields := _fields_of(value.__class__)):
        omits = getattr(getattr(value, "__struct_config__", None), "omit_defaults", False)
        for field in fields:
            item = getattr(value, field.name)
            if field.key in given:
                yield from defaults_taken(given[field.key], item, [*path, field.key])
            elif (field.is_volatile or not omits) and _can_be_recorded(item):
                yield [*path, field.key], item
    elif isinstance(given, dict) and isinstance(value, Mapping) and len(given) == len(value):
        for key, item in zip(given, value.values(), strict=True):
            yield from defaults_taken(given[key], item, [*path, key])
    elif isinstance(given, list) and isinstance(value, list | tuple):
        for index, (before, item) in enumerate(zip(given, value, strict=False)):
            if isinstance(before, dict | list):
                yield from defaults_taken(before, item, [*path, index])


def fill_in(given: Any, defaults: list[tuple[Path, Any]]) -> Any:
    for (*parents, key), item in defaults:
        place = given
        for each in parents:
            place = place[each]
        place[key] = item
    return given


def difference(recorded: Any, value: Any, path: str = "$") -> str | None:
    """How a step's input differs from the decoded one in the journal, other than by defaults."""
    if isinstance(recorded, dict) and (fields := _fields_of(value.__class__)):
        found = (_field_difference(recorded, value, field, path) for field in fields)
    elif isinstance(recorded, dict) and isinstance(value, Mapping):
        keys = decode_value(payloads.encode(dict.fromkeys(value)))
        items = dict(zip(keys, value.values(), strict=False))
        found = (
            difference(recorded.get(key, _ABSENT), items.get(key, _ABSENT), f"{path}.{key}")
            for key in recorded | items
        )
    elif isinstance(recorded, list) and isinstance(value, list | tuple):
        if len(recorded) != len(value):
            return f"{path} had {len(recorded)} items, and now has {len(value)}"
        found = (difference(recorded[n], item, f"{path}[{n}]") for n, item in enumerate(value))
    elif _same(recorded, value):
        return None
    else:
        return f"{path} was {_show(recorded, path)}, and now is {_show(value, path)}"
    return next(filter(None, found), None)


def _field_difference(recorded: dict[str, Any], owner: Any, field: _Field, path: str) -> str | None:
    value, before = getattr(owner, field.name), recorded.get(field.key, _ABSENT)
    found = difference(before, value, f"{path}.{field.key}")
    if not (found and field.is_default(value)):
        return found
    if before is not _ABSENT:  # The code may go on to read it, so it gets what the step got.
        with suppress(InvalidTaskError, TypeError, AttributeError):
            kind = Any if value is None or before is None else type(value)
            assign = msgspec.structs.force_setattr if _is_struct(owner) else object.__setattr__
            assign(owner, field.name, payloads.Decoder[Any](kind)(payloads.encode(before)))
    return None


@cache
def _fields_of(kind: Any) -> list[_Field]:
    if issubclass(kind, msgspec.Struct):
        described = getattr(msgspec.inspect.type_info(kind), "fields", ())
        return [
            _Field(each.name, each.encode_name, each.default, _given(each.default_factory))
            for each in described
        ]
    if dataclasses.is_dataclass(kind):
        return [
            _Field(each.name, each.name, _or_absent(each.default), _given(each.default_factory))
            for each in dataclasses.fields(kind)
        ]
    return [  # a pydantic model
        _Field(name, each.alias or name, _ABSENT if each.is_required() else each.default, factory)
        for name, each in getattr(kind, "model_fields", {}).items()
        for factory in [each.default_factory]
    ]


def _given(factory: Any) -> Any:
    return None if _or_absent(factory) is _ABSENT else factory


def _or_absent(default: Any) -> Any:
    return _ABSENT if default is dataclasses.MISSING else default


def _is_struct(value: Any) -> bool:
    return isinstance(value, msgspec.Struct)


def _can_be_recorded(value: Any) -> bool:
    with suppress(InvalidTaskError):
        return not hasattr(value, "get_secret_value") and bool(payloads.encode(value))
    return False


def _same(recorded: Any, value: Any) -> bool:
    if recorded is _ABSENT or value is _ABSENT:
        return value is msgspec.UNSET
    with suppress(InvalidTaskError):
        if isinstance(value, set | frozenset) and isinstance(recorded, list):
            return sorted(map(payloads.encode, recorded)) == sorted(map(payloads.encode, value))
        return recorded is value or pack(recorded, {}) == pack(value, {})
    return False


def _show(value: Any, path: str) -> str:
    if value is _ABSENT:
        return "absent"
    if any(map(is_secret, path.split(".")[1:])):
        return "a secret"
    try:
        text = payloads.encode(mask(decode_value(payloads.encode(value)))).decode()
    except InvalidTaskError:
        return f"a {type(value).__name__}"
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."

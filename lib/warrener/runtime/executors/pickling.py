"""Carries a handler's value or error from a child process to its parent.

An error's class, text and causes decide what becomes of its task. `pickle` drops the causes, and
rebuilds an error by calling its class with its `args`, which many classes do not accept.
"""

import pickle
from contextlib import suppress
from typing import Any, NamedTuple

_MAX_DEPTH = 10
_OS_ERROR_FIELDS = ("errno", "strerror", "filename")


class Unpicklable:
    """Stands in for a value that cannot leave its process. It matters only if it is awaited."""


def pack_value(value: Any) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:
        return pickle.dumps(Unpicklable())


def unpack_value(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except Exception:
        return Unpicklable()


class PackedError(NamedTuple):
    """Each part is pickled by itself, so that one that cannot be does not spoil the others."""

    whole: bytes
    name: str
    text: str
    classes: list[bytes]
    args: list[bytes]
    attributes: dict[str, bytes]
    members: list["PackedError"]
    links: dict[str, "PackedError"]


def pack_error(error: BaseException, depth: int = 0) -> PackedError:
    attributes = dict(vars(error))
    if isinstance(error, OSError):
        attributes |= {name: value for name in _OS_ERROR_FIELDS if (value := getattr(error, name))}
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    link = "__context__" if error.__cause__ is None else "__cause__"
    earlier = getattr(error, link) if depth < _MAX_DEPTH else None
    return PackedError(
        whole=pack_value(None if members else error),
        name=type(error).__name__,
        text=_text_of(error),
        classes=[pack_value(each) for each in type(error).__mro__],
        args=[pack_value(each) for each in error.args],
        attributes={name: pack_value(value) for name, value in attributes.items()},
        members=[pack_error(each, depth + 1) for each in members],
        links={} if earlier is None else {link: pack_error(earlier, depth + 1)},
    )


def unpack_error(packed: PackedError) -> BaseException:
    error = unpack_value(packed.whole)
    if not _is_faithful(error, packed):
        error = _rebuild(packed)
    for link, earlier in packed.links.items():
        object.__setattr__(error, link, unpack_error(earlier))  # Its class may be frozen.
    assert isinstance(error, BaseException)
    return error


def _rebuild(packed: PackedError) -> BaseException:
    """Make the error without calling its class. A class that is local to a function is lost, so
    its place is taken by one with the same name, bases and text."""
    classes = [each for each in map(unpack_value, packed.classes) if isinstance(each, type)]
    with suppress(Exception):
        if _is_faithful(error := _instance_of(classes[0], packed), packed):
            return error
    body = {"__str__": lambda _: packed.text}
    with suppress(Exception):
        return _instance_of(type(packed.name, tuple(classes), body), packed)
    # The classes refuse to be subclassed.
    return _instance_of(type(packed.name, (Exception,), body), packed._replace(members=[]))


def _instance_of(kind: Any, packed: PackedError) -> BaseException:
    builtin = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    members = [unpack_error(each) for each in packed.members]
    group_args = (packed.text.rpartition(" (")[0], members) if members else ()
    error: BaseException = builtin.__new__(kind, *group_args)
    if not members:
        object.__setattr__(error, "args", tuple(map(unpack_value, packed.args)))
    for name, value in packed.attributes.items():
        with suppress(AttributeError):
            object.__setattr__(error, name, unpack_value(value))
    return error


def _is_faithful(error: object, packed: PackedError) -> bool:
    return type(error).__name__ == packed.name and _text_of(error) == packed.text


def _text_of(error: object) -> str:
    try:
        return str(error)
    except Exception:
        return ""

"""Preparing a payload for storage: masking it, and giving it the shape that Hawk's API expects."""

import contextlib
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from warrener.errors import NonCriticalError
from warrener.masking import FILTERED, Secrets, is_secret_value, mask, mask_code

Payload = dict[str, Any]
Part = TypeVar("Part")
Found = list[Any]
"""Collects the secrets that masking takes out of an event."""

SOURCE_LINE_LENGTH = 140  # in UTF-16 units, as JavaScript counts
STORED_DEPTH = 64
SECRETS = "warrenerSecrets"
"""A payload's field for values that an earlier worker masked in part of it. It is not stored."""
# A password such as "shop" or "1234" must not change where an error is or what kind it is.
_STRUCTURAL_FIELDS = frozenset(
    (
        "file",
        "abs_path",
        "module",
        "function",
        "line",
        "column",
        "timestamp",
        "type",
        "level",
        "environment",
        "release",
    )
)
_ENCODED_FIELDS = ("context", "addons")  # stored as JSON text
_MAX_CACHED_SIZE = 2560  # bytes
_INT32 = 2**31
_INT64 = 2**63


def title_of(payload: Payload) -> str:
    """The title as it was sent, before masking."""
    title = payload.get("title")
    if title is None:
        raise NonCriticalError("the payload has no title")
    return as_text(title)


def clean(payload: Payload) -> Payload:
    """Return a masked, normalised copy. Copies share cached parts, so do not modify the result."""
    found: Found = []
    cleaned: Payload = mask({**payload, "backtrace": None}, found)
    cleaned.pop(SECRETS, None)
    cleaned["title"] = title_of(cleaned)
    if "backtrace" in payload:
        cleaned["backtrace"] = _clean_backtrace(payload["backtrace"], found)
    else:
        del cleaned["backtrace"]
    if cleaned.get("release") is None:
        cleaned.pop("release", None)
    else:
        cleaned["release"] = as_text(cleaned["release"])
    if found:
        cleaned = Secrets(found).hide(cleaned, skip=_STRUCTURAL_FIELDS)
    if (user_id := user_id_of(payload)) and user_id != user_id_of(cleaned):
        cleaned["user"] = fields(cleaned.get("user")) | {"id": masked_user_id(user_id)}
    return cleaned


def to_stored(payload: Payload) -> Payload:
    """Convert a clean payload to the `payload` field of a group's document."""
    encoded = {
        name: msgspec.json.encode(payload[name]).decode()
        for name in _ENCODED_FIELDS
        if payload.get(name) is not None
    }
    stored: Payload = _fit_bson(payload | encoded, STORED_DEPTH)
    return stored


def from_stored(stored: Any) -> Payload:
    """Convert a group's `payload` field, ours or Hawk's, to the JSON that deltas start from."""
    if not isinstance(stored, dict):
        return {}
    payload: Payload = msgspec.json.decode(msgspec.json.encode(stored, enc_hook=from_bson))
    for name in _ENCODED_FIELDS:
        if isinstance(payload.get(name), str):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                payload[name] = msgspec.json.decode(payload[name])
    for frame in _as_list(payload.get("backtrace")):
        if isinstance(frame, dict):
            # Use the same objects that `clean` returns, so that `diff` can skip them by identity.
            shared = _clean_frame(frame, [])
            if msgspec.json.encode(shared) == msgspec.json.encode(frame):
                frame.update(shared)
    return payload


def user_id_of(payload: Payload) -> str | None:
    user = payload.get("user")
    id = user.get("id") if isinstance(user, dict) else None
    return None if id is None or id == "" else as_text(id)


def masked_user_id(user_id: str) -> str:
    """What is stored for an id that had to be masked, so that its user can still be found."""
    return f"{FILTERED}-{sha256(user_id.encode(errors='replace')).hexdigest()[:32]}"


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON. As in JavaScript, 2.0 is "2"."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return msgspec.json.encode(value).decode()


def fields(value: Any) -> dict[str, Any]:
    """The value if it is an object, and otherwise an empty one."""
    return value if type(value) is dict else {}


def objects_in(value: Any) -> list[dict[str, Any]]:
    """The objects in a list, or none if the value is not a list."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _memoized(clean_part: Callable[[Any, Found], Part]) -> Callable[[Any, Found], Part]:
    """Cache results by their input's JSON, since a repeated error sends the same frames again."""

    @lru_cache(maxsize=4096)
    def clean_json(text: bytes) -> tuple[Part, Found]:
        found: Found = []
        return clean_part(msgspec.json.decode(text), found), found

    def memoized(value: Any, found: Found) -> Part:
        text = msgspec.json.encode(value)
        if len(text) > _MAX_CACHED_SIZE:
            return clean_part(value, found)
        part, secrets = clean_json(text)
        found += secrets
        return part

    return memoized


def _clean_backtrace(backtrace: Any, found: Found) -> list[Payload] | None:
    frames = backtrace if isinstance(backtrace, list) else [backtrace]
    return [_clean_frame(frame, found) for frame in frames if frame] or None


def _clean_frame(frame: Any, found: Found) -> Payload:
    if not isinstance(frame, dict):
        return {"file": as_text(mask(frame, found))}
    if (arguments := frame.get("arguments")) is None:
        return _clean_location(frame, found)
    location = _clean_location({**frame, "arguments": None}, found)
    return {**location, "arguments": _clean_arguments(arguments, found)}


@_memoized
def _clean_location(frame: Payload, found: Found) -> Payload:
    """Clean all but the arguments, the only part of a frame that differs between repetitions."""
    cleaned: Payload = {}
    for name, value in frame.items():
        if value is not None and name in ("file", "function"):
            cleaned[name] = as_text(mask(value, found))
        elif value is not None and name in ("line", "column"):
            cleaned[name] = _clean_position(value)
        elif value is not None and name == "sourceCode":
            cleaned[name] = _clean_source(value, found)
        else:
            cleaned |= mask({name: value}, found)
    return cleaned


def _clean_position(value: Any) -> int | None:
    if type(value) is not int:
        text = as_text(value)
        if not (text.isdecimal() and len(text) <= 10):
            return None
        value = int(text)
    return value if -_INT32 <= value < _INT32 else None


@_memoized
def _clean_arguments(arguments: Any, found: Found) -> list[str]:
    if isinstance(arguments, dict):
        return [f"{name}={as_text(value)}" for name, value in mask(arguments, found).items()]
    hidden = [_hide_argument(each, found) for each in _as_list(arguments)]
    return [as_text(each) for each in mask(hidden, found)]


def _hide_argument(argument: Any, found: Found) -> Any:
    """In `name=value` with a secret name, hide everything after the first `=`."""
    if isinstance(argument, str):
        name, sign, value = argument.partition("=")
        if sign and is_secret_value(name, value):
            found.append({name.rpartition(".")[2]: value})
            return f"{name}={FILTERED}"
    return argument


@_memoized
def _clean_source(lines: Any, found: Found) -> list[Payload]:
    return [
        {
            "line": _clean_position(row.get("line")),
            "content": _clean_line(row.get("content"), found),
        }
        for row in _as_list(lines)
        if isinstance(row, dict)
    ]


def _clean_line(content: Any, found: Found) -> str | None:
    if content is None:
        return None
    # Mask twice the length that is kept, to recognise a secret that spans the cut.
    text = as_text(content)
    code = mask_code(text[: 2 * SOURCE_LINE_LENGTH], found)
    units = code.encode("utf-16-le")
    if len(units) <= 2 * SOURCE_LINE_LENGTH and len(text) <= 2 * SOURCE_LINE_LENGTH:
        return code
    return units[: 2 * SOURCE_LINE_LENGTH].decode("utf-16-le", errors="ignore") + "…"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _fit_bson(value: Any, depth: int) -> Any:
    """BSON has no NUL in a key, no integer past 64 bits and no endless nesting."""
    kind = type(value)
    if kind is dict and depth:
        return {_fit_key(key): _fit_bson(item, depth - 1) for key, item in value.items()}
    if kind is list and depth:
        return [_fit_bson(item, depth - 1) for item in value]
    if kind is dict or kind is list or (kind is int and not -_INT64 <= value < _INT64):
        return as_text(value)
    return value


def _fit_key(key: str) -> str:
    # Drivers take an object with `$ref` for a reference, and some servers refuse other `$` keys.
    if key[:1] == "$":
        key = "\N{FULLWIDTH DOLLAR SIGN}" + key[1:]
    return key.replace("\0", "\N{REPLACEMENT CHARACTER}")


def from_bson(value: Any) -> int | str:
    return int(value) if isinstance(value, int) else str(value)  # Int64, ObjectId and the like

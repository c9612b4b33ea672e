"""An event's grouping key: text that is the same for all occurrences of one bug.

Stored groups have hashes of these keys, so a change to a key starts a new group.
"""

import re
from collections import Counter
from typing import Any, Literal, NamedTuple

import msgspec

from warrener.masking import mask_text
from warrener.tracking.cleanup import Payload, as_text, fields
from warrener.tracking.grouping.exceptions import Raised, raised_in
from warrener.tracking.grouping.frames import Frame, stack_of, without_generated
from warrener.tracking.grouping.messages import without_minified_names, without_values
from warrener.tracking.labels import level_of, tags_of
from warrener.tracking.sentry import sdk_fields, sentry_fields

GroupedBy = Literal["pattern", "fingerprint", "stack", "members", "template", "message", "title"]

_DESCRIPTIONS: dict[str, str] = {
    "pattern": "a pattern of the project",
    "fingerprint": "the SDK's fingerprint",
    "stack": "the exception's type and the application's frames",
    "members": "the members of the exception group",
    "template": "the log record's template",
    "message": "the message, without its values",
    "title": "the exact title",
}
DEFAULT = "{{default}}"

_VARIABLE = re.compile(r"\{\{\s*(\S+?)\s*\}\}")
_PLACEHOLDER = re.compile(r"%(?:\(\w*\))?[-#0-9.+]*[a-z]|\{[^{}]*\}")
_OVERFLOW = re.compile("RecursionError|StackOverflow|SystemStackError|RangeError: Maximum call")


class Key(NamedTuple):
    grouped_by: GroupedBy
    text: str


def key_of(payload: Payload, catcher_type: str, masked_title: str) -> Key:
    """`payload` is not masked, since masking could make two fingerprints or frames alike."""
    raised = raised_in(payload)
    default = _default_key(payload, raised, catcher_type, masked_title)
    if not (fingerprint := fingerprint_of(payload)):
        return default
    parts = [default.text if p == DEFAULT else _expand(p, payload, raised) for p in fingerprint]
    return _key("fingerprint", parts)


def describe_rule(grouped_by: str) -> str:
    return _DESCRIPTIONS.get(grouped_by, grouped_by)


def fingerprint_of(payload: Payload) -> list[str]:
    """Empty if the SDK sent none, or asked only for the default."""
    sent = sdk_fields(payload).get("fingerprint")
    if not sent or type(sent) not in (list, str):
        return []
    texts = map(as_text, sent if type(sent) is list else [sent])
    parts = ["".join(text.split()) if _VARIABLE.fullmatch(text) else text for text in texts]
    return [] if set(parts) == {DEFAULT} else parts


def frames_that_count(raised: Raised, frames: list[Frame]) -> set[Frame]:
    """A set, so that the depth of a recursion does not count."""
    if _OVERFLOW.search(raised.message[:100]):  # any call inside the recursion can be the last
        return {frame for frame, times in Counter(frames).items() if times > 1} or set(frames)
    return set(frames)


def _default_key(payload: Payload, raised: Raised | None, catcher_type: str, title: str) -> Key:
    if raised and raised.members:
        return _key("members", sorted({_member_key(member) for member in raised.members}))
    # A message that a Sentry SDK sent with a stack has no type, and is still a message.
    if raised and (raised.type or not sentry_fields(payload)):
        if key := _stack_key(raised, title):
            return key
        if stack_of(raised.backtrace).is_minified:
            title = without_minified_names(title)
    # These two are hashed as Hawk hashes a title, so a title with no values keeps Hawk's hash.
    if template := _template(payload):
        kind = f"{raised.type}: " if raised and raised.type else ""
        return Key("template", catcher_type + kind + without_values(mask_text(template)))
    return Key("message", catcher_type + without_values(title))


def _stack_key(raised: Raised, message: str) -> Key | None:
    stack = stack_of(raised.backtrace)
    if not stack.frames:
        return None
    frames = sorted({(f.place, f.function) for f in frames_that_count(raised, stack.frames)})
    # Where the frames do not say which code raised it, something else must.
    if raised.is_synthetic or not (stack.is_exact or stack.source_line):
        detail = without_values(without_minified_names(message) if stack.is_minified else message)
    else:
        detail = stack.source_line
    return _key("stack", [without_generated(raised.type), frames, detail])


def _member_key(member: Raised) -> str:
    message = mask_text(member.message)
    return key.text if (key := _stack_key(member, message)) else without_values(message)


def _template(payload: Payload) -> str | None:
    """A template such as "%s: %s" says nothing, so it is passed over."""
    sdk = sdk_fields(payload)
    record = fields(sdk.get("logentry")) or fields(sdk.get("message"))
    template = record.get("message")
    if type(template) is not str or not _PLACEHOLDER.search(template):
        return None
    return template if any(map(str.isalpha, _PLACEHOLDER.sub("", template))) else None


def _expand(part: str, payload: Payload, raised: Raised | None) -> Any:
    """Fill in a variable of a fingerprint. Any other part stands for itself."""
    if not (variable := _VARIABLE.fullmatch(part)):
        return part
    match variable[1]:
        case "type" | "error.type":
            return raised and raised.type
        case "value" | "error.value" | "message":
            return without_values(mask_text(as_text(payload.get("title"))))
        case "function" | "stack.function":
            return [frame.function for frame in stack_of(payload.get("backtrace")).frames[:1]]
        case "module" | "stack.module" | "stack.filename" | "stack.abs_path":
            return [frame.place for frame in stack_of(payload.get("backtrace")).frames[:1]]
        case "transaction" | "logger" as name:
            return sdk_fields(payload).get(name)
        case "level":
            return level_of(payload)
        case name if name.startswith("tags."):
            return tags_of(payload).get(name.removeprefix("tags."))
    return part


def _key(grouped_by: GroupedBy, parts: list[Any]) -> Key:
    return Key(grouped_by, f"\0{grouped_by}{msgspec.json.encode(parts).decode()}")

"""Whether an event is the same bug as the first of a group that was made by title.

Keys cannot be compared for this. Hawk and 0.1.0 stored neither a frame's module nor whether it
was the application's, so the event has to say that for both.
"""

import sys

from warrener.tracking.cleanup import Payload, objects_in
from warrener.tracking.grouping.exceptions import (
    Raised,
    first_cause,
    is_chain,
    raised_in,
    raised_or_titled,
)
from warrener.tracking.grouping.frames import Frame, frame_of, stack_of
from warrener.tracking.grouping.key import DEFAULT, fingerprint_of, frames_that_count
from warrener.tracking.grouping.messages import without_values
from warrener.tracking.sentry import sentry_fields


def is_same_bug(event: Payload, first: Payload, stored_by_hawk: bool) -> bool:
    """Both payloads are masked, and Hawk's rule would have put them in one group."""
    fingerprint = fingerprint_of(event)
    if fingerprint != fingerprint_of(first):
        return False
    if fingerprint and DEFAULT not in fingerprint:
        return True
    stored = raised_or_titled(first)
    if stored_by_hawk and is_chain(event) and not is_chain(first):
        return not _frames_differ(first_cause(event), stored)  # Hawk kept no more of a chain
    if is_chain(event) or is_chain(first):
        return _is_same(raised_or_titled(event), stored)
    raised = raised_in(event)
    if raised is None or (sentry_fields(event) and not raised.type):
        return True
    return not _frames_differ(raised, stored)


def _is_same(new: Raised, old: Raised) -> bool:
    if new.members or old.members:
        pairs = [[_is_same(each, other) for other in old.members] for each in new.members]
        return bool(pairs) and all(map(any, pairs)) and all(map(any, zip(*pairs, strict=True)))
    if new.type != old.type or _frames_differ(new, old):
        return False
    if stack_of(new.backtrace).is_exact and stack_of(old.backtrace).frames:
        return True
    return without_values(new.message) == without_values(old.message)


def _frames_differ(new: Raised, old: Raised) -> bool:
    """False also if either has no frames to go by."""
    new_stack, old_stack = stack_of(new.backtrace), stack_of(old.backtrace)
    if not (new_stack.frames and old_stack.frames) or old_stack.is_minified:
        return False
    own = {frame.file for frame in new_stack.frames}
    others = {frame_of(frame).file for frame in objects_in(new.backtrace)} - own
    libraries = {_package(file) for file in others} | sys.stdlib_module_names
    libraries -= {_package(file) for file in own}

    def is_own(frame: Frame) -> bool:
        if frame.file in own or frame.file in others:
            return frame.file in own
        return frame.in_app and _package(frame.file) not in libraries

    old_frames = list(filter(is_own, map(frame_of, objects_in(old.backtrace))))
    return _names(new, new_stack.frames) != _names(old, old_frames)


def _names(raised: Raised, frames: list[Frame]) -> set[tuple[str, str]]:
    return {(frame.file, frame.function) for frame in frames_that_count(raised, frames)}


def _package(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")

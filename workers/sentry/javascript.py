"""What the `javascript` worker needs in order to apply source maps to an event."""

import re

from warrener.tracking.cleanup import fields

from .fields import Fields, objects
from .frames import frames_of

JAVASCRIPT_QUEUE = "errors/javascript"

_SCRIPT = re.compile(r"\.[cm]?js(?:$|[?#])")


def may_have_maps(event: Fields, payload: Fields) -> bool:
    """Whether a source map could apply to the converted event, whichever SDK sent it."""
    frames = [frame for frame in payload.get("backtrace", ()) if "column" in frame]
    if any("debugId" in frame for frame in frames):
        return True
    is_javascript = event.get("platform") in ("javascript", "node")
    return "release" in payload and any(is_javascript or _SCRIPT.search(f["file"]) for f in frames)


def add_debug_ids(event: Fields) -> None:
    """Give each frame the debug id that the event's `debug_meta` has for its script."""
    images = objects(fields(event.get("debug_meta")).get("images"))
    ids = {
        image["code_file"]: image.get("debug_id")
        for image in images
        if image.get("type") == "sourcemap" and type(image.get("code_file")) is str
    }
    if not ids:
        return
    for owner in (*objects(event.get("exception")), *objects(event.get("threads")), event):
        for frame in frames_of(owner):
            script = frame.get("abs_path") or frame.get("filename")
            if type(script) is str and type(id := ids.get(script)) is str:
                frame["debug_id"] = id

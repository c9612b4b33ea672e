"""What the workers that store source maps and those that read them agree on."""

import re
from typing import Any

from warrener.db import Document

LONGEST_NAME = 1024  # of a release, a map or a script

_SCRIPT_GUARD = re.compile(rb"\)\]\}'[^\n]*\n")


def listed_maps(release: Document | None) -> list[Document]:
    """A release's `{_id, mapFileName, originFileName}` entries. Hawk may list a map twice."""
    files: Any = release.get("files") if release else None
    return [each for each in files or () if isinstance(each, dict) and "_id" in each]


def json_of_map(content: bytes) -> bytes:
    """A map may start with a line that stops browsers from running it as a script."""
    guard = _SCRIPT_GUARD.match(content)
    return content[guard.end() :] if guard else content

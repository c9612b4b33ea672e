"""How source maps are stored, for the workers that write, read and delete them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from gridfs.errors import NoFile

from warrener.db import Document, Mongo
from warrener.tracking.cleanup import objects_in
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES

LONGEST_NAME = 1024  # of a release, a map or a script
MAX_COMMITS_SIZE = 4 * 2**20  # they share a document with the list of maps
AMBIGUOUS = "ambiguous"  # marks a listed map whose name a different map was also uploaded under

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_NAME)]

_SCRIPT_GUARD = re.compile(rb"\)\]\}'[^\n]*\n")


def listed_maps(release: Document | None) -> list[Document]:
    """A release's maps, as `{_id, mapFileName, originFileName}`. Hawk may list one twice."""
    return [each for each in objects_in((release or {}).get("files")) if "_id" in each]


async def delete_maps(db: Mongo, ids: Iterable[Any]) -> None:
    for id in ids:
        with suppress(NoFile):  # the chunks of a half-written file are deleted all the same
            await db.bucket(RELEASES, EVENTS_DATABASE).delete(id)


def json_of_map(content: bytes) -> bytes:
    """A map may start with a line that stops browsers from running it as a script."""
    guard = _SCRIPT_GUARD.match(content)
    return content[guard.end() :] if guard else content

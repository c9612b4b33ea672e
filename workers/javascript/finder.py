"""Choosing the map for each frame: by its debug id, and else by its release and path."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from bson import ObjectId

from warrener.db import Mongo
from warrener.tracking.releases import listed_maps
from warrener.tracking.source_maps import ProjectMaps, read_debug_id
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES

from .scripts import ScriptIndex
from .sized_cache import SizedCache

LOOKUP_TTL = 2  # how soon an upload takes effect

Frame = dict[str, Any]

_MINIFIED_COLUMN = 200
_MINIFIED_COLUMN_ON_FIRST_LINE = 20


class Build(NamedTuple):
    """The code that an event came from."""

    project_id: str
    release: str | None
    dist: str | None


@dataclass(slots=True)
class Found:
    frames: defaultdict[ObjectId, list[Frame]] = field(default_factory=lambda: defaultdict(list))
    """By the id of their map's file."""
    expected: set[str] = field(default_factory=set)
    """The debug ids and releases whose maps are missing, but may be on their way."""


class _DebugIdIndex:
    def __init__(self, files: dict[str, ObjectId], asked: int) -> None:
        self.files = files
        self.size = 500 + 250 * asked


class MapFinder:
    def __init__(self, db: Callable[[], Mongo], size: int) -> None:
        self._db = db
        self._lookups = SizedCache(size, ttl=LOOKUP_TTL)

    async def find(self, build: Build, frames: list[Frame], *, afresh: bool = False) -> Found:
        found, rest = Found(), frames
        if any("debugId" in frame for frame in frames):
            rest = await self._by_debug_id(build.project_id, frames, found, afresh)
        if not rest or build.release is None:
            return found
        scripts = await self._look_up(repr(build), partial(self._load_release, build), afresh)
        for frame in rest:
            debug_id = read_debug_id(frame.get("debugId"))
            path = frame.get("abs_path")
            id = (scripts.map_of(path) if type(path) is str else None) or scripts.map_of(
                frame["file"]
            )
            # A map with another debug id is that of another build.
            if id is not None and not (debug_id and id in scripts.with_debug_id):
                found.frames[id].append(frame)
                found.expected.discard(debug_id or "")
        if scripts.is_empty and not found.frames and any(map(_looks_minified, rest)):
            found.expected.add(build.release)
        return found

    async def _by_debug_id(
        self, project_id: str, frames: list[Frame], found: Found, afresh: bool
    ) -> list[Frame]:
        """Add to `found`, and return the frames that are still without a map."""
        debug_ids = [read_debug_id(frame.get("debugId")) for frame in frames]
        wanted = sorted(set(filter(None, debug_ids)))
        load = partial(self._load_debug_ids, project_id, wanted)
        files = (await self._look_up(project_id + "".join(wanted), load, afresh)).files
        found.expected.update(each for each in wanted if each not in files)
        rest: list[Frame] = []
        for frame, debug_id in zip(frames, debug_ids, strict=True):
            (found.frames[files[debug_id]] if debug_id in files else rest).append(frame)
        return rest

    async def _look_up(self, key: str, load: Callable[[], Any], afresh: bool) -> Any:
        if afresh:
            self._lookups.discard(key)
        return await self._lookups.get(key, load)

    async def _load_debug_ids(self, project_id: str, debug_ids: list[str]) -> _DebugIdIndex:
        files = await ProjectMaps(self._db(), project_id).with_debug_ids(debug_ids)
        return _DebugIdIndex(files, len(debug_ids))

    async def _load_release(self, build: Build) -> ScriptIndex:
        key = {"projectId": build.project_id, "release": build.release}
        release, bundled = await asyncio.gather(
            self._db().database(EVENTS_DATABASE)[RELEASES].find_one(key, {"files": 1}),
            ProjectMaps(self._db(), build.project_id).of_release(build.release or "", build.dist),
        )
        return ScriptIndex(listed_maps(release), bundled)


def _looks_minified(frame: Frame) -> bool:
    limit = _MINIFIED_COLUMN_ON_FIRST_LINE if frame["line"] == 1 else _MINIFIED_COLUMN
    return bool(frame["column"] > limit)

"""Giving minified frames their original file, position, function and source lines."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
from bson import ObjectId
from cachetools import LRUCache
from gridfs.errors import CorruptGridFile, NoFile
from structlog.typing import FilteringBoundLogger
from symbolic.sourcemap import SourceMapTokenMatch

from warrener.db import Mongo
from warrener.tracking.releases import LONGEST_NAME
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES

from .finder import Build, Found, Frame, MapFinder
from .sized_cache import SizedCache
from .source import SourceFile
from .source_map import InvalidMapError, SourceMap

MAX_FRAMES = 250
MAX_FRAMES_IN_CHAIN = 1000

Position = tuple[bytes, int, int]
"""The id of a map's file, and a line and a column in its script, counted from 0."""

_BYTES_PER_FRAME = 700
_PARSES_AT_ONCE = 2
_ABOUT_THE_SCRIPT = ("debugId", "module", "abs_path", "in_app")  # not true of the source


class FrameMapper:
    """Caches maps and frames by file id. Each upload has a new id, so those never go stale."""

    def __init__(self, db: Callable[[], Mongo], logger: FilteringBoundLogger, size: int) -> None:
        self._db = db
        self._logger = logger
        self._finder = MapFinder(db, size // 16)
        self._frames: LRUCache[Position, Frame] = LRUCache(size // 8, _size_of)
        self._files = SizedCache(size - size // 8 - size // 16)
        self._parsing = asyncio.Semaphore(_PARSES_AT_ONCE)

    async def restore(self, build: Build, backtraces: list[Any]) -> set[str]:
        """Change the frames in place, and return `Found.expected`.

        A frame that cannot be mapped stays as it came.
        """
        lists = (each[:MAX_FRAMES] for each in backtraces if type(each) is list)
        frames = list(islice(filter(_has_position, chain(*lists)), MAX_FRAMES_IN_CHAIN))
        found = await self._finder.find(build, frames)
        if lost := await self._restore(found):
            # Their map was replaced after we read the list.
            await self._restore(await self._finder.find(build, lost, afresh=True))
        return found.expected

    async def _restore(self, found: Found) -> list[Frame]:
        """Return the frames whose map is no longer stored."""
        lost = []
        for id, frames in found.frames.items():
            unknown = []
            for frame in frames:
                try:
                    _apply(self._frames[_position(id, frame)], frame)
                except KeyError:
                    unknown.append(frame)
            try:
                if unknown:
                    await self._look_up(id, unknown)
            except NoFile:
                lost += unknown
        return lost

    async def _look_up(self, id: ObjectId, frames: list[Frame]) -> None:
        source_map = await self._files.get(str(id), partial(self._load_map, id))
        if source_map is None:
            return
        sources: dict[int | None, SourceFile] = {}  # the cache may be too small for all
        for frame in frames:
            position = _position(id, frame)
            original = {}
            if token := source_map.find(*position[1:]):
                if token.src_id not in sources:
                    load = partial(self._load_source, source_map, token)
                    sources[token.src_id] = await self._files.get(f"{id}/{token.src_id}", load)
                original = _original(token, sources[token.src_id])
            self._frames[position] = original
            _apply(original, frame)

    async def _load_map(self, id: ObjectId) -> SourceMap | None:
        async with self._parsing:
            file = await self._db().bucket(RELEASES, EVENTS_DATABASE).open_download_stream(id)
            try:
                return await asyncio.to_thread(SourceMap, await file.read())
            except CorruptGridFile:
                raise NoFile from None  # it is being deleted
            except InvalidMapError as error:
                self._logger.warning(
                    "a source map is not valid, so its frames stay minified",
                    map=file.filename,
                    reason=str(error),
                )
                return None

    async def _load_source(self, source_map: SourceMap, token: SourceMapTokenMatch) -> SourceFile:
        def load() -> SourceFile:
            return SourceFile(token.src or "", source_map.text_of(token.src_id or 0) or "")

        async with self._parsing:
            return await asyncio.to_thread(load)


def _has_position(frame: Any) -> bool:
    if type(frame) is not dict or type(frame.get("file")) is not str:
        return False
    line, column = frame.get("line"), frame.get("column")
    return type(line) is int and type(column) is int and 0 < line < 2**31 and 0 <= column < 2**31


def _position(id: ObjectId, frame: Frame) -> Position:
    # Stack traces count lines and columns from 1.
    return id.binary, frame["line"] - 1, max(frame["column"] - 1, 0)


def _apply(original: Frame, frame: Frame) -> None:
    if original:
        for name in _ABOUT_THE_SCRIPT:
            frame.pop(name, None)
        frame.update(original)


def _original(token: SourceMapTokenMatch, source: SourceFile) -> Frame:
    line, column = token.src_line, token.src_col
    excerpt = source.excerpt(line)
    original = {
        "file": (token.src or "")[:LONGEST_NAME],
        "line": line + 1,
        "column": column + 1,
        "mapped": True,
        # This is encoded once and cached. None replaces the minified lines, which would mislead.
        "sourceCode": msgspec.Raw(msgspec.json.encode(excerpt)) if excerpt else None,
    }
    if function := source.function_at(line, column) or token.name:
        original["function"] = function[:LONGEST_NAME]
    return original


def _size_of(original: Frame) -> int:
    texts = (original.get(name) or "" for name in ("file", "function", "sourceCode"))
    return _BYTES_PER_FRAME + sum(map(len, texts))

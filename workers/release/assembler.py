"""Joining a bundle's chunks, and storing its maps."""

import asyncio
import hashlib
import tempfile
from typing import IO

from warrener.db import Mongo
from warrener.tracking.bundles import AddBundle, Bundle, Chunks
from warrener.tracking.source_maps import MapKey, ProjectMaps

from .bundle import ENTRY_SIGNATURE, MAX_FILES, InvalidBundleError, maps_in
from .upload import origin_of

_NAMES_SHOWN = 10
_UNFINDABLE = "have no debug id and no release. Inject debug ids, or give a release"


async def store_bundle(db: Mongo, task: AddBundle) -> None:
    """Store the maps that can be used, and raise `InvalidBundleError` if any cannot."""
    bundle, stored = task.payload, ProjectMaps(db, task.project_id.lower())
    problems: dict[str, list[str]] = {}
    has_stored_any = False
    with tempfile.TemporaryFile() as file:
        await _join(Chunks(db, bundle.owner), bundle, file)
        maps = maps_in(file)
        while each := await asyncio.to_thread(next, maps, None):
            key = MapKey(each.debug_id, bundle.release, bundle.dist, each.script)
            if each.script.endswith(".css"):
                continue
            if not (key.debug_id or key.release):
                problem = _UNFINDABLE
            elif await asyncio.to_thread(origin_of, each.script, each.content) is None:
                problem = "are not JSON objects"
            else:
                await stored.save(key, each.content, task.id)
                has_stored_any = True
                if key.debug_id or not await stored.is_ambiguous(key):
                    continue
                problem = (
                    "differ from maps that this release has for the same paths, so neither is "
                    "used. Inject debug ids, or give another release or URL prefix"
                )
            problems.setdefault(problem, []).append(each.script)
    if has_stored_any:  # a build may well hold a stray map, which is no reason to fail it
        problems.pop(_UNFINDABLE, None)
    if problems:
        lines = (f"the maps of {_some(scripts)} {problem}" for problem, scripts in problems.items())
        raise InvalidBundleError("; ".join(lines))


async def _join(chunks: Chunks, bundle: Bundle, file: IO[bytes]) -> None:
    digest, entries = hashlib.sha1(usedforsecurity=False), 0
    for checksum in bundle.chunks:
        if (content := await chunks.get(checksum)) is None:
            raise InvalidBundleError("the bundle's chunks have expired. Upload it again")
        digest.update(content)
        # Count before `zipfile` does, which would first read every entry into memory.
        entries += content.count(ENTRY_SIGNATURE)
        if entries > MAX_FILES:
            raise InvalidBundleError(f"the bundle has more than {MAX_FILES:,} files")
        await asyncio.to_thread(file.write, content)
    if digest.hexdigest() != bundle.checksum:
        raise InvalidBundleError("the bundle's checksum is not that of its chunks")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")

"""The source maps that Sentry's tools upload, and deleting what a project has uploaded.

Each map has a row in `sourceMaps`, and a file with the same id in the GridFS bucket `releases`. The
row is written before the file and deleted after it, so no crash leaves a file without a row. A row
gets `checksum` once its file is whole, and only then is it used.
"""

import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256

import msgspec
from bson import ObjectId

from warrener.db import Document, Mongo
from warrener.tracking.access_tokens import revoke_tokens_of
from warrener.tracking.releases import delete_maps, listed_maps
from warrener.tracking.storage import (
    ASSEMBLIES,
    DAY,
    EVENTS_DATABASE,
    MAP_NAMES,
    RELEASES,
    SOURCE_MAPS,
    primary_events_database,
)

KEPT_BUNDLES = 2  # expired bundles to keep, since a project that seldom deploys still runs them

_DEBUG_ID = re.compile(r"[0-9a-f]{32}")
_WHOLE = {"checksum": {"$exists": True}}


class MapKey(msgspec.Struct, rename="camel"):
    """What a map is found by."""

    debug_id: str | None
    release: str | None
    dist: str | None
    script: str
    """The URL of the script that it maps."""


def read_debug_id(value: object) -> str | None:
    """A debug id in the one form that is stored, or None if the value is not one."""
    digits = value.replace("-", "").lower() if isinstance(value, str) else ""
    return digits if _DEBUG_ID.fullmatch(digits) else None


class ProjectMaps:
    def __init__(self, db: Mongo, project_id: str) -> None:
        self._db = db
        self._rows = primary_events_database(db)[SOURCE_MAPS]
        self._own = {"projectId": project_id}

    async def save(self, key: MapKey, content: bytes, bundle: str) -> None:
        """Store a map from the bundle with that id, unless the same is stored already."""
        row = self._own | msgspec.to_builtins(key)
        checksum = {"checksum": sha256(content).hexdigest()}
        now = time.time()
        upload = {"bundle": bundle, "uploadedAt": now, "usedAt": now}
        if (await self._rows.update_one(row | checksum, {"$set": upload})).matched_count:
            return
        id = (await self._rows.insert_one(row | upload)).inserted_id
        bucket = self._db.bucket(RELEASES, EVENTS_DATABASE)
        await bucket.upload_from_stream_with_id(id, f"{key.script}.map", content)
        if not (await self._rows.update_one({"_id": id}, {"$set": checksum})).matched_count:
            await delete_maps(self._db, [id])  # the project was deleted meanwhile

    async def is_ambiguous(self, key: MapKey) -> bool:
        """Whether different maps are stored for the key's release and script."""
        place = {"release": key.release, "dist": key.dist, "script": key.script}
        return len(await self._rows.distinct("checksum", self._own | _WHOLE | place)) > 1

    async def with_debug_ids(self, debug_ids: Sequence[str]) -> dict[str, ObjectId]:
        """The file of each debug id that has a map. Of several, the last one uploaded counts."""
        rows = await self._use({"debugId": {"$in": debug_ids}})
        return {row["debugId"]: row["_id"] for row in sorted(rows, key=lambda r: r["uploadedAt"])}

    async def of_release(self, release: str, dist: str | None) -> list[Document]:
        """The rows of a release's maps. One that was uploaded without a `dist` serves any."""
        return await self._use({"release": release, "dist": {"$in": [dist, None]}})

    async def expire(self, cutoff: float) -> int:
        # A row that is still not whole after a day was left by a crash.
        yesterday = ObjectId.from_datetime(datetime.fromtimestamp(time.time() - DAY, UTC))
        await self._delete({"checksum": {"$exists": False}, "_id": {"$lt": yesterday}})
        kept: list[str] = []
        for _ in range(KEPT_BUNDLES):
            others = self._own | _WHOLE | {"bundle": {"$nin": kept}}
            if newest := await self._rows.find_one(others, sort=[("uploadedAt", -1)]):
                kept.append(newest["bundle"])
        return await self._delete({"usedAt": {"$lt": cutoff}, "bundle": {"$nin": kept}})

    async def delete_all(self) -> None:
        await self._delete({})

    async def _use(self, query: Document) -> list[Document]:
        """Find rows, and once a day record that their bundles are in use."""
        rows = await self._rows.find(self._own | _WHOLE | query).to_list(None)
        now = time.time()
        if stale := {row["bundle"] for row in rows if row["usedAt"] < now - DAY}:
            bundles = self._own | {"bundle": {"$in": list(stale)}}
            await self._rows.update_many(bundles, {"$set": {"usedAt": now}})
        return rows

    async def _delete(self, query: Document) -> int:
        deleted = 0
        while rows := await self._rows.find(self._own | query, ["_id"]).to_list(100):
            ids = [row["_id"] for row in rows]
            await delete_maps(self._db, ids)
            deleted += (await self._rows.delete_many({"_id": {"$in": ids}})).deleted_count
        return deleted


async def expire_source_maps(db: Mongo, project_id: str, cutoff: float) -> int:
    """Delete and count the maps of bundles that were last uploaded or used before `cutoff`.

    The maps that a `releases` document lists are not among them: they expire with it.
    """
    events = primary_events_database(db)
    listed = await events[RELEASES].distinct("release", {"projectId": project_id})
    await events[MAP_NAMES].delete_many(
        {"projectId": project_id, "release": {"$nin": listed}, "uploadedAt": {"$lt": cutoff}}
    )
    return await ProjectMaps(db, project_id).expire(cutoff)


async def delete_maps_and_tokens(db: Mongo, project_id: str) -> None:
    """Delete a project's tokens, releases and source maps. After a crash it can be run again."""
    await revoke_tokens_of(db, project_id)
    events, own = primary_events_database(db), {"projectId": project_id}
    for name in (ASSEMBLIES, MAP_NAMES):
        await events[name].delete_many(own)
    await ProjectMaps(db, project_id).delete_all()
    while release := await events[RELEASES].find_one(own, {"commits": 0}):
        files = (*listed_maps(release), *release.get("unlisted", ()))
        await delete_maps(db, {each["_id"] for each in files})
        await events[RELEASES].delete_one({"_id": release["_id"]})

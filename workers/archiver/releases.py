"""Deleting a project's old releases, with their source maps."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from bson import ObjectId
from gridfs.errors import NoFile

from warrener.db import Document, Mongo
from warrener.tracking.releases import listed_maps
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES

KEPT = 2  # of the old ones: a project that seldom deploys still runs them


async def delete_old_releases(db: Mongo, project_id: str, cutoff: int) -> int:
    releases, maps = db.database(EVENTS_DATABASE)[RELEASES], db.bucket(RELEASES, EVENTS_DATABASE)

    async def delete_maps(ids: set[Any]) -> None:
        for id in ids:
            with suppress(NoFile):
                await maps.delete(id)

    first_new_id = ObjectId.from_datetime(datetime.fromtimestamp(cutoff, UTC))
    old = {"projectId": project_id, "_id": {"$lt": first_new_id}}
    cursor = releases.find(old, {"commits": 0}, sort=[("_id", -1)], skip=KEPT)
    deleted = 0
    for release in await cursor.to_list(None):
        # The maps go first, so that after a crash the release still leads to those that remain.
        await delete_maps(_map_ids(release))
        if last := await releases.find_one_and_delete({"_id": release["_id"]}):
            await delete_maps(_map_ids(last) - _map_ids(release))  # uploaded meanwhile
            deleted += 1
    return deleted


def _map_ids(release: Document) -> set[Any]:
    """With those of uploads that never finished."""
    return {each["_id"] for each in (*listed_maps(release), *release.get("unlisted", ()))}

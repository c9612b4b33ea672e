"""Deleting a project's old releases, with their source maps."""

from datetime import UTC, datetime
from typing import Any

from bson import ObjectId

from warrener.db import Document, Mongo
from warrener.tracking.releases import delete_maps, listed_maps
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES

KEPT = 2  # expired releases to keep, since a project that seldom deploys still runs them


async def delete_old_releases(db: Mongo, project_id: str, cutoff: int) -> int:
    releases = db.database(EVENTS_DATABASE)[RELEASES]
    first_new_id = ObjectId.from_datetime(datetime.fromtimestamp(cutoff, UTC))
    old = {"projectId": project_id, "_id": {"$lt": first_new_id}}
    cursor = releases.find(old, {"commits": 0}, sort=[("_id", -1)], skip=KEPT)
    deleted = 0
    for release in await cursor.to_list(None):
        # The maps go first, so that after a crash the release still leads to those that remain.
        await delete_maps(db, _map_ids(release))
        if last := await releases.find_one_and_delete({"_id": release["_id"]}):
            await delete_maps(db, _map_ids(last) - _map_ids(release))  # uploaded meanwhile
            deleted += 1
    return deleted


def _map_ids(release: Document) -> set[Any]:
    """The ids of a release's maps, including those of unfinished uploads."""
    return {each["_id"] for each in (*listed_maps(release), *release.get("unlisted", ()))}

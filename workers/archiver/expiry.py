"""Deleting one project's expired events, while groupers go on writing to it."""

from collections.abc import AsyncIterator
from typing import Any

from pymongo import DeleteOne

from warrener.db import Collection, Document
from warrener.tracking.storage import ProjectCollections

CHUNK = 1000


async def delete_expired(stored: ProjectCollections, cutoff: int) -> AsyncIterator[int]:
    """Yield how many events and repetitions each step has deleted."""
    await stored.daily.delete_many({"groupingTimestamp": {"$lt": cutoff}})
    old = {"timestamp": {"$lt": cutoff}}
    async for repetitions in _chunks(stored.repetitions.find(old, {"_id": 1})):
        ids = [each["_id"] for each in repetitions]
        yield (await stored.repetitions.delete_many({"_id": {"$in": ids}})).deleted_count
    # A newer group is never a candidate, since its daily row may not be written yet.
    async for groups in _chunks(stored.events.find(old, {"groupHash": 1, "totalCount": 1})):
        yield await _delete_inactive(stored, groups, cutoff)
    await _delete_users(stored, cutoff)


async def _delete_inactive(stored: ProjectCollections, groups: list[Document], cutoff: int) -> int:
    """Delete the groups with no recent events. Their `totalCount` must have been read already.

    A grouper writes the daily row first and `totalCount` last. So either we see its row, or we find
    the count changed, or it finds the group deleted and stores the event as a new group.
    """
    hashes = [group.get("groupHash") for group in groups]
    active = await _present(stored.daily, "groupHash", hashes)
    inactive = [each for each in hashes if each not in active]
    if not inactive:
        return 0
    # Hawk's grouper writes the count first, and the repetition before the row.
    active |= await _present(stored.repetitions, "groupHash", inactive, timestamp={"$gte": cutoff})
    deletions = [
        DeleteOne({"_id": group["_id"], "totalCount": group.get("totalCount")})
        for group in groups
        if group.get("groupHash") not in active
    ]
    if not deletions:
        return 0
    return (await stored.events.bulk_write(deletions, ordered=False)).deleted_count


async def _delete_users(stored: ProjectCollections, cutoff: int) -> None:
    """Delete the user records of expired days, and of groups that no longer exist."""
    ours: Document = {"projectId": stored.id}
    await stored.users.delete_many(ours | {"day": {"$lt": cutoff}})
    rest = ours
    while records := await stored.users.find(rest).sort("groupId").limit(CHUNK).to_list(None):
        ids = {record["groupId"] for record in records}
        if gone := ids - await _present(stored.events, "_id", [*ids]):
            await stored.users.delete_many(ours | {"groupId": {"$in": [*gone]}})
        rest = ours | {"groupId": {"$gt": records[-1]["groupId"]}}


async def _present(collection: Collection, field: str, values: list[Any], **more: Any) -> set[Any]:
    return set(await collection.distinct(field, {field: {"$in": values}, **more}))


async def _chunks(cursor: Any) -> AsyncIterator[list[Document]]:
    while chunk := await cursor.to_list(CHUNK):
        yield chunk

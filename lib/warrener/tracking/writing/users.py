"""Recording which users each group and daily row has counted, so that none counts twice."""

import asyncio
import json
import math
from itertools import chain
from typing import Any

from bson import ObjectId

from warrener._util.coalescing import Coalescer
from warrener.db import Collection, Document
from warrener.tracking.cleanup import Payload, user_id_of
from warrener.tracking.delta import patch
from warrener.tracking.storage import ProjectCollections, day_of, digest
from warrener.tracking.writing.queries import find_daily_rows, find_present, insert_all

_CHUNK = 5000


def user_key(counter_id: bytes, user_id: str) -> str:
    """The key of a user's record. `counter_id` is the `_id` of a group or of a daily row."""
    return digest(counter_id, user_id)


def user_record(key: str, project_id: str, group_id: ObjectId, day: int | None = None) -> Document:
    return {"_id": key, "projectId": project_id, "groupId": group_id, "day": day}


class AffectedUsers:
    """The collection of user records. Concurrent requests share one round trip."""

    def __init__(self, collection: Collection) -> None:
        self._reads: Coalescer[set[str], set[str]] = Coalescer(
            lambda keys: find_present(collection, "_id", [*chain(*keys)])
        )
        self._inserts: Coalescer[list[Document], dict[int, str]] = Coalescer(
            lambda records: insert_all(collection, [*chain(*records)])
        )

    async def counted(self, keys: set[str]) -> set[str]:
        return keys & await self._reads.ask(keys) if keys else set()

    async def record(self, records: list[Document]) -> dict[int, str]:
        """Return the reasons for refusals, including those of requests in the same round trip."""
        return await self._inserts.ask(records) if records else {}

    async def close(self) -> None:
        await asyncio.gather(self._reads.close(), self._inserts.close())


async def backfill_users(collections: ProjectCollections, group: Document, first: Payload) -> None:
    """Record the users of the occurrences that Hawk's grouper stored, without changing counts."""
    id, hash = group["_id"], group["groupHash"]
    rows = await find_daily_rows(collections.daily, [hash])

    async def record(user_days: set[tuple[str | None, int | None]]) -> None:
        records = {}
        for user_id, day in user_days:
            if user_id is None:
                continue
            key = user_key(id.binary, user_id)
            records[key] = user_record(key, collections.id, id)
            if day is not None and (row := rows.get((hash, day))):
                key = user_key(row["_id"].binary, user_id)
                records[key] = user_record(key, collections.id, id, day)
        await insert_all(collections.users, list(records.values()))

    original = await collections.events.find_one({"_id": id}, {"timestamp": 1, "taskKey": 1})
    if original and "taskKey" not in original:
        await record({(user_id_of(first), _day(original))})
    cursor = collections.repetitions.find(
        {"groupHash": hash, "taskKey": {"$exists": False}},
        {"delta": 1, "timestamp": 1, "payload.user": 1, "payload.timestamp": 1},
        batch_size=_CHUNK,
    )
    while repetitions := await cursor.to_list(_CHUNK):
        await record({(_user_of(each, first), _day(each)) for each in repetitions})
    unchanged = {"_id": id, "totalCount": group.get("totalCount")}
    await collections.events.update_one(
        unchanged, {"$set": {"knownCount": group.get("totalCount")}}
    )


def _user_of(repetition: Document, first: Payload) -> str | None:
    """A repetition holds only what differs: as a delta or, in old ones, as a partial payload."""
    delta = repetition.get("delta")
    try:
        if not isinstance(delta, str):
            return user_id_of(repetition.get("payload") or {}) or user_id_of(first)
        changes = json.loads(delta) if '"user"' in delta else {}
        if isinstance(changes, dict):
            changes = {"user": changes.get("user")} if "user" in changes else {}
        return user_id_of(patch({"user": first.get("user")}, changes))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None  # one damaged repetition must not stop its group


def _day(document: Document) -> int | None:
    payload = document.get("payload")
    in_payload = payload.get("timestamp") if isinstance(payload, dict) else None
    timestamp: Any = document.get("timestamp", in_payload)
    is_time = isinstance(timestamp, int | float) and math.isfinite(timestamp)
    return day_of(timestamp) if is_time else None

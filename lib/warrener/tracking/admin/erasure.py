"""Deleting everything that a project has stored about one user.

Each group is changed under the project's lease. The write that lowers its counts also stores a
record of what remains to be done, so that a repeat after a crash subtracts nothing twice.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec
from pymongo import UpdateOne

from warrener import WarrenerError
from warrener.db import Document, Mongo
from warrener.protocol.message import new_id
from warrener.tracking.admin.deletion import delete_stored_group
from warrener.tracking.admin.groups import apply_repetition
from warrener.tracking.cleanup import Payload, from_stored, masked_user_id, to_stored, user_id_of
from warrener.tracking.delta import diff
from warrener.tracking.labels import of_user
from warrener.tracking.marks import number
from warrener.tracking.projects import Project
from warrener.tracking.storage import DAY, ProjectCollections, day_of, primary_events_database
from warrener.tracking.writing.exclusive import exclusive
from warrener.tracking.writing.queries import find_daily_rows
from warrener.tracking.writing.users import user_key

_CHUNK = 200


async def delete_user(db: Mongo, project: Project, user_id: str) -> int:
    """Delete the occurrences of the user with this id, and return how many there were.

    Other users' occurrences stay. An error that only this user had is deleted.
    """
    if not (isinstance(user_id, str) and user_id):
        raise WarrenerError("give the user's id as text, as `errors count user` shows it")
    database = primary_events_database(db)
    stored, deleted = ProjectCollections(database, project.id), 0
    async with exclusive(database, project.id):
        pass  # A crashed grouper's plan may hold the user's only event.
    unfinished = {_record_field(user_id): {"$exists": True}}
    hashes = {
        *await stored.events.distinct("groupHash", {"$or": [_maybe_theirs(user_id), unfinished]}),
        *await stored.repetitions.distinct("groupHash", _maybe_theirs(user_id)),
    }
    for hash in hashes:
        async with exclusive(database, project.id):
            deleted += await _Erasure(stored, hash, user_id).run()
    await _delete_records(stored, user_id)
    return deleted


class _Erasure:
    """Takes one user out of one group. The caller holds the lease."""

    def __init__(self, stored: ProjectCollections, group_hash: str, user_id: str) -> None:
        self._stored = stored
        self._own = {"groupHash": group_hash}
        self._user_id = user_id
        self._field = _record_field(user_id)

    async def run(self) -> int:
        deleted = 0
        while group := await self._stored.events.find_one(self._own):
            if (record := group.get(self._field)) is not None:
                await self._finish(group, record)
            elif count := await self._begin(group):
                deleted += count
            else:
                return deleted
        # A crash in Hawk's API can leave repetitions without a group.
        theirs = self._own | of_user(self._user_id)
        return deleted + (await self._stored.repetitions.delete_many(theirs)).deleted_count

    async def _begin(self, group: Document) -> int:
        """Lower the group's counts, and return by how many occurrences."""
        first = from_stored(group.get("payload"))
        days: Counter[int] = Counter()
        last_id = None
        async for row in self._theirs(first, {}):
            days[_day(row)] += 1
            last_id = row["_id"]
        if self._is_theirs(first):
            days[_day(group)] += 1
        if total := days.total():
            record = {"id": new_id(), "days": [*map(list, days.items())], "lastId": last_id}
            counts: Document = {
                name: -total for name in ("totalCount", "knownCount") if name in group
            }
            counts["usersAffected"] = -1 if number(group.get("usersAffected")) else 0
            change = {"$inc": counts, "$set": {self._field: record}}
            await self._stored.events.update_one({"_id": group["_id"]}, change)
        return total

    async def _finish(self, group: Document, record: Document) -> None:
        """Do the next step. Each can be repeated, and the last removes the record."""
        stored, first = self._stored, from_stored(group.get("payload"))
        if record["lastId"] is not None:
            ids = [row["_id"] async for row in self._theirs(first, {"$lte": record["lastId"]})]
            for start in range(0, len(ids), _CHUNK):
                await stored.repetitions.delete_many({"_id": {"$in": ids[start : start + _CHUNK]}})
        if self._is_theirs(first) and "promotedId" not in record:
            return await self._replace_first(group, first)
        if "promotedId" in record:
            await stored.repetitions.delete_one({"_id": record["promotedId"]})
            await self._rewrite_deltas(first, lambda payload: diff(first, payload))
        await self._correct_days(group, record)
        await stored.events.update_one({"_id": group["_id"]}, {"$unset": {self._field: ""}})

    async def _replace_first(self, group: Document, first: Payload) -> None:
        """Make the next occurrence the group's first, which all deltas start from."""
        stored = self._stored
        successor = await stored.repetitions.find_one(self._own, sort=[("_id", 1)])
        if successor is None:
            return await delete_stored_group(stored, group["groupHash"])
        # For now each delta replaces the whole payload, so it fits the old first and the new.
        await self._rewrite_deltas(first, lambda payload: [None, payload])
        fields = {
            "payload": to_stored(apply_repetition(first, successor)),
            "timestamp": number(successor.get("timestamp")),
            f"{self._field}.promotedId": successor["_id"],
        }
        change: Document = {"$inc": {"revision": 1}, "$set": fields}
        for name in ("taskKey", "labels"):
            operator = "$set" if name in successor else "$unset"
            change.setdefault(operator, {})[name] = successor.get(name, "")
        # The count differs only if this process stalled and lost the lease. Then it starts again.
        unchanged = {"_id": group["_id"], "totalCount": group.get("totalCount")}
        await stored.events.update_one(unchanged, change)

    async def _rewrite_deltas(self, first: Payload, delta_of: Callable[[Payload], Any]) -> None:
        repetitions = self._stored.repetitions
        cursor = repetitions.find(self._own, ["delta", "payload"], batch_size=_CHUNK).sort("_id")
        while rows := await cursor.to_list(_CHUNK):
            updates = []
            for row in rows:
                delta = delta_of(apply_repetition(first, row))
                text = None if delta is None else msgspec.json.encode(delta).decode()
                change = {"$set": {"delta": text}, "$unset": {"payload": ""}}
                updates.append(UpdateOne({"_id": row["_id"]}, change))
            await repetitions.bulk_write(updates)

    async def _correct_days(self, group: Document, record: Document) -> None:
        stored, counts = self._stored, dict(record["days"])
        days = list({*counts, _day(group)})
        rows = await find_daily_rows(stored.daily, [group["groupHash"]], days)
        keys = [user_key(row["_id"].binary, self._user_id) for row in rows.values()]
        keys.append(user_key(group["_id"].binary, self._user_id))
        await stored.users.delete_many({"_id": {"$in": keys}})
        for (_, day), row in rows.items():
            that_day = self._own | {"timestamp": {"$gte": day, "$lt": day + DAY}}
            last = await stored.repetitions.find_one(
                that_day, sort=[("timestamp", -1), ("_id", -1)]
            )
            if last is None and day != _day(group):
                await stored.daily.delete_many(self._own | {"groupingTimestamp": day})
                continue
            change: Document = {
                "$set": {
                    "lastRepetitionId": last and last["_id"],
                    "lastRepetitionTime": (last or group).get("timestamp"),
                },
                "$inc": {"count": -counts.get(day, 0), "affectedUsers": -(day in counts)},
                "$push": {"erasures": record["id"]},
            }
            await stored.daily.update_one(
                {"_id": row["_id"], "erasures": {"$ne": record["id"]}}, change
            )

    async def _theirs(self, first: Payload, ids: Document) -> AsyncIterator[Document]:
        query = self._own | _maybe_theirs(self._user_id) | ({"_id": ids} if ids else {})
        only_user = {"user": first.get("user")}
        async for row in self._stored.repetitions.find(query).sort("_id"):
            if self._is_theirs(apply_repetition(only_user, row, ["user"])):
                yield row

    def _is_theirs(self, payload: Payload) -> bool:
        return user_id_of(payload) in (self._user_id, masked_user_id(self._user_id))


async def _delete_records(stored: ProjectCollections, user_id: str) -> None:
    """A group's record of a user, which is a hash, outlives the occurrences that have expired."""
    groups = stored.events.find({}, ["_id"])
    while rows := await groups.to_list(10_000):
        keys = [user_key(row["_id"].binary, user_id) for row in rows]
        await stored.users.delete_many({"_id": {"$in": keys}})


def _maybe_theirs(user_id: str) -> Document:
    """What Hawk or an earlier release stored may have no labels, and has to be read."""
    return {"$or": [of_user(user_id), {"labels": {"$exists": False}}]}


def _record_field(user_id: str) -> str:
    return f"erasure{user_key(b'', user_id)}"


def _day(occurrence: Document) -> int:
    return day_of(number(occurrence.get("timestamp")))

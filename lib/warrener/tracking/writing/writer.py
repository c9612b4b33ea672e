"""Executes a write plan. It is idempotent, even when run late or by two groupers at once.

Documents are inserted under the ids in the plan. A counter is incremented only if its document's
`sequence` is lower than the plan's, and the same write raises `sequence` to the plan's.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from bson import ObjectId
from bson.raw_bson import RawBSONDocument
from msgspec.structs import replace
from pymongo import UpdateOne
from pymongo.errors import BulkWriteError
from structlog.typing import FilteringBoundLogger

from warrener.db import Collection, Document
from warrener.tracking.storage import ProjectCollections
from warrener.tracking.writing.plan import GroupPlan, PlannedOccurrence, WritePlan
from warrener.tracking.writing.queries import DUPLICATE_KEY, find_present, insert_all, refusals_in
from warrener.tracking.writing.users import AffectedUsers, user_record


class PlanWriter:
    def __init__(
        self, collections: ProjectCollections, users: AffectedUsers, logger: FilteringBoundLogger
    ) -> None:
        self.refused: dict[str, str] = {}
        """The reasons for which MongoDB refused occurrences for good, by task key."""
        self._collections = collections
        self._users = users
        self._logger = logger

    async def write(self, plan: WritePlan) -> WritePlan:
        """Return the part of the plan that is now stored."""
        if plan.is_written:
            return plan
        groups = await self._insert_groups(plan.groups)
        groups = await self._insert_repetitions(groups)
        await self._end_marks(groups, plan.sequence)
        await asyncio.gather(self._count_days(groups, plan.sequence), self._record_users(groups))
        # Groups are counted last. An archiver that saw no daily row then either finds `totalCount`
        # changed, or has already deleted the group, which we detect here.
        if deleted := await self._count_groups(groups, plan.sequence):
            await self._roll_back([group for group in groups if group.id in deleted], plan.sequence)
        return WritePlan(plan.sequence, [group for group in groups if group.id not in deleted])

    async def _insert_groups(self, groups: list[GroupPlan]) -> list[GroupPlan]:
        firsts = [group.occurrences[0] for group in groups if group.is_new]
        failed = await self._insert(self._collections.events, firsts)
        return [group for group in groups if group.id not in failed]

    async def _insert_repetitions(self, groups: list[GroupPlan]) -> list[GroupPlan]:
        repetitions = [each for group in groups for each in group.repetitions]
        if failed := await self._insert(self._collections.repetitions, repetitions):
            groups = [_without(failed, group) for group in groups]
        return [group for group in groups if group.occurrences]

    async def _insert(self, collection: Collection, planned: list[PlannedOccurrence]) -> set[bytes]:
        """Return the ids of the occurrences that MongoDB refused."""
        refusals = await insert_all(collection, [RawBSONDocument(o.document) for o in planned])
        for index, why in refusals.items():
            if why != DUPLICATE_KEY:  # Hawk's grouper made the group first; the next plan joins it
                self.refused[planned[index].key] = f"MongoDB refused the event: {why}"
        return {planned[index].id for index in refusals}

    async def _end_marks(self, groups: list[GroupPlan], sequence: int) -> None:
        updates = [
            UpdateOne(
                _not_yet_counted(group.id, sequence) | {"markTerms.id": ended.terms_id},
                {
                    "$unset": {f"marks.{ended.mark}": "", "markTerms": ""},
                    "$set": {"comeback": ended.comeback},
                },
            )
            for group in groups
            if (ended := group.ended_mark)
        ]
        await self._update(self._collections.events, updates)

    async def _count_days(self, groups: list[GroupPlan], sequence: int) -> None:
        inserts, updates = [], []
        for group in groups:
            for day, occurrences in _by_day(group.occurrences).items():
                row, last = group.rows[day], max(reversed(occurrences), key=lambda o: o.timestamp)
                counts = {
                    "count": len(occurrences),
                    "affectedUsers": len({o.day_user for o in occurrences if o.day_user}),
                }
                latest = {
                    "lastRepetitionTime": last.timestamp,
                    "lastRepetitionId": None if last.id == group.id else ObjectId(last.id),
                }
                if row.is_new:
                    key = {"groupHash": group.hash, "groupingTimestamp": day}
                    inserts.append(
                        {"_id": ObjectId(row.id), **key, **counts, **latest, "sequence": sequence}
                    )
                else:
                    is_late = last.timestamp < row.last_time
                    updates.append(_add_once(row.id, sequence, counts, {} if is_late else latest))
        daily = self._collections.daily
        refusals, _ = await asyncio.gather(insert_all(daily, inserts), self._update(daily, updates))
        self._report(daily, refusals)

    async def _record_users(self, groups: list[GroupPlan]) -> None:
        records = [each for group in groups for each in _user_records(self._collections.id, group)]
        self._report(self._collections.users, await self._users.record(records))

    async def _count_groups(self, groups: list[GroupPlan], sequence: int) -> set[bytes]:
        """Return the ids of the groups that turn out to have been deleted."""
        updates = []
        for group in groups:
            if repetitions := group.repetitions:
                users = {planned.group_user for planned in repetitions if planned.group_user}
                if group.is_new:
                    users -= {group.occurrences[0].group_user}
                counts = {
                    "totalCount": len(repetitions),
                    "knownCount": len(repetitions),
                    "usersAffected": len(users),
                }
                known = group.known_environments
                fields = {} if known is None else {"environments": known}
                updates.append(_add_once(group.id, sequence, counts, fields))
        if await self._update(self._collections.events, updates) == len(groups):
            return set()
        ids = {ObjectId(group.id) for group in groups}
        return {id.binary for id in ids - await find_present(self._collections.events, "_id", ids)}

    async def _roll_back(self, groups: list[GroupPlan], sequence: int) -> None:
        """Undo the writes for deleted groups. The next plan stores their occurrences anew."""
        repetitions = [ObjectId(each.id) for group in groups for each in group.repetitions]
        rows = [ObjectId(row.id) for group in groups for row in group.rows.values()]
        ids = [ObjectId(group.id) for group in groups]
        await self._collections.daily.delete_many({"_id": {"$in": rows}, "sequence": sequence})
        await self._collections.repetitions.delete_many({"_id": {"$in": repetitions}})
        theirs = {"projectId": self._collections.id, "groupId": {"$in": ids}}
        await self._collections.users.delete_many(theirs)

    async def _update(self, collection: Collection, updates: list[UpdateOne]) -> int:
        """Return how many found their document."""
        if not updates:
            return 0
        try:
            return (await collection.bulk_write(updates, ordered=False)).matched_count
        except BulkWriteError as error:
            self._report(collection, refusals_in(error))
            return int(error.details["nMatched"])

    def _report(self, collection: Collection, refusals: dict[int, str]) -> None:
        """Only log it: the events are stored, and a damaged counter must not block the project."""
        if refusals:
            self._logger.error(
                "MongoDB refused to count stored events",
                collection=collection.name,
                documents=len(refusals),
                reasons=sorted(set(refusals.values())),
            )


def _add_once(id: bytes, sequence: int, counts: dict[str, int], fields: Document) -> UpdateOne:
    return UpdateOne(
        _not_yet_counted(id, sequence),
        {"$inc": counts, "$set": {**fields, "sequence": sequence}},
    )


def _not_yet_counted(id: bytes, sequence: int) -> Document:
    return {"_id": ObjectId(id), "sequence": {"$not": {"$gte": sequence}}}


def _without(ids: set[bytes], group: GroupPlan) -> GroupPlan:
    return replace(group, occurrences=[each for each in group.occurrences if each.id not in ids])


def _by_day(occurrences: list[PlannedOccurrence]) -> dict[int, list[PlannedOccurrence]]:
    by_day = defaultdict(list)
    for planned in occurrences:
        by_day[planned.day].append(planned)
    return by_day


def _user_records(project_id: str, group: GroupPlan) -> Iterator[Document]:
    days: dict[str, int | None] = {o.group_user: None for o in group.occurrences if o.group_user}
    days |= {planned.day_user: planned.day for planned in group.occurrences if planned.day_user}
    id = ObjectId(group.id)
    return (user_record(key, project_id, id, day) for key, day in days.items())

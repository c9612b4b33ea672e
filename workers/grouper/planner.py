"""Builds a write plan from some occurrences and what their project has stored."""

import asyncio

import bson
import msgspec
from bson import ObjectId

from warrener.db import Document
from warrener.tracking.cleanup import Payload, from_stored, to_stored
from warrener.tracking.delta import diff
from warrener.tracking.labels import labels_of
from warrener.tracking.marks import MARK_FIELDS
from warrener.tracking.projects import Project
from warrener.tracking.storage import ProjectCollections
from warrener.tracking.writing.plan import DailyRow, GroupPlan, PlannedOccurrence, WritePlan
from warrener.tracking.writing.queries import find_all, find_daily_rows, find_present
from warrener.tracking.writing.users import AffectedUsers, backfill_users, user_key

from .alerting import Alerting
from .first_payloads import FirstPayloads
from .occurrence import Occurrence
from .title_groups import TitleGroups

MAX_PLAN_SIZE = 12 * 2**20  # a plan lives in one document, which MongoDB limits to 16 MB
MAX_NOTIFIED_TITLE = 16_384
_OCCURRENCE_OVERHEAD = 400
_GROUP_FIELDS = (
    "_id",
    "groupHash",
    "taskKey",
    "totalCount",
    "knownCount",
    *MARK_FIELDS,
    "environments",
    "groupedBy",
    "revision",
)


class Planner:
    """Makes one plan. The caller holds the project's lease."""

    def __init__(
        self,
        project: Project,
        collections: ProjectCollections,
        first_payloads: FirstPayloads,
        title_groups: TitleGroups,
        users: AffectedUsers,
    ) -> None:
        self.settled: dict[str, str | None] = {}
        """The task keys that need no plan: None if already stored, or else why it is refused."""
        self._collections = collections
        self._first_payloads = first_payloads
        self._title_groups = title_groups
        self._users = users
        self._alerting = Alerting(project, collections)
        # All by group hash.
        self._stored: dict[str, Document] = {}
        self._firsts: dict[str, Payload] = {}
        self._planned: dict[str, GroupPlan] = {}
        self._added: dict[str, list[Occurrence]] = {}
        self._rows: dict[tuple[str, int], Document] = {}

    async def plan(self, occurrences: list[Occurrence], sequence: int) -> WritePlan:
        """Occurrences that do not fit are left for the next plan."""
        await self._read(occurrences)
        seen, room = set(self.settled), MAX_PLAN_SIZE
        for occurrence in occurrences:
            if occurrence.key in seen:
                continue
            seen.add(occurrence.key)
            self._prefer_former_group(occurrence)
            id = ObjectId()
            document = bson.encode(self._document(occurrence, id))
            size = len(document) + _OCCURRENCE_OVERHEAD
            if occurrence.group_hash not in self._planned:
                size += 4 * min(len(occurrence.title), MAX_NOTIFIED_TITLE)
            if size > MAX_PLAN_SIZE:
                self.settled[occurrence.key] = (
                    f"as a document the event has {size:,} bytes; the limit is {MAX_PLAN_SIZE:,}"
                )
            elif (room := room - size) < 0:
                break
            else:
                self._add(occurrence, id.binary, document)
        await self._leave_out_counted_users()
        for hash, group in self._planned.items():
            stored, first = ({}, {}) if group.is_new else (self._stored[hash], self._firsts[hash])
            await self._alerting.decide(group, stored, first, self._added[hash])
        return WritePlan(sequence, list(self._planned.values()))

    async def _read(self, occurrences: list[Occurrence]) -> None:
        events = self._collections.events
        keys = [each.key for each in occurrences]
        hashes = list(_hashes_of(occurrences))
        days = list({each.day for each in occurrences})
        same_hash_or_task = {"$or": [{"groupHash": {"$in": hashes}}, {"taskKey": {"$in": keys}}]}
        as_repetition, groups, self._rows = await asyncio.gather(
            find_present(self._collections.repetitions, "taskKey", keys),
            find_all(events, same_hash_or_task, *_GROUP_FIELDS),
            find_daily_rows(self._collections.daily, hashes, days),
        )
        as_first = {group.get("taskKey") for group in groups}.intersection(keys)
        self.settled = dict.fromkeys(as_first | as_repetition)
        firsts = await self._first_payloads.of(events, groups)
        with_users = _hashes_of([each for each in occurrences if each.user_id])
        for group in groups:
            hash, first = group["groupHash"], firsts.get(group["_id"])
            if first is None or hash in self._stored:
                continue
            self._stored[hash], self._firsts[hash] = group, first
            if hash in with_users and group.get("knownCount") != group.get("totalCount"):
                await backfill_users(self._collections, group, first)

    def _prefer_former_group(self, occurrence: Occurrence) -> None:
        if (hash := occurrence.former_hash) is None:
            return
        if (first := self._first_payload(hash)) is not None:
            group = self._stored.get(hash) or self._planned_document(hash)
            if self._title_groups.takes(group, first, occurrence):
                occurrence.assign(hash, "title")

    def _document(self, occurrence: Occurrence, id: ObjectId) -> Document:
        document = {
            "_id": id,
            "groupHash": occurrence.group_hash,
            "timestamp": occurrence.timestamp,
            "taskKey": occurrence.key,
            "labels": labels_of(occurrence.payload),
        }
        if (first := self._first_payload(occurrence.group_hash)) is not None:
            delta = diff(first, occurrence.payload)
            document["delta"] = None if delta is None else msgspec.json.encode(delta).decode()
            return document
        return document | {
            "catcherType": occurrence.task.payload.catcher_type,
            "groupedBy": occurrence.grouped_by,
            "payload": to_stored(occurrence.payload),
            "totalCount": 1,
            "knownCount": 1,
            "usersAffected": 1 if occurrence.user_id else 0,
        }

    def _first_payload(self, hash: str) -> Payload | None:
        if hash not in self._firsts and hash in self._planned:
            self._firsts[hash] = from_stored(self._planned_document(hash)["payload"])
        return self._firsts.get(hash)

    def _planned_document(self, hash: str) -> Document:
        return bson.decode(self._planned[hash].occurrences[0].document)

    def _add(self, occurrence: Occurrence, id: bytes, document: bytes) -> None:
        group = self._planned.get(occurrence.group_hash) or self._add_group(occurrence, id)
        row = group.rows.get(occurrence.day) or self._add_row(group, occurrence.day)
        key, timestamp, day = occurrence.key, occurrence.timestamp, occurrence.day
        planned = PlannedOccurrence(key, id, document, timestamp, day)
        if occurrence.user_id:
            planned.group_user = user_key(group.id, occurrence.user_id)
            planned.day_user = user_key(row.id, occurrence.user_id)
        group.occurrences.append(planned)
        self._added.setdefault(group.hash, []).append(occurrence)

    def _add_group(self, occurrence: Occurrence, id_if_new: bytes) -> GroupPlan:
        stored = self._stored.get(occurrence.group_hash, {})
        group = self._planned[occurrence.group_hash] = GroupPlan(
            id=stored["_id"].binary if stored else id_if_new,
            hash=occurrence.group_hash,
            is_new=not stored,
            title=occurrence.title[:MAX_NOTIFIED_TITLE],
        )
        return group

    def _add_row(self, group: GroupPlan, day: int) -> DailyRow:
        if stored := self._rows.get((group.hash, day)):
            last_time = stored.get("lastRepetitionTime")
            last_time = float(last_time) if isinstance(last_time, int | float) else 0
            group.rows[day] = DailyRow(stored["_id"].binary, is_new=False, last_time=last_time)
        else:
            group.rows[day] = DailyRow(ObjectId().binary, is_new=True)
        return group.rows[day]

    async def _leave_out_counted_users(self) -> None:
        groups = [group for group in self._planned.values() if not group.is_new]
        occurrences = [o for group in groups for o in group.occurrences if o.group_user]
        keys = {key for o in occurrences for key in (o.group_user, o.day_user) if key}
        counted = await self._users.counted(keys)
        for planned in occurrences:
            if planned.group_user in counted:
                planned.group_user = None
            if planned.day_user in counted:
                planned.day_user = None


def _hashes_of(occurrences: list[Occurrence]) -> set[str]:
    """The groups that they may go to."""
    return {hash for each in occurrences for hash in (each.group_hash, each.former_hash) if hash}

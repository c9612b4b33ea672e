"""One project's groups, and one group's occurrences, a page at a time.

The documents that a page reads do not grow in number with the project. A search may read the whole
index of titles, and a filter the part of the index of labels that it matches.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

import msgspec
from bson import ObjectId

from warrener.db import Document, Mongo
from warrener.masking import mask
from warrener.tracking.admin.filters import EVERYTHING, Filter, matching_hashes
from warrener.tracking.admin.groups import (
    NEEDING_ATTENTION,
    SUMMARY,
    Group,
    apply_repetition,
    group_of,
    stored_in,
)
from warrener.tracking.admin.projects import from_each
from warrener.tracking.cleanup import Payload, from_stored
from warrener.tracking.marks import GroupStatus, Mark, number
from warrener.tracking.projects import Project
from warrener.tracking.storage import DAY, ProjectCollections, day_of

PAGE = 25
TREND_DAYS = 14

_MAX_MATCHES = 200  # up to this many are read and sorted in memory
_SCAN_SIZES = (60, 240, 700)  # daily rows per query; after the last, a short page is returned
_ORDER = ("groupingTimestamp", "lastRepetitionTime", "_id")
_SUMMARY_FIELDS = ("title", "user", "release")


class Cursor(NamedTuple):
    """A position in a list of groups: the sort keys of a daily row, or the time of a mark."""

    day: float
    time: float
    id: ObjectId

    @classmethod
    def of(cls, row: Document) -> "Cursor":
        return cls(number(row.get(_ORDER[0])), number(row.get(_ORDER[1])), row["_id"])


class ListedGroup(msgspec.Struct):
    group: Group
    trend: list[int]
    cursor: Cursor


class GroupPage(msgspec.Struct):
    groups: list[ListedGroup]
    next: Cursor | None
    """Where the next page starts. A page that is not full may have one too."""


class OccurrenceSummary(msgspec.Struct):
    id: str
    time: float
    payload: Payload
    """Only its `title`, `user` and `release`."""


async def browse_groups(
    db: Mongo,
    project: Project,
    statuses: Collection[GroupStatus],
    search: str = "",
    after: Cursor | None = None,
    where: Filter = EVERYTHING,
) -> GroupPage:
    """A page of the groups whose title contains each word of `search`, last seen first.

    Without a search or a filter, a list of only resolved or only ignored groups is ordered by when
    they were marked.
    """
    stored, words = stored_in(db, project.id), search.split()
    is_whole_list = len(statuses) == 1 and not (words or where)
    if is_whole_list and (mark := next(iter(statuses))) in get_args(Mark):
        return await _last_marked(stored, project, mark, after)

    async def wanted(rows: list[Document]) -> list[ListedGroup]:
        return [
            each
            for each in await _listed(stored, project, rows)
            if each.group.status in statuses
            and all(word.casefold() in each.group.title.casefold() for word in words)
            and (after is None or each.cursor < after)
        ]

    if (rows := await _few_matches(stored, words, where)) is not None:
        return _page(await wanted(rows), None)
    found: list[ListedGroup] = []
    scanned_to = after
    for size in _SCAN_SIZES:
        latest = stored.daily.find(_older(_ORDER, scanned_to), ["groupHash", *_ORDER])
        days = await latest.sort([(key, -1) for key in _ORDER]).limit(size).to_list(None)
        if not days:
            return _page(found, None)
        rows = await _matches_among(stored, list({day["groupHash"] for day in days}), words, where)
        ids = {day["_id"] for day in days}  # list a group only at its latest daily row
        found += [each for each in await wanted(rows) if each.cursor.id in ids]
        scanned_to = Cursor.of(days[-1]) if len(days) == size else None
        if scanned_to is None or len(found) > PAGE:
            break
    return _page(found, scanned_to)


async def list_groups(
    db: Mongo,
    projects: Sequence[Project],
    *,
    statuses: Collection[GroupStatus] = NEEDING_ATTENTION,
    search: str = "",
    where: Filter = EVERYTHING,
    limit: int = 20,
) -> list[Group]:
    """Up to `limit` groups from all the projects, the most recently seen first."""

    async def read(project: Project) -> list[Group]:
        groups: list[Group] = []
        after = None
        while len(groups) < limit:
            page = await browse_groups(db, project, statuses, search, after, where)
            groups += (each.group for each in page.groups)
            if (after := page.next) is None:
                break
        return groups

    return sorted(await from_each(projects, read), key=lambda group: -group.last_seen)[:limit]


async def read_trend(db: Mongo, group: Group, days: int) -> list[int]:
    """A group's count of occurrences on each of the last UTC days, oldest first."""
    rows = stored_in(db, group.project_id).daily.find(
        {"groupHash": group.group_hash} | _last_days(days)
    )
    return _trend(await rows.to_list(None), days)


async def list_occurrences(
    db: Mongo, group: Group, before: ObjectId | None, limit: int, where: Filter = EVERYTHING
) -> list[OccurrenceSummary]:
    """A group's repetitions, newest first."""
    stored = stored_in(db, group.project_id)
    query: Document = {"groupHash": group.group_hash} | ({"_id": {"$lt": before}} if before else {})
    query |= where.query(stored.id)
    rows = await stored.repetitions.find(query).sort("_id", -1).limit(limit).to_list(None)
    fields = [f"payload.{name}" for name in _SUMMARY_FIELDS]
    first = await stored.events.find_one({"_id": ObjectId(group.id)}, fields) or {}
    occurrences = []
    for row in rows:
        payload = apply_repetition(from_stored(first.get("payload")), row, _SUMMARY_FIELDS)
        summary = mask({name: payload.get(name) for name in _SUMMARY_FIELDS})
        id, seen = str(row["_id"]), number(row.get("timestamp"))
        occurrences.append(OccurrenceSummary(id, seen, summary))
    return occurrences


async def _last_marked(
    stored: ProjectCollections, project: Project, mark: str, after: Cursor | None
) -> GroupPage:
    order = (f"marks.{mark}", "_id")
    query = {order[0]: {"$exists": True}} | _older(order, after and after[1:])
    marked = stored.events.find(query, SUMMARY).sort([(key, -1) for key in order])
    rows = await marked.limit(PAGE + 1).to_list(None)
    listed = await _listed(stored, project, rows[:PAGE])
    still_marked = [each for each in listed if each.group.status == mark]
    if len(rows) <= PAGE:
        return GroupPage(still_marked, None)
    last = rows[PAGE - 1]
    return GroupPage(still_marked, Cursor(0, number(last["marks"][mark]), last["_id"]))


def _title_filter(words: list[str]) -> Document:
    each = [{"payload.title": {"$regex": re.escape(word), "$options": "i"}} for word in words]
    return {"$and": each} if each else {}


async def _few_matches(
    stored: ProjectCollections, words: list[str], where: Filter
) -> list[Document] | None:
    """Find the matches through an index. None means that they are many, so the caller scans."""
    if where and len(hashes := await matching_hashes(stored, where, _MAX_MATCHES)) < _MAX_MATCHES:
        return await _matches_among(stored, list(hashes), words, EVERYTHING)
    if words:
        titled = stored.events.find(_title_filter(words), ["groupHash"], limit=_MAX_MATCHES)
        if len(rows := await titled.to_list(None)) < _MAX_MATCHES:
            return await _matches_among(stored, [row["groupHash"] for row in rows], [], where)
    return None


async def _matches_among(
    stored: ProjectCollections, hashes: list[str], words: list[str], where: Filter
) -> list[Document]:
    if where and hashes:
        hashes = list(await matching_hashes(stored, where, len(hashes), among=hashes))
    query = {"groupHash": {"$in": hashes}} | _title_filter(words)
    return await stored.events.find(query, SUMMARY).to_list(None)


def _last_days(days: int) -> Document:
    return {"groupingTimestamp": {"$gt": day_of(time.time()) - days * DAY}}


def _older(keys: Sequence[str], cursor: Sequence[object] | None) -> Document:
    if cursor is None:
        return {}
    return {
        "$or": [
            dict(zip(keys[:tied], cursor, strict=False)) | {keys[tied]: {"$lt": cursor[tied]}}
            for tied in range(len(keys))
        ]
    }


async def _listed(
    stored: ProjectCollections, project: Project, rows: list[Document]
) -> list[ListedGroup]:
    days: dict[str, list[Document]] = defaultdict(list)
    for period in (_last_days(TREND_DAYS), {}):  # read older days only for groups with no newer
        if hashes := [row["groupHash"] for row in rows if row["groupHash"] not in days]:
            among = {"groupHash": {"$in": hashes}} | period
            async for day in stored.daily.find(among, ["groupHash", "count", *_ORDER]):
                days[day["groupHash"]].append(day)
    listed = []
    for row in rows:
        own = days[row["groupHash"]]
        cursor = max(map(Cursor.of, own), default=Cursor(0, 0, row["_id"]))
        group = group_of(project, row, cursor.time)
        listed.append(ListedGroup(group, _trend(own, TREND_DAYS), cursor))
    return listed


def _trend(rows: Sequence[Document], days: int) -> list[int]:
    counts: Counter[float] = Counter()
    for row in rows:
        counts[number(row.get("groupingTimestamp"))] += int(number(row.get("count")))
    today = day_of(time.time())
    return [counts[today - ago * DAY] for ago in reversed(range(days))]


def _page(found: list[ListedGroup], scanned_to: Cursor | None) -> GroupPage:
    found.sort(key=lambda each: each.cursor, reverse=True)
    return GroupPage(found[:PAGE], found[PAGE - 1].cursor if len(found) > PAGE else scanned_to)

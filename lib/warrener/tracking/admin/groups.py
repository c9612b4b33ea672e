"""Finding and reading groups of errors."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

import msgspec
from bson import ObjectId

from warrener import WarrenerError
from warrener.db import Document, Mongo
from warrener.masking import mask_text
from warrener.tracking.admin.filters import EVERYTHING, Filter, matching_hashes
from warrener.tracking.admin.projects import from_each, name_of
from warrener.tracking.cleanup import Payload, as_text, clean, from_stored
from warrener.tracking.delta import patch
from warrener.tracking.marks import MARK_FIELDS, GroupStatus, number, status_of, terms_of
from warrener.tracking.projects import Project
from warrener.tracking.sentry import task_id_of
from warrener.tracking.storage import EVENTS_DATABASE, ProjectCollections

NEEDING_ATTENTION: tuple[GroupStatus, ...] = ("open", "regressed")
STATUS_FILTERS: dict[str, tuple[GroupStatus, ...]] = {
    "open": NEEDING_ATTENTION,
    "resolved": ("resolved",),
    "ignored": ("ignored",),
    "all": get_args(GroupStatus),
}
SHORT_ID = 8

_HASH_PREFIX = re.compile(r"[0-9a-f]{4,64}")
_LATEST_FIRST = [("groupingTimestamp", -1), ("lastRepetitionTime", -1)]
SUMMARY = [
    *("groupHash", "catcherType", "totalCount", "usersAffected", "timestamp", *MARK_FIELDS),
    *("groupedBy", "payload.title"),
]


class Group(msgspec.Struct, rename="camel"):
    """All occurrences of one error. Times are Unix seconds."""

    id: str
    group_hash: str
    project_id: str
    project: str
    title: str
    catcher_type: str
    status: GroupStatus
    """`regressed` means that the error was seen again after it was resolved."""
    count: int
    users: int
    first_seen: float
    last_seen: float
    grouped_by: str = "title"
    """The rule that made the group. docs/grouping.md lists them."""
    terms: str | None = None
    """When its mark ends, such as "from the next release"."""


async def choose_group(db: Mongo, projects: Sequence[Project], id: str) -> Group:
    """The group whose hash starts with `id`, whose `_id` it is, or that has that event id."""
    if not _HASH_PREFIX.fullmatch(id := id.lower().replace("-", "")):
        raise WarrenerError("an error's id is 4 or more hex digits, as `errors list` shows")
    conditions: list[Document] = [{"groupHash": {"$gte": id, "$lt": id + "g"}}]
    if ObjectId.is_valid(id):
        conditions.append({"_id": ObjectId(id)})

    async def read(project: Project) -> list[Group]:
        stored, groups = stored_in(db, project.id), []
        query = {"$or": [*conditions]}
        if task_id_of(project.id, id):
            hashes = await matching_hashes(stored, Filter(event_id=id), limit=1)
            query["$or"] += [{"groupHash": hash} for hash in hashes]
        for row in await stored.events.find(query, SUMMARY).limit(2).to_list(None):
            day = await latest_daily_row(stored, row["groupHash"])
            groups.append(group_of(project, row, day.get("lastRepetitionTime")))
        return groups

    found = await from_each(projects, read)
    if not found:
        raise WarrenerError(f"no error has the id {id}")
    if len({group.project_id for group in found}) > 1:
        names = ", ".join(dict.fromkeys(repr(group.project) for group in found))
        raise WarrenerError(f"{id} is in several projects; choose with --project: {names}")
    if len(found) > 1:
        raise WarrenerError(f"several errors have an id that starts with {id}; give more of it")
    return found[0]


def event_id_in(id: str, group: Group) -> str | None:
    """The id that `choose_group` was given, if it was one event's and not the group's."""
    digits = id.lower().replace("-", "")
    return None if digits == group.id or group.group_hash.startswith(digits) else id


async def read_occurrence(
    db: Mongo,
    group: Group,
    *,
    first: bool = False,
    id: ObjectId | None = None,
    where: Filter = EVERYTHING,
) -> Payload:
    """The payload of the latest or the first occurrence that matches, or of the repetition `id`.

    It is masked again, because Hawk stored some secrets that we recognise.
    """
    stored = stored_in(db, group.project_id)
    row = await stored.events.find_one({"_id": ObjectId(group.id)}) or {}
    payload = from_stored(row.get("payload"))
    if id is None and where:
        id = await _matching_repetition(stored, group, where, first)
    elif id is None and not first:
        id = (await latest_daily_row(stored, group.group_hash)).get("lastRepetitionId")
    if id is not None:
        repetition = await stored.repetitions.find_one({"_id": id, "groupHash": group.group_hash})
        payload = apply_repetition(payload, repetition or {})
    return clean(payload | {"title": payload.get("title") or group.title})


async def _matching_repetition(
    stored: ProjectCollections, group: Group, where: Filter, first: bool
) -> ObjectId | None:
    """None stands for the group's first occurrence."""
    query = {"groupHash": group.group_hash} | where.query(stored.id)
    original = await stored.events.find_one(query, ["_id"])
    if first and original:
        return None
    order = [("_id", 1 if first else -1)]
    if repetition := await stored.repetitions.find_one(query, ["_id"], sort=order):
        return ObjectId(repetition["_id"])
    if original is None:
        raise WarrenerError(f"no occurrence of {group.group_hash[:SHORT_ID]} matches")
    return None


def apply_repetition(first: Payload, repetition: Document, only: Sequence[str] = ()) -> Payload:
    """Rebuild a repetition's payload. If `first` has `only` some fields, patch just those."""
    payload = first | from_stored(repetition.get("payload"))  # how Hawk stored them before deltas
    if repetition.get("delta"):
        with suppress(ValueError, msgspec.DecodeError):  # a damaged delta shows the first payload
            delta = msgspec.json.decode(repetition["delta"])
            if only and isinstance(delta, dict):
                delta = {name: delta[name] for name in only if name in delta}
            payload = patch(payload, delta)
    return payload


async def latest_daily_row(stored: ProjectCollections, group_hash: str) -> Document:
    return await stored.daily.find_one({"groupHash": group_hash}, sort=_LATEST_FIRST) or {}


def stored_in(db: Mongo, project_id: str) -> ProjectCollections:
    return ProjectCollections(db.database(EVENTS_DATABASE), project_id)


def group_of(project: Project, row: Document, last_seen: Any) -> Group:
    first_seen = number(row.get("timestamp"))
    last_seen = number(last_seen) or first_seen
    status, terms = status_of(row, last_seen), terms_of(row)
    return Group(
        id=str(row["_id"]),
        group_hash=row["groupHash"],
        project_id=project.id,
        project=name_of(project),
        title=mask_text(as_text(from_stored(row.get("payload")).get("title", ""))),
        catcher_type=str(row.get("catcherType", "")),
        status=status,
        count=int(number(row.get("totalCount"))),
        users=int(number(row.get("usersAffected"))),
        first_seen=first_seen,
        last_seen=last_seen,
        grouped_by=str(row.get("groupedBy", "title")),
        terms=terms.describe() if terms and terms.mark == status else None,
    )

"""Filtering and counting occurrences by their labels, and finding one by the SDK's event id."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from warrener import WarrenerError
from warrener.db import Collection, Document, Mongo
from warrener.tracking.admin.projects import from_each
from warrener.tracking.labels import NAMES, TAG, label, of_user
from warrener.tracking.projects import Project
from warrener.tracking.sentry import task_id_of
from warrener.tracking.storage import EVENTS_DATABASE, ProjectCollections, task_key


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """An occurrence matches if it has all the values given, and a group if an occurrence does."""

    environment: str | None = None
    release: str | None = None
    level: str | None = None
    user: str | None = None
    """The user's id."""
    tags: Mapping[str, str] = {}
    event_id: str | None = None
    """What a Sentry SDK returned when it captured the event."""

    def __bool__(self) -> bool:
        return bool(self.event_id is not None or self.user is not None or self._labels())

    def query(self, project_id: str) -> Document:
        """The same query finds first occurrences and repetitions."""
        query: Document = {"labels": {"$all": labels}} if (labels := self._labels()) else {}
        if self.user is not None:
            query["$and"] = [of_user(self.user)]
        if self.event_id is not None:
            if (task_id := task_id_of(project_id, self.event_id)) is None:
                raise WarrenerError("an event id is 32 hex digits")
            query["taskKey"] = task_key(task_id)
        return query

    def _labels(self) -> list[str]:
        named = [(name, getattr(self, name)) for name in NAMES if name != "user"]
        tags = [(TAG + name, value) for name, value in self.tags.items()]
        return [label(name, value) for name, value in named + tags if value is not None]


EVERYTHING = Filter()


class Tally(msgspec.Struct):
    value: str
    count: int
    """The stored occurrences that have the value."""
    errors: int
    """The groups that they are in."""


async def count_by(
    db: Mongo,
    projects: Sequence[Project],
    name: str,
    *,
    where: Filter = EVERYTHING,
    group_hash: str | None = None,
) -> list[Tally]:
    """Count occurrences by `environment`, `release`, `level`, `user` or `tag:NAME`, most first."""
    if name not in NAMES and not (name.startswith(TAG) and name != TAG):
        raise WarrenerError(f"cannot count by {name!r}; choose {', '.join(NAMES)} or {TAG}NAME")
    prefix = label(name, "")
    named = {"$gte": prefix, "$lt": prefix[:-1] + chr(ord("=") + 1)}
    in_group = {"groupHash": group_hash} if group_hash else {}
    totals = {"_id": "$labels", "count": {"$sum": 1}, "groups": {"$addToSet": "$groupHash"}}

    async def read(project: Project) -> list[tuple[str, Document]]:
        conditions = [{"labels": {"$elemMatch": named}} | in_group, where.query(project.id)]
        pipeline: list[Document] = [
            {"$match": {"$and": conditions}},
            {"$project": {"labels": 1, "groupHash": 1}},
            {"$unwind": "$labels"},
            {"$match": {"labels": named}},
            {"$group": totals},
        ]
        stored = ProjectCollections(db.database(EVENTS_DATABASE), project.id)
        return [(project.id, row) for row in await _aggregate(stored, pipeline)]

    counts: Counter[str] = Counter()
    groups: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for project_id, row in await from_each(projects, read):
        value = row["_id"].removeprefix(prefix)
        counts[value] += row["count"]
        groups[value].update((project_id, hash) for hash in row["groups"])
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return [Tally(value, count, len(groups[value])) for value, count in ranked]


async def matching_hashes(
    stored: ProjectCollections, where: Filter, limit: int, among: list[str] | None = None
) -> set[str]:
    """The hashes of the groups that match: all of them, or at least `limit`."""
    query = where.query(stored.id) | ({} if among is None else {"groupHash": {"$in": among}})
    pipeline: list[Document] = [
        {"$match": query},
        {"$group": {"_id": "$groupHash"}},
        {"$limit": limit},
    ]
    return {row["_id"] for row in await _aggregate(stored, pipeline)}


async def _aggregate(stored: ProjectCollections, pipeline: list[Document]) -> list[Document]:
    async def run(collection: Collection) -> list[Document]:
        return await collection.aggregate(pipeline, allowDiskUse=True).to_list(None)

    firsts, repetitions = await asyncio.gather(run(stored.events), run(stored.repetitions))
    return firsts + repetitions

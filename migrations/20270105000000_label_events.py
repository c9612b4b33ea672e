"""Index titles and labels, and label the occurrences that were stored without any."""

from pymongo import UpdateOne

from warrener.db import Collection, Database, Document
from warrener.log import get_logger
from warrener.tracking.admin.groups import apply_repetition
from warrener.tracking.cleanup import Payload, clean, from_stored
from warrener.tracking.labels import labels_of
from warrener.tracking.storage import ProjectCollections, ensure_indexes_or_warn, kind_of

LATEST_REPETITIONS = 100_000  # of each project, so that a large database is not held up for hours

_CHUNK = 500
_UNLABELLED = {"labels": {"$exists": False}}
_FIELDS = ("addons", "context", "environment", "level", "release", "tags", "type", "user")
_READ = ["groupHash", *(f"payload.{name}" for name in _FIELDS)]


async def up(db: Database) -> None:
    for stored in await _projects(db):
        if "titleWords" in await stored.events.index_information():
            await stored.events.drop_index("titleWords")
        await _label_groups(stored)
        await _label_repetitions(stored)
        for collection in (stored.events, stored.repetitions):
            await ensure_indexes_or_warn(collection, get_logger())


async def down(db: Database) -> None:
    for stored in await _projects(db):
        for collection in (stored.events, stored.repetitions):
            if "labels" in await collection.index_information():
                await collection.drop_index("labels")
            await collection.update_many({"labels": {"$exists": True}}, {"$unset": {"labels": ""}})


async def _projects(db: Database) -> list[ProjectCollections]:
    names = [name for name in await db.list_collection_names() if ":" in name]
    ids = [name.partition(":")[2] for name in names if kind_of(name) == "events"]
    return [ProjectCollections(db, id) for id in ids]


async def _label_groups(stored: ProjectCollections) -> None:
    cursor = stored.events.find(_UNLABELLED, _READ, batch_size=_CHUNK)
    while groups := await cursor.to_list(_CHUNK):
        await _label(stored.events, [(row, from_stored(row.get("payload"))) for row in groups])


async def _label_repetitions(stored: ProjectCollections) -> None:
    cursor = stored.repetitions.find(
        _UNLABELLED, [*_READ, "delta"], batch_size=_CHUNK, limit=LATEST_REPETITIONS
    ).sort("_id", -1)
    while rows := await cursor.to_list(_CHUNK):
        theirs = {"groupHash": {"$in": list({row.get("groupHash") for row in rows})}}
        groups = await stored.events.find(theirs, _READ).to_list(None)
        firsts = {group["groupHash"]: from_stored(group.get("payload")) for group in groups}
        rebuilt = [
            (row, apply_repetition(first, row, _FIELDS))
            for row in rows
            if (first := firsts.get(row.get("groupHash"))) is not None
        ]
        await _label(stored.repetitions, rebuilt)


async def _label(collection: Collection, occurrences: list[tuple[Document, Payload]]) -> None:
    # Payloads are masked again, because Hawk stored some secrets that we recognise.
    updates = [
        UpdateOne({"_id": row["_id"]}, {"$set": {"labels": labels_of(clean(each | {"title": ""}))}})
        for row, each in occurrences
        if isinstance(each, dict)
    ]
    if updates:
        await collection.bulk_write(updates, ordered=False)

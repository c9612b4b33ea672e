"""Deleting an error or a project, beside running groupers. An interrupted call can be repeated."""

from bson import ObjectId

from warrener.db import Mongo
from warrener.tracking.admin.groups import Group
from warrener.tracking.projects import Project, find_projects, projects_collection
from warrener.tracking.source_maps import delete_maps_and_tokens
from warrener.tracking.storage import (
    DIGESTS,
    LEASES,
    WAITING_ALERTS,
    ProjectCollections,
    primary_events_database,
)
from warrener.tracking.writing.exclusive import exclusive


async def delete_group(db: Mongo, group: Group) -> None:
    """Delete an error with its occurrences and marks. If it recurs, it is a new error."""
    database = primary_events_database(db)
    # Most repetitions go before the lease is taken, so that groupers do not wait for them.
    repetitions = ProjectCollections(database, group.project_id).repetitions
    await repetitions.delete_many({"groupHash": group.group_hash})
    async with exclusive(database, group.project_id) as stored:
        await delete_stored_group(stored, group.group_hash)


async def delete_stored_group(stored: ProjectCollections, group_hash: str) -> None:
    """The caller holds the lease. The group goes last, so that a repeat can still find it."""
    own = {"groupHash": group_hash}
    ids = await stored.events.distinct("_id", own)
    waiting = {"projectId": stored.id, "isSent": False, "error.key": group_hash}
    await stored.events.database[WAITING_ALERTS].delete_many(waiting)
    await stored.repetitions.delete_many(own)
    await stored.users.delete_many({"projectId": stored.id, "groupId": {"$in": ids}})
    await stored.daily.delete_many(own)
    await stored.events.delete_many(own)


async def delete_project(db: Mongo, project: Project) -> None:
    """Delete a project with its errors, rules, releases, source maps and tokens.

    Its lease stays, marked as deleted, so that groupers drop the events that are still queued.
    """
    database = primary_events_database(db)
    async with exclusive(database, project.id):
        await database[LEASES].update_one({"_id": project.id}, {"$set": {"deleted": True}})
        await projects_collection(db).delete_one({"_id": ObjectId(project.id)})
    await delete_remains(db, project.id)


async def deleted_projects(db: Mongo) -> list[str]:
    """The ids of the deleted projects, other than any that has been restored from a backup."""
    ids = await primary_events_database(db)[LEASES].distinct("_id", {"deleted": True})
    restored = await find_projects(db, ids)
    return [id for id in ids if id not in restored]


async def delete_remains(db: Mongo, project_id: str) -> None:
    """Delete what is stored for a project that no longer exists."""
    database = primary_events_database(db)
    await database[LEASES].update_one({"_id": project_id}, {"$set": {"plan": None}})
    await ProjectCollections(database, project_id).drop()
    for name in (WAITING_ALERTS, DIGESTS):
        await database[name].delete_many({"projectId": project_id})
    await delete_maps_and_tokens(db, project_id)

"""Making and finding projects. Their documents are those of Hawk's API."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from bson import ObjectId

from warrener import WarrenerError
from warrener.db import Document, Mongo
from warrener.tracking.projects import RETENTION_FIELD, Project, projects_collection
from warrener.tracking.rates import RATE_FIELD, Rate
from warrener.tracking.storage import EVENTS_DATABASE, ProjectCollections, ensure_indexes
from warrener.tracking.tokens import NEEDS_UPLOADER, new_token

MAX_NAME_LENGTH = 100
DEFAULT_RETENTION_DAYS = 90

_LONGEST_RETENTION_DAYS = 36_500
_NAMES_SHOWN = 10
_READ_AT_ONCE = 16

Found = TypeVar("Found")


async def create_project(db: Mongo, name: str, workspace_id: str | None = None) -> Project:
    name = name.strip()
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise WarrenerError(f"a project's name is 1 to {MAX_NAME_LENGTH} printable characters")
    if workspace_id is not None and not ObjectId.is_valid(workspace_id):
        raise WarrenerError("a workspace's id is 24 hex digits")
    if await projects_collection(db).find_one({"name": name}):
        raise WarrenerError(f"there is a project named {name!r} already")
    token, integration_id = new_token()
    document: Document = {
        "_id": ObjectId(),
        "name": name,
        "token": token,
        "integrationId": integration_id,
        NEEDS_UPLOADER: True,
        "notifications": [],
        "eventGroupingPatterns": [],
        RETENTION_FIELD: DEFAULT_RETENTION_DAYS,
    }
    if workspace_id:
        document["workspaceId"] = ObjectId(workspace_id)
    project = Project(str(document["_id"]), document)
    for collection in ProjectCollections(db.database(EVENTS_DATABASE), project.id):
        await ensure_indexes(collection)
    await projects_collection(db).insert_one(document)
    return project


async def list_projects(db: Mongo) -> list[Project]:
    rows = await projects_collection(db).find().sort("_id").to_list(None)
    return [Project(str(row["_id"]), row) for row in rows]


async def project_names(db: Mongo) -> dict[str, str]:
    """The projects' names by id, oldest project first."""
    rows = await projects_collection(db).find({}, ["name"]).sort("_id").to_list(None)
    return {str(row["_id"]): name_of(Project(str(row["_id"]), row)) for row in rows}


async def from_each(
    projects: Sequence[Project], read: Callable[[Project], Awaitable[list[Found]]]
) -> list[Found]:
    """Call `read` for several projects at a time, since no query can span their collections."""
    found: list[Found] = []
    for start in range(0, len(projects), _READ_AT_ONCE):
        for some in await asyncio.gather(*map(read, projects[start : start + _READ_AT_ONCE])):
            found += some
    return found


async def choose_project(db: Mongo, name_or_id: str | None) -> Project:
    """The project with that id or name, or with None the only project."""
    projects = await list_projects(db)
    if not projects:
        raise WarrenerError("there is no project yet. Make one: warrener project create NAME")
    found = [p for p in projects if name_or_id in (None, p.id, name_of(p))]
    if len(found) == 1:
        return found[0]
    if name_or_id is None:
        raise WarrenerError(f"choose a project with --project: {_names(projects)}")
    if found:
        ids = ", ".join(project.id for project in found)
        raise WarrenerError(f"several projects are named {name_or_id!r}; use an id: {ids}")
    raise WarrenerError(f"no project is named {name_or_id!r}. There are: {_names(projects)}")


async def set_needs_uploader(db: Mongo, project: Project, needed: bool) -> None:
    """Choose whether uploads need an uploader token, or may use the project's own."""
    change = {"$set": {NEEDS_UPLOADER: needed}}
    await projects_collection(db).update_one({"_id": project.document["_id"]}, change)


async def set_retention(db: Mongo, project: Project, days: int) -> None:
    """Have the archiver delete the project's events after that many days, or with 0 never."""
    if not (type(days) is int and 0 <= days <= _LONGEST_RETENTION_DAYS):
        raise WarrenerError(
            f"events are kept for 1 to {_LONGEST_RETENTION_DAYS:,} days, or for ever"
        )
    change = {"$set": {RETENTION_FIELD: days}}
    await projects_collection(db).update_one({"_id": project.document["_id"]}, change)


async def set_rate(db: Mongo, project: Project, rate: Rate | None) -> None:
    """With None, the rate of the project's workspace or plan applies, if it has one."""
    change = {"$set": {RATE_FIELD: rate.stored()}} if rate else {"$unset": {RATE_FIELD: ""}}
    await projects_collection(db).update_one({"_id": project.document["_id"]}, change)


async def set_grouping(db: Mongo, project: Project, rule: str) -> None:
    """Choose `default` grouping, or `title`, which is Hawk's. It applies from the next batch."""
    if rule not in ("default", "title"):
        raise WarrenerError(f"a project's grouping is 'default' or 'title', not {rule!r}")
    change = {"$set": {"grouping": rule}}
    await projects_collection(db).update_one({"_id": project.document["_id"]}, change)


def name_of(project: Project) -> str:
    return str(project.document.get("name") or project.id)


def _names(projects: list[Project]) -> str:
    names = ", ".join(repr(name_of(project)) for project in projects[:_NAMES_SHOWN])
    return names + (", ..." if len(projects) > _NAMES_SHOWN else "")

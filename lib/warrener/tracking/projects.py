"""Reading projects. Hawk's API also writes their documents, so any field may be malformed."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bson import ObjectId

from warrener.db import Collection, Document, Mongo
from warrener.tracking.cleanup import objects_in
from warrener.tracking.storage import ACCOUNTS_DATABASE

__all__ = ["CHANNELS"]

CHANNELS = ("email", "slack", "loop", "telegram", "webhook")  # those that a rule can name
RETENTION_FIELD = "retentionDays"


@dataclass(frozen=True)
class Project:
    """A project. One that has no document has no patterns and no rules."""

    id: str
    document: Document = field(default_factory=dict, repr=False)

    def items_of(self, field: str) -> list[Document]:
        return objects_in(self.document.get(field))

    @property
    def patterns(self) -> list[str]:
        """The grouping patterns, in their stored order."""
        patterns = (item.get("pattern") for item in self.items_of("eventGroupingPatterns"))
        return [pattern for pattern in patterns if isinstance(pattern, str)]

    @property
    def groups_by_title(self) -> bool:
        """Whether it has chosen Hawk's rule."""
        return self.document.get("grouping") == "title"

    @property
    def retention_days(self) -> int | None:
        """0 means for ever. None means that the archiver's `MAX_DAYS_NUMBER` applies."""
        days = self.document.get(RETENTION_FIELD)
        is_valid = isinstance(days, int | float) and (days == 0 or 1 <= days < 2**31)
        return int(days or 0) if is_valid else None

    @property
    def enabled_rules(self) -> list[Document]:
        return [rule for rule in self.items_of("notifications") if rule.get("isEnabled")]


def projects_collection(db: Mongo) -> Collection:
    return db.database(ACCOUNTS_DATABASE)["projects"]


async def find_projects(db: Mongo, ids: Iterable[str]) -> dict[str, Project]:
    """Return those of the projects that exist, by id in lower case."""
    cursor = projects_collection(db).find({"_id": {"$in": [ObjectId(id) for id in ids]}})
    return {str(row["_id"]): Project(str(row["_id"]), row) for row in await cursor.to_list(None)}


async def find_project(db: Mongo, id: str) -> Project | None:
    return (await find_projects(db, [id])).get(id.lower())

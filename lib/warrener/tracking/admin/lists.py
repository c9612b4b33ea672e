"""The lists inside a project's document, which hold its rules and its patterns."""

from dataclasses import dataclass

from bson import ObjectId

from warrener import WarrenerError
from warrener.db import Document, Mongo
from warrener.tracking.projects import Project, projects_collection

SHORT_ID = 6  # the last digits are shown, since ObjectIds start alike


@dataclass(frozen=True)
class ProjectList:
    """One such list. Each change is an atomic update, so concurrent changes are all kept."""

    field: str
    noun: str

    def of(self, project: Project) -> list[Document]:
        return project.items_of(self.field)

    def choose(self, project: Project, id: str) -> Document:
        """The item whose id is, or ends with, `id`."""
        found = [item for item in self.of(project) if id and str(item.get("_id")).endswith(id)]
        if len(found) != 1:
            problem = f"several {self.noun}s have" if found else f"no {self.noun} has"
            raise WarrenerError(
                f"{problem} the id {id!r}; `warrener project {self.noun} list` shows them"
            )
        return found[0]

    async def add(self, db: Mongo, project: Project, fields: Document) -> Document:
        item = {"_id": ObjectId(), **fields}
        projects, this = projects_collection(db), {"_id": project.document["_id"]}
        await projects.update_one({**this, self.field: None}, {"$set": {self.field: []}})
        await projects.update_one(this, {"$push": {self.field: item}})
        return item

    async def remove(self, db: Mongo, project: Project, id: str) -> Document:
        item = self.choose(project, id)
        await projects_collection(db).update_one(
            {"_id": project.document["_id"]}, {"$pull": {self.field: {"_id": item["_id"]}}}
        )
        return item

    async def change(self, db: Mongo, project: Project, id: str, fields: Document) -> Document:
        item = self.choose(project, id)
        await projects_collection(db).update_one(
            {"_id": project.document["_id"], f"{self.field}._id": item["_id"]},
            {"$set": {f"{self.field}.$.{name}": value for name, value in fields.items()}},
        )
        return item | fields

"""Looking up what a notice is about. Hawk's API writes these documents, so fields may be absent."""

from typing import Any
from urllib.parse import quote

from bson import ObjectId

from warrener.db import Collection, Document, Mongo
from warrener.env import Env
from warrener.errors import NonCriticalError
from warrener.tracking.senders.notice import Link
from warrener.tracking.storage import ACCOUNTS_DATABASE, EVENTS_DATABASE, ProjectCollections

_FIELDS = {
    "user": ("name", "email", "image"),
    "project": ("name", "workspaceId", "image"),
    "workspace": ("name", "image"),
}


class NoticeContext:
    """What notices are composed from: the two databases, the web UI's address and the channel."""

    def __init__(self, db: Mongo, env: Env, channel: str) -> None:
        self.accounts = db.database(ACCOUNTS_DATABASE)
        self.events = db.database(EVENTS_DATABASE)
        self.channel = channel
        self._web_ui = None
        if env.get("GARAGE_URL", "").strip():
            self._web_ui = env.url("GARAGE_URL", ("http", "https")).rstrip("/")

    async def account(self, kind: str, id: str) -> Document:
        """A project, user, workspace or plan."""
        collection = self.accounts[f"{kind}s"]
        if found := await collection.find_one({"_id": ObjectId(id)}):
            return found
        raise not_found(f"{kind} {id}", collection)

    def of_project(self, project: Document) -> ProjectCollections:
        return ProjectCollections(self.events, str(project["_id"]))

    async def admin_endpoints(self, workspace: Document) -> list[str]:
        team = self.accounts[f"team:{workspace['_id']}"]
        admins = await team.find({"isAdmin": True}).to_list(None)
        ids = [ObjectId(each["userId"]) for each in admins if ObjectId.is_valid(each.get("userId"))]
        users = await self.accounts["users"].find({"_id": {"$in": ids}}).to_list(None)
        channels = (dig(user, "notifications", "channels", self.channel) for user in users)
        return [
            endpoint
            for channel in channels
            if dig(channel, "isEnabled") and (endpoint := text_of(channel, "endpoint"))
        ]

    def page(self, label: str, path: str = "") -> Link | None:
        """A link into the web UI, if there is one."""
        return link_to(label, f"{self._web_ui}/{path}") if self._web_ui else None


def not_found(name: str, collection: Collection) -> NonCriticalError:
    return NonCriticalError(f"{name} is not in the database {collection.database.name}")


def link_to(label: str, url: str) -> Link:
    """Percent-encodes whatever could end a link in any markup."""
    return Link(label, quote(url, safe=":/?#@!$&+,;=%"))


def dig(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def text_of(value: Any, *path: str) -> str | None:
    found = dig(value, *path)
    return None if found is None else str(found)


def name_of(document: Document) -> str:
    return str(document.get("name") or document.get("email") or document["_id"])


def describe(kind: str, document: Document) -> Document:
    """A user, project or workspace as a webhook gets it."""
    return {"id": str(document["_id"])} | {name: text_of(document, name) for name in _FIELDS[kind]}

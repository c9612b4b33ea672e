"""The MongoDB controller. No other module imports Motor."""

import asyncio
from collections.abc import Mapping
from typing import Any, Self, TypeAlias
from urllib.parse import parse_qs

from motor.motor_asyncio import (
    AsyncIOMotorClient,
    AsyncIOMotorCollection,
    AsyncIOMotorDatabase,
    AsyncIOMotorGridFSBucket,
)
from pymongo.errors import ConfigurationError

from warrener.env import Env, invalid_url

__all__ = ["Bucket", "Collection", "Database", "Document", "Mongo"]

Document: TypeAlias = dict[str, Any]
Database: TypeAlias = AsyncIOMotorDatabase[Document]
Collection: TypeAlias = AsyncIOMotorCollection[Document]
Bucket: TypeAlias = AsyncIOMotorGridFSBucket

DEFAULT_DATABASE = "hawk-dev"


class Mongo:
    """The databases that settings name. Nothing connects until the first operation.

    `db.invoices` and `db["events:123"]` are collections of MONGO_URL's database.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = Env(env)
        self._databases: dict[str, Database] = {}  # by URL, each with its own client

    def database(self, setting: str = "MONGO_URL") -> Database:
        """Return the database in the URL that `setting` holds, or MONGO_URL's if it is unset."""
        setting = self._in_effect(setting)
        url = self._env[setting]
        if url not in self._databases:
            self._databases[url] = self._open(setting)
        return self._databases[url]

    def bucket(self, name: str = "fs", setting: str = "MONGO_URL") -> Bucket:
        """Return a GridFS bucket."""
        return AsyncIOMotorGridFSBucket(self.database(setting), name)

    def describe(self, setting: str = "MONGO_URL") -> str:
        """Say which database `setting` leads to, without the credentials."""
        name = self.database(setting).name
        setting = self._in_effect(setting)
        authority = self._env[setting].partition("://")[2].partition("?")[0].partition("/")[0]
        return f"{name} on {authority.rpartition('@')[2]} ({setting})"

    async def close(self) -> None:
        databases, self._databases = self._databases, {}
        for database in databases.values():
            await asyncio.to_thread(database.client.close)  # it talks to the server

    def __getitem__(self, name: str) -> Collection:
        return self.database()[name]

    def __getattr__(self, name: str) -> Collection:
        if name.startswith("_"):
            raise AttributeError(f"{name}: for a collection of that name, use db[{name!r}]")
        return self[name]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    def _in_effect(self, setting: str) -> str:
        return setting if self._env.get(setting) else "MONGO_URL"

    def _open(self, setting: str) -> Database:
        url = self._env.url(setting, ("mongodb", "mongodb+srv"))
        preferences: dict[str, Any] = {
            "appname": self._env.get("MONGO_APP_NAME") or "warrener",
            "serverselectiontimeoutms": 5000,
        }
        for option in parse_qs(url.partition("?")[2].lower()):
            preferences.pop(option, None)  # An option in the URL overrides ours.
        try:
            # A task is acknowledged once its writes are, so they must outlive a killed server.
            client = AsyncIOMotorClient[Document](url, w="majority", journal=True, **preferences)
            return client.get_default_database(DEFAULT_DATABASE)
        except (ConfigurationError, ValueError, OSError):
            raise invalid_url(setting) from None

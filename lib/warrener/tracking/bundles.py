"""A bundle of source maps on its way from the collector to the `release` worker.

Sentry's tools send a zip file in chunks, and then ask for it to be assembled. A bundle can be far
larger than a message, so the chunks wait in MongoDB and the task only names them.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Annotated

import msgspec

from warrener.db import Document, Mongo
from warrener.tracking.events import HexId
from warrener.tracking.releases import Name
from warrener.tracking.storage import ASSEMBLIES, CHUNKS, UPLOAD_LIFETIME, primary_events_database

CHUNK_SIZE = 2**19  # a request then fits the 1 MB that nginx allows by default
MAX_BUNDLE_SIZE = 2**28
MAX_CHUNKS_PER_TOKEN = 2048

_LONGEST_ASSEMBLY = timedelta(minutes=5)

Checksum = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{40}$", max_length=40)]
Checksums = Annotated[list[Checksum], msgspec.Meta(max_length=MAX_BUNDLE_SIZE // CHUNK_SIZE)]


class Bundle(msgspec.Struct):
    owner: str
    """The digest of the token that sent the chunks."""
    checksum: Checksum
    chunks: Checksums
    release: Name | None = None
    dist: Name | None = None


class AddBundle(msgspec.Struct, rename="camel", tag="add-bundle"):
    project_id: HexId
    payload: Bundle

    @property
    def id(self) -> str:
        """The same each time that a tool asks about this upload."""
        bundle = self.payload
        parts = (self.project_id, bundle.owner, bundle.checksum, bundle.release, bundle.dist)
        return sha256(msgspec.json.encode(parts)).hexdigest()


class Chunks:
    """The chunks that one token has sent. Another token cannot use them, or learn of them."""

    def __init__(self, db: Mongo, owner: str) -> None:
        self._rows = primary_events_database(db)[CHUNKS]
        self._owner = owner

    async def make_room(self) -> bool:
        """Say whether another chunk may be stored. Those of finished bundles give way."""
        own = {"owner": self._owner}
        if await self._rows.count_documents(own) < MAX_CHUNKS_PER_TOKEN:
            return True
        await self._rows.delete_many(own | {"isSpent": True})
        return await self._rows.count_documents(own) < MAX_CHUNKS_PER_TOKEN

    async def put(self, checksum: str, content: bytes) -> None:
        row = {"owner": self._owner, "content": content, **_wanted()}
        await self._rows.replace_one({"_id": self._id(checksum)}, row, upsert=True)

    async def get(self, checksum: str) -> bytes | None:
        row = await self._rows.find_one({"_id": self._id(checksum)})
        return row["content"] if row else None

    async def keep(self, checksums: Sequence[str]) -> list[str]:
        """Renew those of the chunks that are stored, and return the others."""
        await self._rows.update_many(self._any_of(checksums), {"$set": _wanted()})
        stored = set(await self._rows.distinct("_id", self._any_of(checksums)))
        return [each for each in dict.fromkeys(checksums) if self._id(each) not in stored]

    async def spend(self, checksums: Sequence[str]) -> None:
        """They are not deleted yet, since the same bundle may be on its way to another project."""
        await self._rows.update_many(self._any_of(checksums), {"$set": {"isSpent": True}})

    def _id(self, checksum: str) -> str:
        return f"{self._owner}:{checksum}"

    def _any_of(self, checksums: Sequence[str]) -> Document:
        return {"_id": {"$in": [self._id(each) for each in checksums]}}


class Assembly:
    """How far the `release` worker is with one task."""

    def __init__(self, db: Mongo, task: AddBundle) -> None:
        self._rows = primary_events_database(db)[ASSEMBLIES]
        self._key: Document = {"_id": task.id}
        self._project_id = task.project_id

    async def read(self) -> Document | None:
        """`{isDone, error}`, or None if the task should be queued, perhaps again."""
        recent = {"touchedAt": {"$gt": datetime.now(UTC) - _LONGEST_ASSEMBLY}}
        return await self._rows.find_one(self._key | {"$or": [{"isDone": True}, recent]})

    async def mark_queued(self) -> None:
        # The worker may have finished already.
        row = self._row(is_done=False, error=None)
        update = {"$set": {"touchedAt": row.pop("touchedAt")}, "$setOnInsert": row}
        await self._rows.update_one(self._key, update, upsert=True)

    async def finish(self, error: str | None) -> None:
        await self._rows.replace_one(self._key, self._row(is_done=True, error=error), upsert=True)

    async def forget(self) -> None:
        await self._rows.delete_one(self._key)

    def _row(self, *, is_done: bool, error: str | None) -> Document:
        now = datetime.now(UTC)
        return {"projectId": self._project_id, "isDone": is_done, "error": error, "touchedAt": now}


async def delete_abandoned(db: Mongo) -> None:
    """Do what the TTL indexes do, for a server that has none."""
    old = {"touchedAt": {"$lt": datetime.now(UTC) - timedelta(seconds=UPLOAD_LIFETIME)}}
    for name in (CHUNKS, ASSEMBLIES):
        await primary_events_database(db)[name].delete_many(old)


def _wanted() -> Document:
    return {"isSpent": False, "touchedAt": datetime.now(UTC)}

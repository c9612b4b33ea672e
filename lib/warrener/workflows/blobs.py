"""Encoding a workflow's values. Small JSON is sent inline; the rest is stored as GridFS blobs."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec

from warrener.errors import InvalidTaskError, NonCriticalError
from warrener.protocol import binary, payloads

if TYPE_CHECKING:
    from warrener.db import Collection, Mongo

SETTING = "WORKFLOW_MONGO_URL"
"""The database of the journal and the blobs, if it is not MONGO_URL's."""
BUCKET = "workflowValues"
MAX_INLINE = 256 * 2**10
MAX_BINARY = 2**30
_NULL = msgspec.Raw(b"null")


class Packed(msgspec.Struct, frozen=True, omit_defaults=True):
    """An encoded value: either its JSON, or the key of the blob that holds it."""

    json: msgspec.Raw = _NULL
    blob: str | None = None


def pack(value: Any, contents: dict[str, bytes]) -> Packed:
    """Encode a value. If it needs a blob, the blob is added to `contents` under its key."""
    try:
        simple = binary.simplify(value)
        is_binary = binary.is_in(simple)
        content = binary.encode(simple) if is_binary else payloads.encode(simple)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise InvalidTaskError(f"the value cannot be sent: {error}") from None
    if not is_binary and len(content) <= MAX_INLINE:
        return Packed(msgspec.Raw(content))
    if len(content) > MAX_BINARY:
        raise InvalidTaskError(f"the value has {len(content):,} bytes; the limit is {MAX_BINARY:,}")
    key = f"{sha256(content).hexdigest()}.{'msgpack' if is_binary else 'json'}"
    contents[key] = content
    return Packed(blob=key)


def body_of(key: str, content: bytes) -> bytes:
    """Mark binary content as such, so that a `payloads.Decoder` does not read it as JSON."""
    return binary.Binary(content) if key.endswith(".msgpack") else content


decode_value: payloads.Decoder[Any] = payloads.Decoder()


def collection(db: Mongo, name: str) -> Collection:
    return db.database(SETTING)[name]


class Blobs:
    """The blobs in GridFS. Runs do not share blobs, so that each can be deleted with its run."""

    def __init__(self, db: Mongo) -> None:
        self._bucket = db.bucket(BUCKET, SETTING)
        self._files = collection(db, f"{BUCKET}.files")
        self._chunks = collection(db, f"{BUCKET}.chunks")

    async def put(self, run: str, key: str, content: bytes) -> None:
        # The key goes in the name, as two concurrent uploads with one id corrupt each other.
        name = _name(run, key)
        renewal = {"$set": {"uploadDate": datetime.now(UTC)}}  # `delete_unused` goes by this.
        if not (await self._files.update_many({"filename": name}, renewal)).matched_count:
            await self._bucket.upload_from_stream(name, content, metadata={"run": run})

    async def get(self, run: str, key: str) -> bytes:
        if not (file := await self._files.find_one({"filename": _name(run, key)})):
            raise NonCriticalError(
                f"a value of the run {run!r} is not in MongoDB. The run has expired, "
                f"or this process has another MONGO_URL than its workflow, and needs {SETTING}"
            )
        content: bytes = await (await self._bucket.open_download_stream(file["_id"])).read()
        return content

    async def size(self, run: str, key: str) -> int:
        file = await self._files.find_one({"filename": _name(run, key)})
        return int(file["length"]) if file else 0

    async def save(self, run: str, value: Any) -> Packed:
        packed = pack(value, contents := dict[str, bytes]())
        if packed.blob:
            await self.put(run, packed.blob, contents[packed.blob])
        return packed

    async def load(self, run: str, packed: Packed) -> Any:
        if packed.blob is None:
            return decode_value(bytes(packed.json))
        return decode_value(body_of(packed.blob, await self.get(run, packed.blob)))

    async def delete(self, runs: list[str]) -> None:
        from gridfs import NoFile

        async for file in self._files.find({"metadata.run": {"$in": runs}}):
            with suppress(NoFile):  # another process deleted it first
                await self._bucket.delete(file["_id"])

    async def keys_before(self, run: str, time: datetime) -> set[str]:
        """The keys of the run's blobs that were last put before this time."""
        files = self._files.find({"metadata.run": run, "uploadDate": {"$lt": time}}, ["filename"])
        return {file["filename"].rpartition("/")[2] async for file in files}

    async def delete_unused(self, run: str, key: str, since: datetime) -> None:
        """Delete a blob, unless it has been put since then. GridFS has no such condition."""
        unused = {"filename": _name(run, key), "uploadDate": {"$lt": since}}
        while file := await self._files.find_one_and_delete(unused):
            await self._chunks.delete_many({"files_id": file["_id"]})

    async def create_index(self) -> None:
        await self._files.create_index("metadata.run")


def _name(run: str, key: str) -> str:
    return f"{run}/{key}"

"""The tasks of an ordered worker, standing in line by key, in MongoDB."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any

import msgspec
from pymongo import IndexModel, ReturnDocument

from warrener._util.coalescing import Coalescer
from warrener.db import Mongo
from warrener.protocol.message import TURN, Message, new_id

LEASE = 10  # seconds; how long a dead process holds up the keys that it was running
OVERDUE = 30  # seconds after which a turn that is in no queue counts as lost
_NEVER = datetime.fromtimestamp(0, UTC)
_DONE_IS_KEPT = 3600  # seconds; so that a task which is delivered again does not queue again


class OrderStore:
    """A row is `{queue, key, place, id, digest, headers, body}`.

    Later it gets `called`, then `lease` and `claim`, and last `done`.
    """

    def __init__(self, db: Mongo, queue: str) -> None:
        self._rows = db["warrener.line"]
        self._counters = db["warrener.line.places"]
        self._queue = queue
        # Every task needs these three writes, so the tasks in hand share them.
        self._calls = Coalescer(self._mark_all_called)
        self._claims = Coalescer(self._claim_all)
        self._endings = Coalescer(self._mark_all_done)

    async def close(self) -> None:
        await asyncio.gather(self._calls.close(), self._claims.close(), self._endings.close())

    async def prepare(self) -> None:
        await self._rows.create_indexes(
            [
                IndexModel([("queue", 1), ("key", 1), ("place", 1)]),
                IndexModel([("queue", 1), ("digest", 1)]),
                IndexModel("called", sparse=True),
                IndexModel("done", expireAfterSeconds=_DONE_IS_KEPT),
            ]
        )

    def row_for(self, key: str, message: Message) -> dict[str, Any]:
        id = message.id or new_id()
        return {
            "_id": new_id(),
            "queue": self._queue,
            "key": key,
            "id": id,
            "digest": blake2b(id.encode() + b"\0" + message.body, digest_size=16).hexdigest(),
            "headers": msgspec.msgpack.encode(message.headers),
            "body": message.body,
        }

    async def join(self, rows: list[dict[str, Any]], perhaps_again: Collection[str]) -> None:
        """Put rows at the end of their lines, but for digests `perhaps_again` that are there."""
        if perhaps_again:
            among = {"queue": self._queue, "digest": {"$in": list(perhaps_again)}}
            standing = set(await self._rows.distinct("digest", among))
            rows = [row for row in rows if row["digest"] not in standing]
        if not rows:
            return
        counter = await self._counters.find_one_and_update(
            {"_id": self._queue},
            {"$inc": {"last": len(rows)}},
            upsert=True,
            return_document=ReturnDocument.AFTER,
        )
        first = counter["last"] - len(rows) + 1
        await self._rows.insert_many([row | {"place": n} for n, row in enumerate(rows, first)])

    async def first_uncalled(self, key: str) -> Message | None:
        """The task at the head of a line, unless it has been sent for its turn already."""
        row = await self._rows.find_one({"queue": self._queue, "key": key}, sort=[("place", 1)])
        if row is None or row.get("called", _NEVER).year > _NEVER.year:
            return None
        headers = msgspec.msgpack.decode(row["headers"]) | {TURN: f"{row['_id']}:{key}"}
        return Message(row["body"], row["id"], headers)

    async def mark_called(self, row: str) -> None:
        await self._calls.ask(row)

    async def overdue_keys(self) -> list[str]:
        """Keys whose turn should have come long ago. They are marked as not yet called."""
        overdue = {
            "queue": self._queue,
            "called": {"$lt": _now() - timedelta(seconds=OVERDUE)},
            "lease": {"$not": {"$gt": _now()}},
        }
        await self._rows.update_many(overdue, {"$set": {"called": _NEVER}})
        return await self._rows.distinct("key", {"queue": self._queue, "called": _NEVER})

    async def claim(self, row: str) -> bool:
        leased = await self._claims.ask(row)
        won = row in leased
        leased.discard(row)  # a turn that was sent twice may be in the same group twice
        return won

    async def renew(self, rows: list[str]) -> None:
        await self._rows.update_many({"_id": {"$in": rows}, "lease": {"$ne": None}}, _leased())

    async def let_go(self, row: str, back_in: float) -> None:
        back = _now() + timedelta(seconds=back_in)
        await self._rows.update_one(
            _standing(row), {"$unset": {"lease": ""}, "$max": {"called": back}}
        )

    async def is_standing(self, row: str) -> bool:
        return bool(await self._rows.find_one(_standing(row), {"_id": 1}))

    async def mark_done(self, row: str) -> None:
        await self._endings.ask(row)

    async def remove(self, row: str) -> None:
        await self._rows.delete_one({"_id": row})

    async def _mark_all_called(self, rows: list[str]) -> None:
        await self._rows.update_many(_standing(*rows), {"$max": {"called": _now()}})

    async def _claim_all(self, rows: list[str]) -> set[str]:
        """Return those that were free. `claim` tells them from rows that another has leased."""
        free, claim = _standing(*rows) | {"lease": {"$not": {"$gt": _now()}}}, new_id()
        if (await self._rows.update_many(free, _leased(claim=claim))).matched_count == len(rows):
            return set(rows)
        return set(await self._rows.distinct("_id", {"_id": {"$in": rows}, "claim": claim}))

    async def _mark_all_done(self, rows: list[str]) -> None:
        gone = dict.fromkeys(("key", "headers", "body", "called", "lease", "claim"), "")
        await self._rows.update_many(
            {"_id": {"$in": rows}}, {"$set": {"done": _now()}, "$unset": gone}
        )


def turn_of(message: Message) -> tuple[str, str] | None:
    """The row and the key, if the message was sent for its turn."""
    row, found, key = str(message.headers.get(TURN, "")).partition(":")
    return (row, key) if found else None


def _standing(*rows: str) -> dict[str, Any]:
    return {"_id": {"$in": rows}, "key": {"$exists": True}}


def _leased(**more: str) -> dict[str, Any]:
    return {"$set": {"lease": _now() + timedelta(seconds=LEASE), **more}}


def _now() -> datetime:
    return datetime.now(UTC)

"""The lines of one type that are kept in MongoDB."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import msgspec
from pymongo import IndexModel, ReturnDocument

from warrener._util.coalescing import Coalescer
from warrener.db import Document, Mongo
from warrener.protocol.message import CRASHES, TURN, Message, new_id

LARGEST_BODY = 15 * 2**20  # A row is one MongoDB document.
_KEEP_DONE = 3600  # seconds; so that a finished task which is delivered again is recognised
_IN_LINE = {"key": {"$exists": True}}


class TurnId(NamedTuple):
    """Identifies a turn: the message that lets a stored line's first task run."""

    row: str
    key: str
    number: int = 0
    """Each retry has the next number, which makes copies of the earlier turn void."""

    @classmethod
    def of(cls, message: Message) -> Self | None:
        if TURN not in message.headers:
            return None
        match str(message.headers[TURN]).split(":"):
            case [row, key]:
                return cls(row, key)
            case [row, key, number] if number.isdecimal() and len(number) < 18:
                return cls(row, key, int(number))
        return None

    def attach_to(self, message: Message) -> Message:
        return message.with_headers({TURN: ":".join(map(str, self))})


class OrderStore:
    """Each task is a row: `{queue, key, place, id, digest, headers, body}`.

    `called` is when its turn was sent, or is due again after a retry, and `number` is that turn's.
    `owner` is the replica that is running it. A finished row keeps only its digest and `done`.
    """

    def __init__(self, db: Mongo, queue: str) -> None:
        self._rows = db["warrener.line"]
        self._counters = db["warrener.line.places"]
        self._queue = queue
        # Every stored task needs these three writes, so tasks that run together share them.
        self._calls = Coalescer(self._mark_all_called)
        self._claims = Coalescer(self._claim_all)
        self._endings = Coalescer(self._mark_all_done)

    async def create_indexes(self) -> None:
        await self._rows.create_indexes(
            [
                IndexModel([("queue", 1), ("key", 1), ("place", 1)]),
                IndexModel([("queue", 1), ("digest", 1)]),
                IndexModel("called", sparse=True),
                IndexModel("done", expireAfterSeconds=_KEEP_DONE),
            ]
        )

    async def close(self) -> None:
        await asyncio.gather(self._calls.close(), self._claims.close(), self._endings.close())

    # For the leader

    def make_row(self, key: str, message: Message) -> Document:
        message = message.with_headers({TURN: None})  # This also gives it an id if it has none.
        return {
            "_id": new_id(),
            "queue": self._queue,
            "key": key,
            "id": message.id,
            "digest": digest(message),
            "headers": msgspec.msgpack.encode(message.headers),
            "body": message.body,
        }

    async def append(self, rows: list[Document]) -> None:
        """Put rows at the end of their lines. After a failure, call it again with the same rows."""
        if any("place" in row for row in rows):
            written = await self._rows.distinct("_id", {"_id": {"$in": [r["_id"] for r in rows]}})
            rows = [row for row in rows if row["_id"] not in written]
        if rows:
            last = (await self._increment("last", len(rows)))["last"]
            for place, row in enumerate(rows, last - len(rows) + 1):
                row["place"] = place
            await self._rows.insert_many(rows)

    async def keys(self, among: Collection[str] | None = None) -> set[str]:
        """Return the keys that have a stored line."""
        wanted = _IN_LINE if among is None else {"key": {"$in": list(among)}}
        groups = self._rows.aggregate(
            [{"$match": {"queue": self._queue} | wanted}, {"$group": {"_id": "$key"}}]
        )
        return {group["_id"] async for group in groups}

    async def find_digests(self, digests: list[str]) -> dict[str, str | None]:
        """Return those that were stored before, each with its key, or None if it is done."""
        among = {"queue": self._queue, "digest": {"$in": digests}}
        rows = self._rows.find(among, {"digest": 1, "key": 1})
        return {row["digest"]: row.get("key") async for row in rows}

    async def count_recovery(self) -> int:
        """Return how many leaders in a row have been given the last one's unfinished tasks."""
        return int((await self._increment("recoveries"))["recoveries"])

    async def count_reading(self, body: bytes) -> int:
        """Return how often a leader has begun to read this body's key without finishing."""
        name = blake2b(body, digest_size=16).hexdigest()
        return int((await self._increment(f"readings.{name}"))["readings"][name])

    async def reset(self, counter: str) -> None:
        await self._counters.update_one({"_id": self._queue}, {"$unset": {counter: ""}})

    # For every replica

    async def first_turn(self, key: str, again: bool) -> Message | None:
        """Return the first task's turn. Without `again`, return None if it was sent before."""
        row = await self._rows.find_one({"queue": self._queue, "key": key}, sort=[("place", 1)])
        if row is None or ("called" in row and not again):
            return None
        message = Message(row["body"], row["id"], msgspec.msgpack.decode(row["headers"]))
        return TurnId(row["_id"], key, row.get("number", 0)).attach_to(message)

    async def mark_called(self, turn: TurnId) -> None:
        await self._calls.ask(turn.row)

    async def overdue(self, seconds: float) -> list[Document]:
        """Return the key and the owner of each row whose turn was due that long ago."""
        late = {"queue": self._queue, "called": {"$lt": _now() - timedelta(seconds=seconds)}}
        return await self._rows.find(late, {"key": 1, "owner": 1}).to_list(None)

    async def claim(self, turn: TurnId, owner: str) -> bool:
        """Return False if the turn is void, or if another replica owns its row."""
        return turn.row in await self._claims.ask((turn, owner))

    async def find_current(self, turn: TurnId) -> Document | None:
        """Return the row's owner and headers, or None if the turn is void."""
        return await self._rows.find_one(_current(turn), {"owner": 1, "headers": 1})

    async def disown(self, turn: TurnId, owner: str) -> None:
        await self._rows.update_one({"_id": turn.row, "owner": owner}, {"$unset": {"owner": ""}})

    async def record_retry(self, turn: TurnId, owner: str, copy: Message, delay: float) -> None:
        retry = {
            "number": turn.number,
            "headers": msgspec.msgpack.encode(copy.headers),
            "called": _now() + timedelta(seconds=delay),
        }
        earlier = {"_id": turn.row, "number": {"$not": {"$gte": turn.number}}} | _IN_LINE
        unclaimed = earlier | {"owner": {"$in": [None, owner]}}
        await self._rows.update_one(unclaimed, {"$set": retry, "$unset": {"owner": ""}})

    async def mark_done(self, turn: TurnId) -> None:
        await self._endings.ask(turn.row)

    async def remove(self, turn: TurnId) -> None:
        await self._rows.delete_one({"_id": turn.row})

    async def _increment(self, counter: str, by: int = 1) -> Any:
        return await self._counters.find_one_and_update(
            {"_id": self._queue},
            {"$inc": {counter: by}},
            upsert=True,
            return_document=ReturnDocument.AFTER,
        )

    async def _mark_all_called(self, rows: list[str]) -> None:
        await self._rows.update_many(
            {"_id": {"$in": rows}} | _IN_LINE, {"$max": {"called": _now()}}
        )

    async def _claim_all(self, claims: list[tuple[TurnId, str]]) -> Collection[str]:
        owner = claims[0][1]  # It is always this replica.
        rows = [turn.row for turn, _ in claims]
        current = {"_id": {"$in": rows}, "$or": _by_number([turn for turn, _ in claims])} | _IN_LINE
        free = current | {"owner": {"$in": [None, owner]}}
        if (await self._rows.update_many(free, {"$set": {"owner": owner}})).matched_count == len(
            rows
        ):
            return set(rows)
        return set(await self._rows.distinct("_id", current | {"owner": owner}))

    async def _mark_all_done(self, rows: list[str]) -> None:
        gone = dict.fromkeys(("key", "headers", "body", "called", "number", "owner"), "")
        await self._rows.update_many(
            {"_id": {"$in": rows}}, {"$set": {"done": _now()}, "$unset": gone}
        )


def digest(message: Message) -> str:
    return blake2b(f"{message.id}\0".encode() + message.body, digest_size=16).hexdigest()


def crashes_of(row: Document) -> int:
    return Message(b"", None, msgspec.msgpack.decode(row["headers"])).number(CRASHES)


def _current(turn: TurnId) -> Document:
    return _by_number([turn])[0] | _IN_LINE


def _by_number(turns: list[TurnId]) -> list[Document]:
    """Conditions that match the rows which have had no later turn than these."""
    rows: dict[int, list[str]] = {}
    for turn in turns:
        rows.setdefault(turn.number, []).append(turn.row)
    return [{"_id": {"$in": ids}, "number": {"$not": {"$gt": n}}} for n, ids in rows.items()]


def _now() -> datetime:
    return datetime.now(UTC)

"""The queues, in SQLite. The `borrower` column names the reader that holds a message."""

import asyncio
import fcntl
import sqlite3
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from warrener.errors import BrokerError
from warrener.protocol.message import Message, new_id

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS messages (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    due REAL NOT NULL,
    borrower TEXT,
    times_lent INTEGER NOT NULL DEFAULT 0,
    id TEXT,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS next_in_queue ON messages (borrower, queue, due, number);
CREATE TABLE IF NOT EXISTS consumers (borrower TEXT PRIMARY KEY, queue TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS notices (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT NOT NULL,
    posted REAL NOT NULL,
    body BLOB NOT NULL
);
"""
_BROADCAST_TTL = 10  # seconds
_READY = "FROM messages WHERE borrower IS NULL AND queue = ? AND due <= ?"
_DELAYED = "FROM messages WHERE borrower IS NULL AND queue = ? AND due > ?"


class Claim(NamedTuple):
    due: float
    number: int
    redelivered: bool
    message: Message


class Watcher:
    """Wakes a task when the store changes, from any thread of this process."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.changed = asyncio.Event()
        self.loop = asyncio.get_running_loop()

    async def wait(self, timeout: float | None) -> bool:
        """Return whether a change came before the timeout."""
        try:
            async with asyncio.timeout(timeout):
                return await self.changed.wait()
        except TimeoutError:
            return False
        finally:
            self.changed.clear()


class Store:
    def __init__(self, path: Path | None) -> None:
        self.is_file = path is not None
        """If true, other processes can change the store, and only polling notices that."""
        self.watchers: set[Watcher] = set()
        # Each reader locks a file here. The lock is freed if its process dies.
        self._locks = path and path.with_name(f"{path.name}.borrowers")
        if self._locks:
            self._locks.mkdir(parents=True, exist_ok=True)
        self._db_lock = threading.Lock()
        self._db = sqlite3.connect(
            path or ":memory:", isolation_level=None, check_same_thread=False
        )
        self._db.executescript(_SCHEMA)

    def put(self, queue: str, message: Message, delay: float) -> None:
        self.run(
            "INSERT INTO messages (queue, due, id, headers, body) VALUES (?, ?, ?, ?, ?)",
            queue,
            time.time() + delay,
            message.id or new_id(),
            msgspec.msgpack.encode(message.headers),
            message.body,
        )
        self.notify(queue)

    def notify(self, name: str | None = None) -> None:
        """Wake the watchers of a queue or a topic, or all of them."""
        for watcher in tuple(self.watchers):
            if name in (None, watcher.name) and not watcher.loop.is_closed():
                watcher.loop.call_soon_threadsafe(watcher.changed.set)

    def next_due(self, queue: str, after: float) -> float | None:
        """Return the seconds until a delayed message is next due, or None if there is none."""
        [(due,)] = self.run(f"SELECT min(due) {_DELAYED}", queue, after)
        return None if due is None else due - time.time()

    def broadcast(self, topic: str, body: bytes) -> None:
        now = time.time()
        self.run("DELETE FROM notices WHERE posted < ?", now - _BROADCAST_TTL)
        self.run("INSERT INTO notices (topic, posted, body) VALUES (?, ?, ?)", topic, now, body)
        self.notify(topic)

    def count(self, queue: str) -> int:
        return int(self.run(f"SELECT count(*) {_READY}", queue, time.time())[0][0])

    def count_delayed(self, queue: str) -> int:
        return int(self.run(f"SELECT count(*) {_DELAYED}", queue, time.time())[0][0])

    def skip(self, seconds: float) -> None:
        """Make every message due `seconds` earlier."""
        self.run("UPDATE messages SET due = due - ?", seconds)
        self.notify()

    def unfinished(self) -> list[tuple[str, float]]:
        """List each queue with unacknowledged messages, and the seconds until its first is due."""
        return self.run("SELECT queue, min(due) - ? FROM messages GROUP BY queue", time.time())

    def add_reader(self, cleanup: ExitStack) -> str:
        """Return an id for a new reader. Its messages are requeued when `cleanup` closes."""
        reader = new_id()
        if self._locks:
            lock = self._locks / reader
            fcntl.flock(cleanup.enter_context(lock.open("w")), fcntl.LOCK_EX)
            cleanup.callback(lock.unlink, missing_ok=True)
        cleanup.callback(self._requeue, reader)
        return reader

    def add_consumer(self, reader: str, queue: str) -> None:
        self.run("INSERT INTO consumers VALUES (?, ?)", reader, queue)

    def remove_consumer(self, reader: str) -> None:
        self.run("DELETE FROM consumers WHERE borrower = ?", reader)

    def count_consumers(self, queue: str) -> int:
        listed = self.run("SELECT borrower FROM consumers WHERE queue = ?", queue)
        return sum(not self._remove_if_dead(reader) for (reader,) in listed)

    def claim(self, queue: str, reader: str, limit: int, room: int, exclusive: bool) -> list[Claim]:
        """Take up to `limit` messages, stopping after the one that uses up `room` bytes."""
        rows = self.run(
            "UPDATE messages SET borrower = ?, times_lent = times_lent + 1 "
            "WHERE number IN (SELECT number FROM ("
            "SELECT number, sum(size) OVER (ORDER BY due, number) - size AS earlier FROM ("
            f"SELECT number, due, length(body) AS size {_READY} ORDER BY due, number LIMIT ?"
            ")) WHERE earlier < ?) "
            "AND NOT (? AND EXISTS (SELECT 1 FROM messages "
            "WHERE borrower > '' AND borrower != ?1 AND queue = ?2)) "
            "RETURNING due, number, times_lent, id, headers, body",
            reader,
            queue,
            time.time(),
            limit,
            room,
            exclusive,
        )
        return sorted(
            Claim(due, number, deliveries > 1, Message(body, id, msgspec.msgpack.decode(headers)))
            for due, number, deliveries, id, headers, body in rows
        )

    def remove(self, number: int) -> None:
        self.run("DELETE FROM messages WHERE number = ?", number)

    def requeue_orphans(self) -> None:
        if not self._locks:
            return
        for (reader,) in self.run("SELECT DISTINCT borrower FROM messages WHERE borrower > ''"):
            self._remove_if_dead(reader)

    def _remove_if_dead(self, reader: str) -> bool:
        if not self._locks:
            return False
        with (self._locks / reader).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self._requeue(reader)
            self.remove_consumer(reader)
            (self._locks / reader).unlink(missing_ok=True)
        return True

    def _requeue(self, reader: str) -> None:
        self.run("UPDATE messages SET borrower = NULL WHERE borrower = ?", reader)

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._db_lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise BrokerError(f"the queue file failed: {error}") from error

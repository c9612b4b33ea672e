"""The queues, as one SQLite table."""

import fcntl
import sqlite3
import threading
import time
from collections.abc import Callable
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
_READY = "FROM messages WHERE borrower IS NULL AND queue = ? AND due <= ?"


class Loan(NamedTuple):
    due: float
    number: int
    redelivered: bool
    message: Message


class Store:
    def __init__(self, path: Path | None) -> None:
        self.on_put: set[Callable[[str], None]] = set()
        # Each borrower locks a file here. A lock dies with its process, and frees its loans.
        self._locks = path and path.with_name(f"{path.name}.borrowers")
        if self._locks:
            self._locks.mkdir(parents=True, exist_ok=True)
        self._turn = threading.Lock()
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
        for notify in tuple(self.on_put):
            notify(queue)

    def count(self, queue: str) -> int:
        return int(self.run(f"SELECT count(*) {_READY}", queue, time.time())[0][0])

    def count_delayed(self, queue: str) -> int:
        waiting = "SELECT count(*) FROM messages WHERE borrower IS NULL AND queue = ? AND due > ?"
        return int(self.run(waiting, queue, time.time())[0][0])

    def skip(self, seconds: float) -> None:
        """Let time pass for every message that is waiting."""
        self.run("UPDATE messages SET due = due - ?", seconds)

    def unfinished(self) -> list[tuple[str, float]]:
        """Each queue that has messages, lent or not, and the seconds until the first is due."""
        return self.run("SELECT queue, min(due) - ? FROM messages GROUP BY queue", time.time())

    def enrol(self, cleanup: ExitStack) -> str:
        """Name a new borrower. What it holds goes back when `cleanup` closes."""
        borrower = new_id()
        if self._locks:
            lock = self._locks / borrower
            fcntl.flock(cleanup.enter_context(lock.open("w")), fcntl.LOCK_EX)
            cleanup.callback(lock.unlink, missing_ok=True)
        cleanup.callback(self._take_back, borrower)
        return borrower

    def add_consumer(self, borrower: str, queue: str) -> None:
        self.run("INSERT INTO consumers VALUES (?, ?)", borrower, queue)

    def remove_consumer(self, borrower: str) -> None:
        self.run("DELETE FROM consumers WHERE borrower = ?", borrower)

    def count_consumers(self, queue: str) -> int:
        listed = self.run("SELECT borrower FROM consumers WHERE queue = ?", queue)
        return sum(not self._bury_if_dead(borrower) for (borrower,) in listed)

    def lend(self, queue: str, borrower: str, most: int, exclusive: bool) -> list[Loan]:
        rows = self.run(
            "UPDATE messages SET borrower = ?, times_lent = times_lent + 1 "
            f"WHERE number IN (SELECT number {_READY} ORDER BY due, number LIMIT ?) "
            "AND NOT (? AND EXISTS (SELECT 1 FROM messages "
            "WHERE borrower > '' AND borrower != ?1 AND queue = ?2)) "
            "RETURNING due, number, times_lent, id, headers, body",
            borrower,
            queue,
            time.time(),
            most,
            exclusive,
        )
        return sorted(
            Loan(due, number, times_lent > 1, Message(body, id, msgspec.msgpack.decode(headers)))
            for due, number, times_lent, id, headers, body in rows
        )

    def remove(self, number: int) -> None:
        self.run("DELETE FROM messages WHERE number = ?", number)

    def take_back_from_the_dead(self) -> None:
        if not self._locks:
            return
        for (borrower,) in self.run("SELECT DISTINCT borrower FROM messages WHERE borrower > ''"):
            self._bury_if_dead(borrower)

    def _bury_if_dead(self, borrower: str) -> bool:
        if not self._locks:
            return False
        with (self._locks / borrower).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self._take_back(borrower)
            self.remove_consumer(borrower)
            (self._locks / borrower).unlink(missing_ok=True)
        return True

    def _take_back(self, borrower: str) -> None:
        self.run("UPDATE messages SET borrower = NULL WHERE borrower = ?", borrower)

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._turn:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise BrokerError(f"the queue file failed: {error}") from error

"""Running migrations under the lock, and the log of those that were applied."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from pymongo.errors import ConnectionFailure, PyMongoError

from warrener.db import Database, Document, Mongo
from warrener.env import Env
from warrener.masking import mask_text
from warrener.migrate import files
from warrener.migrate.files import MigrationError
from warrener.migrate.lock import MigrationLock

SETTING = "MONGO_EVENTS_DATABASE_URI"
LOG = "warrener_migrations"  # of {_id: name, position, applied_at}


class MigrationStatus(msgspec.Struct):
    name: str
    state: Literal["applied", "pending", "missing"]  # missing: applied, but its file is gone
    applied_at: datetime | None = None


class Migrator:
    """The migrations of the fleet in `root`. `report` is told of each step as it happens."""

    def __init__(self, root: Path, env: Env, report: Callable[[str], None]) -> None:
        self._env = env
        self._report = report
        self._folder = root / files.FOLDER
        self._paths = files.find(root)
        self._mongo = Mongo(env)
        self._lock = MigrationLock(env, SETTING, report)

    async def up(self) -> None:
        """Apply what is pending, in order, stopping at the first failure."""
        async with self._connected() as db, self._lock.held(self._mongo):
            log = await _read_log(db)
            # Load all before running any, so that a typo does not leave a deploy half done.
            pending = {
                name: files.load(path, "up")
                for name, path in self._paths.items()
                if name not in log
            }
            last = max((record["position"] for record in log.values()), default=0)
            for position, (name, step) in enumerate(pending.items(), last + 1):
                await step(db)
                await self._lock.confirm(self._mongo)
                record = {"_id": name, "position": position, "applied_at": datetime.now(UTC)}
                await db[LOG].insert_one(record)
                self._report(f"Applied {name}")
        if not self._paths:
            self._report(f"There are no migrations in {self._folder}")
        elif not pending:
            self._report("Nothing to apply")

    async def down(self) -> None:
        """Revert the migration that was applied last."""
        async with self._connected() as db, self._lock.held(self._mongo):
            if not (log := await _read_log(db)):
                self._report("Nothing to revert")
                return
            name = next(reversed(log))
            if name not in self._paths:
                raise MigrationError(
                    f"{name} was applied last, but {self._folder / name}.py is gone. "
                    "Restore the file to revert it."
                )
            await files.load(self._paths[name], "down")(db)
            await self._lock.confirm(self._mongo)
            await db[LOG].delete_one({"_id": name})
            self._report(f"Reverted {name}")

    async def status(self) -> list[MigrationStatus]:
        """List the applied migrations in the order they were applied, then the pending ones."""
        async with self._connected() as db:
            log = await _read_log(db)
        applied = [
            MigrationStatus(
                name,
                "applied" if name in self._paths else "missing",
                record["applied_at"].replace(tzinfo=UTC),
            )
            for name, record in log.items()
        ]
        return applied + [
            MigrationStatus(name, "pending") for name in self._paths if name not in log
        ]

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Database]:
        async with self._mongo:
            database, where = self._mongo.database(SETTING), self._mongo.describe(SETTING)
            self._report(f"Database: {where}")
            try:
                await self._wait_for(database)
                yield database
            except ConnectionFailure as error:
                cause = mask_text(str(error).partition(" (configured timeouts")[0])
                raise MigrationError(
                    f"Cannot reach the database {where}: {cause}. Is MongoDB running?"
                ) from error
            except PyMongoError as error:
                raise MigrationError(f"Cannot use {where}: {mask_text(str(error))}") from error

    async def _wait_for(self, database: Database) -> None:
        tries = self._env.integer("MONGO_RECONNECT_TRIES", 1, minimum=0)
        interval = self._env.number("MONGO_RECONNECT_INTERVAL", 3000, minimum=0) / 1000
        for attempt in range(1, tries):  # the last try is the first real operation
            try:
                await database.command("ping")
                return
            except ConnectionFailure:
                self._report(f"MongoDB does not answer (try {attempt} of {tries})")
                await asyncio.sleep(interval)


async def _read_log(db: Database) -> dict[str, Document]:
    return {record["_id"]: record async for record in db[LOG].find().sort("position")}

"""The lock that lets one process migrate at a time.

The holder keeps incrementing a counter. A waiting process takes the lock once the counter has not
changed for a whole lease. No two machines' clocks are ever compared.
"""

import asyncio
import os
import socket
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from pymongo.errors import DuplicateKeyError, PyMongoError

from warrener.db import Collection, Mongo
from warrener.env import Env
from warrener.migrate.files import MigrationError

COLLECTION = "warrener_migration_lock"
_ID = {"_id": "lock"}


class MigrationLock:
    def __init__(self, env: Env, setting: str, report: Callable[[str], None]) -> None:
        self._env = env
        self._setting = setting
        self._report = report
        self._lease = env.number("MIGRATE_LOCK_SECONDS", 15, minimum=1)
        self._owned = {**_ID, "token": uuid.uuid4().hex}

    @asynccontextmanager
    async def held(self, mongo: Mongo) -> AsyncIterator[None]:
        """Wait for the lock. If it is lost, the block is cancelled with a MigrationError."""
        await self._acquire(self._collection(mongo))
        loop, released = asyncio.get_running_loop(), threading.Event()

        def interrupt() -> None:
            if not released.is_set():
                block.reschedule(0)

        def keep_renewing() -> None:
            if not asyncio.run(self._renew_until(released)) and not released.is_set():
                loop.call_soon_threadsafe(interrupt)

        try:
            async with asyncio.timeout(None) as block:
                # A thread renews the lock, since a migration may block the event loop.
                threading.Thread(target=keep_renewing, name="migration-lock", daemon=True).start()
                yield
        except TimeoutError:
            if block.expired():
                raise _lost() from None
            raise
        finally:
            released.set()
            with suppress(PyMongoError):  # If this fails, the lease expires.
                await self._collection(mongo).delete_one(self._owned)

    async def confirm(self, mongo: Mongo) -> None:
        """Raise unless the lock is still ours."""
        if not await self._renew(mongo):
            raise _lost()

    def _collection(self, mongo: Mongo) -> Collection:
        return mongo.database(self._setting)[COLLECTION]

    async def _acquire(self, locks: Collection) -> None:
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        document = {**self._owned, "holder": holder, "beat": 0}
        seen, unchanged_since = None, 0.0
        while True:
            current = await locks.find_one(_ID)
            if current is None:
                with suppress(DuplicateKeyError):
                    await locks.insert_one(document)
                    return
            elif current != seen:
                if seen is None:
                    self._report(
                        f"Waiting for the lock that {current.get('holder')} holds. "
                        f"If that process is dead, it frees in {self._lease:g} s."
                    )
                seen, unchanged_since = current, time.monotonic()
            elif time.monotonic() - unchanged_since > self._lease:
                await locks.delete_one(current)  # matches only if it has still not changed
            await asyncio.sleep(0.2)

    async def _renew(self, mongo: Mongo) -> bool:
        result = await self._collection(mongo).update_one(self._owned, {"$inc": {"beat": 1}})
        return result.matched_count == 1

    async def _renew_until(self, released: threading.Event) -> bool:
        """Return False as soon as the lock turns out to be lost."""
        async with Mongo(self._env) as mongo:  # a client belongs to one loop
            while not released.wait(self._lease / 5):
                with suppress(PyMongoError):  # The next renewal may succeed.
                    if not await self._renew(mongo):
                        return False
        return True


def _lost() -> MigrationError:
    return MigrationError(
        "Stopped: this process could not renew the migration lock in time, and another took it. "
        "See `migrate status` for what has been applied."
    )

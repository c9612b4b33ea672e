"""Recording deliveries, so that a redelivered task does not notify anyone twice."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from pymongo.errors import DuplicateKeyError, PyMongoError

from warrener.db import Database
from warrener.errors import Postponed
from warrener.protocol.message import new_id

COLLECTION = "senderReceipts"


class Receipts:
    """A receipt is `{_id, until, holder}` during a delivery, and `{_id, until}` after it."""

    def __init__(self, database: Database, lease: timedelta) -> None:
        """`lease` is how long others wait for a sender that died during a delivery."""
        self._receipts = database[COLLECTION]
        self._lease = lease
        self._indexed = False

    @asynccontextmanager
    async def once(self, key: str, retention: timedelta) -> AsyncIterator[bool]:
        """Yield True unless `key` was delivered. A success is recorded for `retention`."""
        holder, now = new_id(), datetime.now(UTC)
        if not await self._claim(key, holder, now):
            yield False
            return
        try:
            yield True
        except BaseException:
            with suppress(PyMongoError):  # the lease ends anyway
                await self._receipts.delete_one({"_id": key, "holder": holder})
            raise
        await self._receipts.replace_one({"_id": key}, {"until": now + retention}, upsert=True)

    async def _claim(self, key: str, holder: str, now: datetime) -> bool:
        if not self._indexed:
            await self._receipts.create_index("until", expireAfterSeconds=0)
            self._indexed = True
        try:
            await self._receipts.replace_one(
                {"_id": key, "until": {"$lte": now}},
                {"holder": holder, "until": datetime.now(UTC) + self._lease},
                upsert=True,
            )
        except DuplicateKeyError:
            found = await self._receipts.find_one({"_id": key})
            if found is None or "holder" in found:
                raise Postponed("another sender is delivering it", delay=1) from None
            return False
        return True


def digest(*parts: str) -> str:
    """Hash the parts of a key, so that the key does not reveal an endpoint."""
    return sha256("\0".join(parts).encode()).hexdigest()[:32]

"""Which steps are running right now, so that a run can wait for one that it has withdrawn.

Each worker lists its running steps in one document, at most once a second. A quick step is never
listed, and costs no write.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from warrener.workflows.blobs import collection

if TYPE_CHECKING:
    from warrener.db import Mongo

LEASE = 20
"""Seconds after which a worker that has not renewed its list is taken to be dead."""


class Leases:
    def __init__(self, db: Mongo) -> None:
        self._workers = collection(db, "workflowLeases")

    async def renew(self, worker: str, steps: list[str]) -> None:
        if not steps:
            await self._workers.delete_one({"_id": worker})
            return
        lease = {"steps": steps, "expires": datetime.now(UTC) + timedelta(seconds=LEASE)}
        await self._workers.replace_one({"_id": worker}, lease, upsert=True)

    async def running_steps(self) -> set[str]:
        leases = await self._workers.find({"expires": {"$gt": datetime.now(UTC)}}).to_list(None)
        return {id for lease in leases for id in lease["steps"]}

    async def delete_expired(self) -> None:
        await self._workers.delete_many({"expires": {"$lte": datetime.now(UTC)}})

"""Keeping groupers out of a project, for a writer that is not one of them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from warrener.db import Database
from warrener.log import get_logger
from warrener.tracking.storage import LEASES, ProjectCollections
from warrener.tracking.writing.lease import LeaseStore, ProjectLease
from warrener.tracking.writing.users import AffectedUsers
from warrener.tracking.writing.writer import PlanWriter


@asynccontextmanager
async def exclusive(database: Database, project_id: str) -> AsyncIterator[ProjectCollections]:
    """Hold a project's lease. What a crashed grouper had left to write is written first."""
    stored = ProjectCollections(database, project_id)
    leases, users = LeaseStore(database[LEASES]), AffectedUsers(stored.users)
    try:
        while True:
            async with ProjectLease(leases, project_id) as lease:
                if (plan := lease.unfinished_plan) and not plan.is_written:
                    written = await PlanWriter(stored, users, get_logger()).write(plan)
                    # The plan stays, so that the next grouper still tells the notifier of it.
                    if not await lease.commit(written.as_written()):
                        continue
                yield stored
                return
    finally:
        await leases.close()
        await users.close()

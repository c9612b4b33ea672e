"""What the pages read from and act on."""

import asyncio
from collections import defaultdict
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from aiohttp import web

from warrener._util.background import Background
from warrener.db import Mongo
from warrener.env import Env
from warrener.status import FleetStatus, StatusReader
from warrener.workflows import WorkflowClient


class Backend(AbstractAsyncContextManager["Backend"]):
    def __init__(self, root: Path, env: Env) -> None:
        self.db = Mongo(env)
        self.workflows = WorkflowClient(env=env)
        self._status_reader = StatusReader(root, env)
        self.transport = self._status_reader.transport
        self.jobs = Background()
        """Actions that may outlast their request."""
        self.stash_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Reading a stash hides its tasks from other readers, so only one may read at a time."""
        self._reading: asyncio.Task[FleetStatus] | None = None

    async def status(self) -> FleetStatus:
        """Requests that arrive during a read share its result."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._status_reader.read())
        return await asyncio.shield(self._reading)

    def invalidate_status(self) -> None:
        """Make the next request read afresh, since a read in progress may predate an action."""
        self._reading = None

    async def __aexit__(self, *_error: object) -> None:
        if self._reading is not None:
            self._reading.cancel()
        await self.jobs.finish()
        await asyncio.gather(self._status_reader.close(), self.workflows.close(), self.db.close())


BACKEND = web.AppKey("backend", Backend)

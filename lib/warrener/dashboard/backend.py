"""What the pages read from and act on."""

import asyncio
from collections import defaultdict
from pathlib import Path
from typing import Self

from aiohttp import web

from warrener._util.background import Background
from warrener.db import Mongo
from warrener.env import Env
from warrener.status import FleetStatus, Survey
from warrener.workflows import WorkflowClient


class Backend:
    def __init__(self, root: Path, env: Env) -> None:
        self.db = Mongo(env)
        self.workflows = WorkflowClient(env=env)
        self._survey = Survey(root, env)
        self.transport = self._survey.transport
        self.jobs = Background()
        """Actions that may outlast their request."""
        self.stash_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Whoever reads a stash hides its tasks from others meanwhile."""
        self._surveying: asyncio.Task[FleetStatus] | None = None

    async def status(self) -> FleetStatus:
        """All who ask while a survey is under way share it."""
        if self._surveying is None or self._surveying.done():
            self._surveying = asyncio.create_task(self._survey.take())
        return await asyncio.shield(self._surveying)

    def changed(self) -> None:
        """A survey that is under way may be out of date."""
        self._surveying = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        if self._surveying is not None:
            self._surveying.cancel()
        await self.jobs.finish()
        await asyncio.gather(self._survey.close(), self.workflows.close(), self.db.close())


BACKEND = web.AppKey("backend", Backend)

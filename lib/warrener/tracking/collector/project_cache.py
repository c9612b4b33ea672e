"""Every project's key and rate, held in memory so that no event waits for MongoDB."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from bson.errors import BSONError
from cachetools import LRUCache
from pymongo.errors import PyMongoError

from warrener.db import Database, Document
from warrener.tracking.collector.health import ServerHealth
from warrener.tracking.collector.refusals import Unavailable, UnknownToken
from warrener.tracking.rates import RATE_FIELD, Rate
from warrener.tracking.tokens import NEEDS_UPLOADER, key_of

_RELOAD_EVERY = 5  # seconds
_MIN_PAUSE = 0.1
_PAUSE_PER_RELOAD_SECOND = 5
_WAIT_TIMEOUT = 3
_RELOAD_TIMEOUT = 30
_LONGEST_KEY = 256


class CachedProject(NamedTuple):
    project_id: str
    rate: Rate | None
    needs_uploader: bool = False


class ProjectCache:
    """Reloads every few seconds, and early for an unknown key, so a new project works at once.

    Waiting requests share one reload, and there is a pause between reloads. A flood of invalid keys
    therefore costs MongoDB no more than one does.
    """

    def __init__(self, accounts: Database) -> None:
        self.health = ServerHealth("MongoDB", "only projects that are known already are accepted")
        self.loaded = False
        self._database = accounts
        self._by_key: dict[str, CachedProject] = {}
        self._unknown_keys: LRUCache[str, bool] = LRUCache(10_000)
        self._reload_requested = asyncio.Event()
        self._next_reload = asyncio.Event()

    async def find(self, key: str | None) -> CachedProject:
        if key and len(key) <= _LONGEST_KEY:
            if key not in self._by_key and key not in self._unknown_keys:
                await self.wait_for_reload()
            if key in self._by_key:
                return self._by_key[key]
            if not self.health.up:
                raise Unavailable("The token cannot be checked now")
            self._unknown_keys[key] = True
        raise UnknownToken("Integration token invalid: no project has it")

    async def wait_for_reload(self) -> None:
        """Wait, briefly, for a reload that starts after this call."""
        self._reload_requested.set()
        try:
            async with asyncio.timeout(_WAIT_TIMEOUT):
                await self._next_reload.wait()
        except TimeoutError:
            raise Unavailable("The token cannot be checked now") from None

    async def keep_reloading(self) -> None:
        while True:
            self._reload_requested.clear()
            this_reload, self._next_reload = self._next_reload, asyncio.Event()
            started = time.monotonic()
            await self._reload()
            this_reload.set()
            work = time.monotonic() - started if self.health.up else 0
            await asyncio.sleep(max(_MIN_PAUSE, min(work * _PAUSE_PER_RELOAD_SECOND, 1)))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reload_requested.wait(), _RELOAD_EVERY)

    async def _reload(self) -> None:
        try:
            async with asyncio.timeout(_RELOAD_TIMEOUT):
                projects, workspaces, plans = await asyncio.gather(
                    self._read("projects", "token", "workspaceId", NEEDS_UPLOADER),
                    self._read("workspaces", "tariffPlanId"),
                    self._read("plans"),
                )
        except (PyMongoError, BSONError, TimeoutError) as error:
            return self.health.mark_down(error)
        self._by_key = {}
        for id, project in projects.items():
            if key := key_of(project.get("token")):
                workspace = workspaces.get(str(project.get("workspaceId")), {})
                plan = plans.get(str(workspace.get("tariffPlanId")), {})
                rate = Rate.of(project) or Rate.of(workspace) or Rate.of(plan)
                self._by_key[key] = CachedProject(id, rate, bool(project.get(NEEDS_UPLOADER)))
        self.loaded = True
        self.health.mark_up()

    async def _read(self, collection: str, *fields: str) -> dict[str, Document]:
        rows = await self._database[collection].find({}, [RATE_FIELD, *fields]).to_list(None)
        return {str(row["_id"]): row for row in rows}

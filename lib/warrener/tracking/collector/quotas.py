"""Blocked projects and rate limits.

Both are checked in memory. The blocked set and the other collectors' counts come from Redis in the
background, so a slow or absent Redis does not hold up events.
"""

import asyncio
import math
import time
from dataclasses import dataclass

from redis.asyncio import Redis
from redis.exceptions import RedisError

from warrener.tracking.collector.health import ServerHealth
from warrener.tracking.collector.project_cache import CachedProject
from warrener.tracking.collector.refusals import OverQuota
from warrener.tracking.rates import Rate

BLOCKED_SET = "DisabledProjectsSet"  # Hawk's limiter keeps it

_SYNC_INTERVAL = 0.5  # seconds
_BLOCKED_FOR = 60  # how long SDKs are told to hold off
_LONGEST_EXPIRY = 400 * 24 * 3600


@dataclass(slots=True)
class RateWindow:
    """One project's count in one period of its rate."""

    key: str
    ends: int
    synced: int = 0
    """The events of all collectors, at the last sync with Redis."""
    unsynced: int = 0
    """The events that this collector has accepted since then."""


class Quotas:
    def __init__(self, redis: Redis) -> None:
        self.health = ServerHealth("Redis", "blocks stay as they are, and rates are counted here")
        self._redis = redis
        self._blocked: set[str] = set()
        self._windows: dict[tuple[str, Rate], RateWindow] = {}

    def check_not_blocked(self, project_id: str) -> None:
        if project_id in self._blocked:
            raise OverQuota("Project has exceeded the events limit", _BLOCKED_FOR)

    def check(self, project: CachedProject) -> RateWindow | None:
        """Raise `OverQuota`, or return the window that counts events, if there is a rate."""
        self.check_not_blocked(project.project_id)
        if project.rate is None:
            return None
        now, (events, seconds) = time.time(), project.rate
        window = self._windows.get((project.project_id, project.rate))
        if window is None or window.ends <= now:
            ends = (int(now) // seconds + 1) * seconds
            key = f"warrener:rate:{project.project_id}:{ends}"
            window = self._windows[project.project_id, project.rate] = RateWindow(key, ends)
        if window.synced + window.unsynced >= events:
            raise OverQuota("Rate limit exceeded", math.ceil(window.ends - now))
        return window

    async def keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_INTERVAL)
            await self.sync()

    async def sync(self) -> None:
        now = time.time()
        self._windows = {key: w for key, w in self._windows.items() if w.ends > now}
        counts = [(window, window.unsynced) for window in self._windows.values()]
        pipeline = self._redis.pipeline(transaction=False)
        for window, count in counts:
            if count:
                pipeline.incrby(window.key, count)
                pipeline.expire(window.key, min(math.ceil(window.ends - now) + 60, _LONGEST_EXPIRY))
        pipeline.smembers(BLOCKED_SET)
        pipeline.mget([window.key for window, _ in counts])
        try:
            *_, blocked, totals = await pipeline.execute()
        except (RedisError, OSError) as error:
            return self.health.mark_down(error)
        self._blocked = {id.decode(errors="replace") for id in blocked}
        for (window, count), total in zip(counts, totals, strict=True):
            window.synced = max(int(total or 0), window.synced + count)  # Redis may have lost it
            window.unsynced -= count
        self.health.mark_up()

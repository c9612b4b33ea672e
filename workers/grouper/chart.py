"""The time series for a project's chart in Hawk's UI, which are written in the background."""

import asyncio
import contextlib
import time
from collections import Counter

from redis.asyncio import Redis
from redis.exceptions import RedisError, ResponseError
from structlog.typing import FilteringBoundLogger

from warrener._util.background import Background
from warrener.tracking.storage import DAY

# The name, the seconds in a bucket, and the seconds for which buckets are kept.
SERIES = (("minutely", 60, DAY), ("hourly", 3600, 7 * DAY), ("daily", DAY, 90 * DAY))
INTERVAL = 0.5  # seconds between writes
PAUSE_AFTER_REFUSAL: float = 60  # seconds


class Chart:
    def __init__(self, redis: Redis, logger: FilteringBoundLogger) -> None:
        self._redis = redis
        self._logger = logger
        self._unwritten = Counter[tuple[str, int]]()  # by project and minute
        self._last_logged: type[Exception] | None = None
        self._closing = asyncio.Event()
        self._background = Background()
        self._background.start(self._keep_writing())

    def add(self, project_id: str, count: int) -> None:
        if count:
            self._unwritten[project_id, int(time.time()) // 60 * 60] += count

    async def close(self) -> None:
        self._closing.set()  # the Redis client can swallow a cancellation
        await self._background.finish(timeout=1)

    async def _keep_writing(self) -> None:
        pause = INTERVAL
        while not self._closing.is_set() or self._unwritten:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._closing.wait()
            pause = INTERVAL
            try:
                await self._write()
            except RedisError as error:
                self._log_once(error)
                if isinstance(error, ResponseError):
                    pause = PAUSE_AFTER_REFUSAL

    async def _write(self) -> None:
        """Counts are not retried, because Redis may have added them before the failure."""
        counts, self._unwritten = self._unwritten, Counter()
        if not counts:
            return
        pipeline = self._redis.pipeline(transaction=False)
        send = pipeline.execute_command
        for (project_id, minute), count in counts.items():
            for name, step, retention in SERIES:
                key = f"ts:project-events-accepted:{project_id}:{name}"
                labels = ("type", "error", "status", "events-accepted", "project", project_id)
                bucket = minute // step * step * 1000
                send("TS.CREATE", key, "RETENTION", retention * 1000, "LABELS", *labels)
                send("TS.ADD", key, bucket, count, "ON_DUPLICATE", "SUM")
        replies = await pipeline.execute(raise_on_error=False)
        for reply in replies[1::2]:  # creating a series that exists fails, and does no harm
            if isinstance(reply, RedisError):
                raise reply
        self._last_logged = None

    def _log_once(self, error: RedisError) -> None:
        if type(error) is self._last_logged:
            return
        self._last_logged = type(error)
        if "unknown command" in str(error).lower():
            self._logger.info("Redis has no time series, so the chart's counts are not kept")
        else:
            self._logger.warning("the chart in Redis is missing some events", reason=str(error))

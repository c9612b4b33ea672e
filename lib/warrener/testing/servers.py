"""The embedded MongoDB and Redis, for tests."""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from warrener.embedded import embedded_servers
from warrener.protocol.message import new_id


class EmbeddedServers:
    """They take seconds to start, so enter this once, outside any event loop, for all tests."""

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            directory = Path(undo.enter_context(TemporaryDirectory(prefix="warrener-")))
            runner = undo.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))
            running = AsyncExitStack()
            servers = runner.run(running.enter_async_context(embedded_servers(directory)))
            undo.callback(lambda: runner.run(running.aclose()))
            self._settings, self._undo = servers.settings, undo.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._undo.close()

    def fresh(self) -> dict[str, str]:
        """Settings for one test: a new database, and Redis emptied."""
        from redis import Redis

        redis_url = self._settings["REDIS_URL"]
        with Redis.from_url(redis_url) as redis:
            redis.flushall()
        mongo = self._settings["MONGO_URL"].rpartition("/")[0]
        return {"MONGO_URL": f"{mongo}/test-{new_id()}", "REDIS_URL": redis_url}

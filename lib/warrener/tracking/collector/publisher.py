"""Publishing what the endpoints accept, and watching whether the broker is up."""

import asyncio
from typing import Any

from warrener import BrokerError, Client, InvalidTaskError, WarrenerError
from warrener.env import Env
from warrener.errors import TooLargeError
from warrener.tracking.collector.health import ServerHealth
from warrener.tracking.collector.memory import MemoryBudget
from warrener.tracking.collector.project_cache import CachedProject, ProjectCache
from warrener.tracking.collector.quotas import Quotas
from warrener.tracking.collector.refusals import Malformed, TooLarge, Unavailable
from warrener.tracking.collector.settings import CollectorSettings
from warrener.transports import open_transport

DEFAULT_QUEUE = "errors/default"
RELEASE_QUEUE = "release"

_PROBE_EVERY = 2  # seconds


class Publisher:
    def __init__(self, env: Env, projects: ProjectCache, quotas: Quotas) -> None:
        self.settings = CollectorSettings.read(env)
        self.projects = projects
        self.quotas = quotas
        self.memory = MemoryBudget()
        self.health = ServerHealth("The broker", "events are refused with 503")
        self._client = Client(env=env, timeout=self.settings.confirm_timeout)
        self._probe_transport = open_transport(env)
        self._unconfirmed = 0

    async def accept_event(self, project: CachedProject, queue: str, task: Any) -> None:
        """Publish an event if the project's quota allows. A failed publish does not use quota."""
        if (window := self.quotas.check(project)) is None:
            return await self.publish(queue, task)
        window.unsynced += 1
        try:
            await self.publish(queue, task)
        except BaseException:
            window.unsynced -= 1
            raise

    async def publish(self, queue: str, task: Any) -> None:
        """Return once the broker has confirmed the task."""
        self._unconfirmed += 1
        try:
            await self._client.submit(queue, task)
        except InvalidTaskError as error:
            raise Malformed(f"The request cannot be queued: {error}") from None
        except TooLargeError:
            raise TooLarge("Request is too large for the broker's max_message_size") from None
        except WarrenerError as error:
            self.health.mark_down(error)
            raise Unavailable("The broker did not confirm the event") from None
        finally:
            self._unconfirmed -= 1
        self.health.mark_up()

    async def probe(self) -> None:
        """Check that the broker answers. An invalid setting raises instead."""
        try:
            async with asyncio.timeout(self.settings.confirm_timeout):
                await self._probe_transport.count(DEFAULT_QUEUE)
        except (BrokerError, TimeoutError) as error:
            return self.health.mark_down(error)
        if not self._unconfirmed:  # a broker with a full disk answers probes, but confirms nothing
            self.health.mark_up()

    async def keep_probing(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_EVERY)
            try:
                await self.probe()
            except WarrenerError as error:
                self.health.mark_down(error)

    async def close(self) -> None:
        await asyncio.gather(self._client.close(), self._probe_transport.close())

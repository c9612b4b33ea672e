"""Fetches external tasks from an engine. The worker's type is the topic."""

import asyncio
import os
import socket
from functools import partial
from time import monotonic
from typing import Any

from warrener.env import Env
from warrener.errors import RefusedError, SettingError
from warrener.protocol.message import new_id
from warrener.retry import retry_forever
from warrener.transports.base import Consumer, Deliver
from warrener.transports.camunda.rest import Rest, names_in
from warrener.transports.camunda.task import ExternalTask, milliseconds
from warrener.transports.locks import LockingConsumer, LockingSource
from warrener.transports.manager import NotFoundError

_MAX_POLL_TIME = 1800  # seconds; the engine's limit


class Camunda(LockingSource):
    system = "camunda"

    def __init__(self, url: str, env: Env) -> None:
        self._rest = Rest(url, env)
        self._topic = env.get("CAMUNDA_TOPIC")
        self._lock_time = env.number("CAMUNDA_LOCK_TIME", 50, minimum=1)
        self._poll_time = env.number("CAMUNDA_POLL_TIME", 20, minimum=0)
        if self._poll_time > _MAX_POLL_TIME:
            raise SettingError(f"CAMUNDA_POLL_TIME must be at most {_MAX_POLL_TIME} seconds.")
        self._poll_interval = env.number("CAMUNDA_POLL_INTERVAL", 0.5, minimum=0.01)
        self._batch = env.integer("CAMUNDA_MAX_TASKS", 100, minimum=1)
        filters = {
            "processDefinitionKeyIn": names_in(env, "CAMUNDA_PROCESSES"),
            "processDefinitionVersionTag": env.get("CAMUNDA_VERSION_TAG"),
            "tenantIdIn": names_in(env, "CAMUNDA_TENANTS"),
            "businessKey": env.get("CAMUNDA_BUSINESS_KEY"),
            "variables": names_in(env, "CAMUNDA_VARIABLES"),
        }
        self._filters = {name: value for name, value in filters.items() if value}
        # The engine identifies a lock's owner by this id, and containers may share host and pid.
        self._worker_id = f"{socket.gethostname()[:64]}-{os.getpid()}-{new_id()[:12]}"
        self._versions: dict[str, int] = {}

    async def start_polling(self, type: str, deliver: Deliver, prefetch: int) -> Consumer:
        topic = self._topic or type
        check = partial(self._rest.get, "external-task", "count", topicName=topic)
        try:
            await retry_forever("reach the engine", check)
        except (NotFoundError, RefusedError) as error:
            raise SettingError(f"check the path in SOURCE_URL: {error}") from None
        return LockingConsumer(partial(self._fetch, topic), deliver, prefetch)

    async def close(self) -> None:
        await self._rest.close()

    async def _fetch(self, topic: str, limit: int) -> list[ExternalTask]:
        started = monotonic()
        subscription = self._filters | {
            "topicName": topic,
            "lockDuration": milliseconds(self._lock_time),
            "includeExtensionProperties": True,
        }
        tasks = await self._rest.post(
            "external-task",
            "fetchAndLock",
            wait=self._poll_time,
            workerId=self._worker_id,
            maxTasks=min(limit, self._batch),
            usePriority=True,
            asyncResponseTimeout=milliseconds(self._poll_time) or None,
            topics=[subscription],
        )
        if not tasks:
            await asyncio.sleep(max(started + self._poll_interval - monotonic(), 0))
        return [
            ExternalTask(self._rest, task, await self._version(task), self._lock_time)
            for task in tasks
        ]

    async def _version(self, task: dict[str, Any]) -> int:
        """A definition's id is `key:version:uuid`, or the uuid alone where that is too long."""
        id: str = task["processDefinitionId"]
        match id.split(":"):
            case [_, version, _] if version.isdecimal():
                return int(version)
        if id not in self._versions:
            self._versions[id] = (await self._rest.get("process-definition", id))["version"]
        return self._versions[id]

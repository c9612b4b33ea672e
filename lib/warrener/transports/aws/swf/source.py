"""Makes any worker an activity worker, and brings a decider its tasks. A type is a task list."""

import os
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from warrener.env import Env
from warrener.retry import retry_forever
from warrener.transports.aws.swf.namespace import Kind, Namespace
from warrener.transports.aws.swf.tasks import Activity, Decision
from warrener.transports.base import Consumer, Delivery
from warrener.transports.locks import LockedTask, LockingSource, Poller


class Swf(LockingSource):
    system = "aws_swf"

    def __init__(self, url: str, env: Env) -> None:
        self.namespace = Namespace(url, env)
        self.kind: Kind = "activity"
        """Whose tasks it brings. A decider changes this before it consumes."""
        self._identity = f"{socket.gethostname()[:200]}-{os.getpid()}"

    async def consume(
        self,
        type: str,
        deliver: Callable[[Delivery], None],
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        await retry_forever("reach SWF", partial(self.namespace.register, self.kind, type))
        poll = {"taskList": self.namespace.task_list(type), "identity": self._identity}
        fetch = self._fetch_activity if self.kind == "activity" else self._fetch_decision
        return Poller(lambda _room: fetch(poll), deliver, prefetch)

    async def close(self) -> None:
        await self.namespace.aws.close()

    async def _fetch_activity(self, poll: dict[str, Any]) -> list[LockedTask]:
        task = await self.namespace.call("poll_for_activity_task", **poll)
        return [Activity(self.namespace, task)] if task.get("taskToken") else []

    async def _fetch_decision(self, poll: dict[str, Any]) -> list[LockedTask]:
        task = page = await self.namespace.call("poll_for_decision_task", **poll)
        while more := page.get("nextPageToken"):
            page = await self.namespace.call("poll_for_decision_task", **poll, nextPageToken=more)
            task["events"] += page["events"]
        return [Decision(self.namespace, task)] if task.get("taskToken") else []

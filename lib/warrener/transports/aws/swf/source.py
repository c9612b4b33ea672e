"""Polls SWF for activity or decision tasks. The worker's type names the task list."""

import os
import socket
from functools import partial
from typing import Any

from warrener.env import Env
from warrener.retry import retry_forever
from warrener.transports.aws.swf.namespace import Kind, Namespace
from warrener.transports.aws.swf.tasks import ActivityTask, DecisionTask
from warrener.transports.base import Consumer, Deliver
from warrener.transports.locks import LockedTask, LockingConsumer, LockingSource


class Swf(LockingSource):
    system = "aws_swf"

    def __init__(self, url: str, env: Env) -> None:
        self.namespace = Namespace(url, env)
        self.kind: Kind = "activity"
        """Which kind of task to poll for. A decider sets this before it consumes."""
        self._identity = f"{socket.gethostname()[:200]}-{os.getpid()}"

    async def start_polling(self, type: str, deliver: Deliver, prefetch: int) -> Consumer:
        await retry_forever("reach SWF", partial(self.namespace.register, self.kind, type))
        poll = {"taskList": self.namespace.task_list(type), "identity": self._identity}
        fetch = self._fetch_activity if self.kind == "activity" else self._fetch_decision
        return LockingConsumer(lambda _limit: fetch(poll), deliver, prefetch)

    async def close(self) -> None:
        await self.namespace.aws.close()

    async def _fetch_activity(self, poll: dict[str, Any]) -> list[LockedTask]:
        task = await self.namespace.call("poll_for_activity_task", **poll)
        return [ActivityTask(self.namespace, task)] if task.get("taskToken") else []

    async def _fetch_decision(self, poll: dict[str, Any]) -> list[LockedTask]:
        task = page = await self.namespace.call("poll_for_decision_task", **poll)
        while more := page.get("nextPageToken"):
            page = await self.namespace.call("poll_for_decision_task", **poll, nextPageToken=more)
            task["events"] += page["events"]
        return [DecisionTask(self.namespace, task)] if task.get("taskToken") else []

"""The one path that runs a task: decode it, call the handler, wait for what it sent."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Release
from warrener.runtime.failures import is_critical, outcome_for
from warrener.runtime.handler import Handler
from warrener.task import PublishScope, Task, current
from warrener.transports import Delivery
from warrener.worker import BatchWorker, Worker

_DONE = Done()


class Call:
    """One call of a worker's handler, on a task or on a batch."""

    __slots__ = ("cut_short", "deadline", "deliveries", "end_with", "handler", "running", "worker")

    deadline: float | None
    """None once it has its outcomes."""
    running: asyncio.Task[None]
    end_with: Callable[["Call", Sequence[Outcome]], None]

    def __init__(self, worker: Worker[Any], handler: Handler, deliveries: list[Delivery]) -> None:
        self.worker = worker
        self.handler = handler
        self.deliveries = deliveries
        self.cut_short = False

    async def run(self, messages: list[Message] | None = None) -> list[Outcome]:
        messages = messages or [each.message for each in self.deliveries]
        if isinstance(self.worker, BatchWorker):
            return await self._run_batch(messages)
        return await self._run_task(*messages)

    async def _run_task(self, message: Message) -> list[Outcome]:
        try:
            task = Task(self.worker.decode(message.body), message)
            current.set(task)
            value = await self.handler(task)
            if task.unconfirmed:
                await task.confirmed()
        except BaseException as error:  # SystemExit too: it is the task that failed
            return [outcome_for(self.worker, message, error)]
        if task.error is not None:
            return [outcome_for(self.worker, message, task.error)]
        return [_DONE if value is None else Done(value)]

    async def _run_batch(self, messages: list[Message]) -> list[Outcome]:
        if self.cut_short:
            return [Release()] * len(messages)
        tasks = [self._decoded(message) for message in messages]
        sound = [task for task in tasks if task.error is None]
        error = await self._handle_batch(sound) if sound else None
        blamed = [task for task in sound if task.error is None] if error is not None else []
        rerun: dict[Task[Any], Outcome] = {}
        if error is not None and len(sound) > 1 and not is_critical(error):
            # One task's fault must not cost the others an attempt, so look for it.
            for half in (blamed[: len(blamed) // 2], blamed[len(blamed) // 2 :]):
                outcomes = await self._run_batch([task.message for task in half])
                rerun.update(zip(half, outcomes, strict=True))
        return [rerun.get(task) or self._outcome(task, error) for task in tasks]

    async def _handle_batch(self, tasks: list[Task[Any]]) -> BaseException | None:
        batch = PublishScope()
        current.set(batch)
        try:
            await self.handler(list(tasks))
            for sender in (batch, *tasks):
                if sender.unconfirmed:
                    await sender.confirmed()
        except BaseException as error:
            return error
        return batch.error

    def _decoded(self, message: Message) -> Task[Any]:
        task: Task[Any] = Task(None, message)
        try:
            task.payload = self.worker.decode(message.body)
        except BaseException as error:
            task.fail(error)
        return task

    def _outcome(self, task: Task[Any], error: BaseException | None) -> Outcome:
        error = error if task.error is None else task.error
        return Done(task.value) if error is None else outcome_for(self.worker, task.message, error)

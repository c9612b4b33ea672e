"""One call of a handler: decode the bodies, run it, and wait for what it sent to be confirmed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Release
from warrener.runtime.failures import is_critical, outcome_for
from warrener.runtime.middleware import Handler
from warrener.task import PublishScope, Task, current
from warrener.transports import Delivery
from warrener.worker import Worker

_DONE = Done()


class Call:
    __slots__ = ("_cancel", "_handler", "_worker", "cancelled", "deadline", "deliveries", "task")

    deadline: float | None
    """When the time limit passes, by `monotonic`. None once the call has its outcomes."""
    task: asyncio.Task[None]

    def __init__(
        self,
        worker: Worker[Any],
        handler: Handler,
        deliveries: list[Delivery],
        cancel: Callable[[Call, Sequence[Outcome]], None],
    ) -> None:
        self.deliveries = deliveries
        self.cancelled = False
        self._worker = worker
        self._handler = handler
        self._cancel = cancel

    def cancel(self, outcomes: Sequence[Outcome]) -> None:
        """End the handler early, and settle the deliveries with these outcomes."""
        self._cancel(self, outcomes)

    async def run(self, messages: list[Message] | None = None) -> list[Outcome]:
        """Return one outcome for each message. A plugin may give other messages than arrived."""
        message = messages[0] if messages else self.deliveries[0].message
        try:
            task = Task(self._worker.decode(message.body), message)
            current.set(task)
            value = await self._handler(task)
            if task.unconfirmed:
                await task.confirmed()
        except BaseException as error:  # Even SystemExit fails only the task.
            return [outcome_for(self._worker, message, error)]
        if task.error is not None:
            return [outcome_for(self._worker, message, task.error)]
        return [_DONE if value is None else Done(value)]


class BatchCall(Call):
    __slots__ = ()

    async def run(self, messages: list[Message] | None = None) -> list[Outcome]:
        return await self._run_batch(messages or [each.message for each in self.deliveries])

    async def _run_batch(self, messages: list[Message]) -> list[Outcome]:
        if self.cancelled:
            return [Release()] * len(messages)
        tasks = [self._decode(message) for message in messages]
        valid = [task for task in tasks if task.error is None]
        error = await self._call_handler(valid) if valid else None
        reruns: dict[Task[Any], Outcome] = {}
        if error is not None and len(valid) > 1 and not is_critical(error):
            # One task's fault must not cost the others an attempt, so bisect to find it.
            open = [task for task in valid if task.error is None]
            for half in (open[: len(open) // 2], open[len(open) // 2 :]):
                outcomes = await self._run_batch([task.message for task in half])
                reruns.update(zip(half, outcomes, strict=True))
        return [reruns.get(task) or self._outcome(task, error) for task in tasks]

    async def _call_handler(self, tasks: list[Task[Any]]) -> BaseException | None:
        batch = PublishScope()
        batch.tasks = tasks
        current.set(batch)
        try:
            await self._handler(list(tasks))
            for scope in (batch, *tasks):
                if scope.unconfirmed:
                    await scope.confirmed()
        except BaseException as error:
            return error
        return batch.error

    def _decode(self, message: Message) -> Task[Any]:
        task: Task[Any] = Task(None, message)
        try:
            task.payload = self._worker.decode(message.body)
        except BaseException as error:
            task.fail(error)
        return task

    def _outcome(self, task: Task[Any], error: BaseException | None) -> Outcome:
        error = error if task.error is None else task.error
        return Done(task.value) if error is None else outcome_for(self._worker, task.message, error)

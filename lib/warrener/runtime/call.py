"""One call of a handler: decode the bodies, run it, and wait for what it sent to be confirmed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry
from warrener.runtime.failures import describe, is_critical, outcome_for
from warrener.runtime.interruption.offloading import kill_subprocesses
from warrener.runtime.interruption.thread_job import wait_for_threads
from warrener.runtime.middleware import Handler
from warrener.task import PublishScope, Task, current
from warrener.transports import Delivery
from warrener.worker import Worker

_Part = dict[int, Message]
"""Some of a batch's messages, by their places in it."""

_DONE = Done()
_OUTAGE_SAMPLE = 8  # tasks of a batch that must fail alike, one by one, to show an outage


class Call:
    __slots__ = (
        "_cancel",
        "_handler",
        "_worker",
        "asyncio_task",
        "cancelled",
        "deadline",
        "deliveries",
        "scope",
    )

    deadline: float | None
    """When the time limit passes, by `monotonic`. None once the call has its outcomes."""
    asyncio_task: asyncio.Task[None]

    def __init__(
        self,
        worker: Worker[Any],
        handler: Handler,
        deliveries: list[Delivery],
        cancel: Callable[[Call, Sequence[Outcome]], None],
    ) -> None:
        self.deliveries = deliveries
        self.cancelled = False
        self.scope: PublishScope | None = None
        self._worker = worker
        self._handler = handler
        self._cancel = cancel

    def cancel(self, outcomes: Sequence[Outcome]) -> None:
        """End the handler early. Once it can no longer act, settle with these outcomes."""
        self._cancel(self, outcomes)

    async def run(self, messages: list[Message] | None = None) -> list[Outcome]:
        """Return one outcome for each message. A plugin may give other messages than arrived."""
        message = messages[0] if messages else self.deliveries[0].message
        try:
            task = self.scope = Task(self._worker.decode(message.body), message)
        except BaseException as error:
            return [outcome_for(self._worker, message, error)]
        current.set(task)
        try:
            value = await self._handler(task)
            if task.unconfirmed:
                await task.confirmed()
        except BaseException as error:  # Even SystemExit fails only the task.
            task.fail(error)
        if task.error is None:
            return [_DONE if value is None else Done(value)]
        await self._end_leftover_work(task)
        return [outcome_for(self._worker, message, task.error)]

    async def _end_leftover_work(self, scope: PublishScope) -> None:
        """A handler may fail while its threads run on, as after `wait_for(to_thread(...))`."""
        # After any other error, a subprocess may be one that later tasks are meant to share.
        if isinstance(scope.error, TimeoutError):
            kill_subprocesses(scope)
        if scope.threads and not self.cancelled:
            await wait_for_threads(scope)


class BatchCall(Call):
    """One task's fault must not cost the others an attempt, so a batch that raises is searched."""

    __slots__ = ()

    async def run(self, messages: list[Message] | None = None) -> list[Outcome]:
        messages = messages or [each.message for each in self.deliveries]
        outcomes: dict[int, Outcome] = {}
        if undecided := await self._try(dict(enumerate(messages)), outcomes):
            await self._bisect(undecided, outcomes)
        return [outcomes[index] for index in range(len(messages))]

    async def _bisect(self, part: _Part, outcomes: dict[int, Outcome]) -> None:
        items, middle = list(part.items()), len(part) // 2
        first = await self._try(dict(items[:middle]), outcomes)
        second = await self._try(dict(items[middle:]), outcomes)
        if first and second:
            await self._run_singly_until_one_succeeds(first | second, outcomes)
        for half in (first, second):
            if undecided := {index: half[index] for index in half if index not in outcomes}:
                await self._bisect(undecided, outcomes)

    async def _run_singly_until_one_succeeds(
        self, part: _Part, outcomes: dict[int, Outcome]
    ) -> None:
        """Both halves failed, so perhaps every task does. Bisecting would run each many times."""
        indexes, errors = list(part), list[BaseException]()
        # Tasks are taken from both ends, since bad ones often arrive together.
        while indexes:
            index = indexes.pop(-(len(errors) % 2))
            if len(errors) >= _OUTAGE_SAMPLE and _looks_like_an_outage(errors[:_OUTAGE_SAMPLE]):
                retry = outcome_for(self._worker, part[index], errors[0])
                if isinstance(retry, Retry):  # No task is stashed without having failed alone.
                    outcomes[index] = retry
                    continue
            await self._try({index: part[index]}, outcomes)
            if isinstance(outcome := outcomes[index], Done | Release):
                return
            errors.append(outcome.error)

    async def _try(self, part: _Part, outcomes: dict[int, Outcome]) -> _Part:
        """Call the handler once. Record the outcomes that this decides, and return the rest."""
        if self.cancelled:
            outcomes.update(dict.fromkeys(part, Release()))
            return {}
        tasks = [self._decode(message) for message in part.values()]
        valid = [task for task in tasks if task.error is None]
        error = await self._call_handler(valid) if valid else None
        is_unclear = error is not None and len(valid) > 1 and not is_critical(error)
        undecided = {}
        for index, task in zip(part, tasks, strict=True):
            if is_unclear and task.error is None:
                undecided[index] = task.message
            else:
                outcomes[index] = self._outcome(task, error)
        return undecided

    async def _call_handler(self, tasks: list[Task[Any]]) -> BaseException | None:
        batch = self.scope = PublishScope()
        batch.tasks = tasks
        current.set(batch)
        try:
            await self._handler(list(tasks))
            for scope in (batch, *tasks):
                if scope.unconfirmed:
                    await scope.confirmed()
        except BaseException as error:
            batch.fail(error)
        if batch.error is not None:
            await self._end_leftover_work(batch)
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


def _looks_like_an_outage(errors: list[BaseException]) -> bool:
    return isinstance(errors[0], OSError) and len(set(map(describe, errors))) == 1

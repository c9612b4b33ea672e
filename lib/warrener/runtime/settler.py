"""Reports a task's outcome: to the worker's hooks, its caller, the log and the transport."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from warrener.bpmn import BpmnError
from warrener.errors import InvalidTaskError, Postponed, WarrenerError
from warrener.hooks import overrides
from warrener.log import logs_each_message
from warrener.protocol.message import REPLY_TO, Message
from warrener.protocol.outcome import CANCELLED, Done, Outcome, Retry, Stash
from warrener.protocol.queues import REPLY_PREFIX, check_type
from warrener.protocol.replies import reply_to
from warrener.runtime.context import WorkerContext
from warrener.runtime.failures import describe, is_critical, outcome_for
from warrener.runtime.monitoring.stats import Stats
from warrener.runtime.plugins import Plugins
from warrener.task import Task, current
from warrener.transports import Delivery, Transport

Settle = Callable[[Delivery, Outcome], Awaitable[None]]


class Settler:
    def __init__(self, host: WorkerContext, stats: Stats, settle: Settle, is_quick: bool) -> None:
        self.stats = stats
        self.plugins = Plugins(host)
        self._runtime = host
        self._worker = worker = host.worker
        self._settle = settle
        self._logs_each = logs_each_message(worker.env)
        self._has_strategy = overrides(worker, "on_success", "on_failure")
        self._listens = overrides(worker, "on_handled")
        self.only_acks = is_quick and not (self._logs_each or self._has_strategy or self._listens)
        """For a task that is done and has no headers, `ack` does all that `settle` would."""

    def ack(self, delivery: Delivery, outcome: Done) -> Awaitable[None]:
        self.stats.outcomes[Done] += 1
        return self._settle(delivery, outcome)

    async def settle(self, delivery: Delivery, outcome: Outcome) -> None:
        message = delivery.message
        if self._has_strategy and outcome is not CANCELLED:
            outcome = await self._ask_strategy(message, outcome)
        if address := _reply_address(message):
            outcome = await self._reply(address, message, outcome)
        self.stats.outcomes[type(outcome)] += 1
        self._log(message, outcome)
        await self._settle(delivery, outcome)
        if self._listens:
            try:
                await self._run_hook(self._worker.on_handled, message, outcome)
            except (Exception, SystemExit):
                self._worker.logger.exception("on_handled failed", id=message.id)

    async def _ask_strategy(self, message: Message, outcome: Outcome) -> Outcome:
        try:
            match outcome:
                case Done(value):
                    verdict = await self._run_hook(self._worker.on_success, message, value)
                case Retry(error=error) | Stash(error=error) if not isinstance(error, Postponed):
                    verdict = await self._run_hook(self._worker.on_failure, message, error)
                case _:
                    return outcome
        except BaseException as error:
            if _is_being_cancelled():
                raise
            return outcome_for(self._worker, message, error)
        return verdict if isinstance(verdict, Done) else outcome

    async def _run_hook(self, hook: Callable[..., Any], message: Message, detail: Any) -> Any:
        """On a handler's terms: it may send tasks, and it has a time limit."""
        task = Task(None, message)
        current.set(task)
        async with asyncio.timeout(self._runtime.limits.time_limit):
            verdict = await self._runtime.call(hook, message, detail)
            await task.confirmed()
        if task.error is not None:
            raise task.error
        return verdict

    async def _reply(self, address: str, message: Message, outcome: Outcome) -> Outcome:
        if not isinstance(outcome, Done | Stash) or outcome is CANCELLED:
            return outcome
        try:
            if plugin := self.plugins.find(message):
                reply = await plugin.reply(message, outcome)
            else:
                reply = reply_to(message, outcome)
            await self._runtime.transport.publish(address, reply)
        except Exception as error:
            if is_critical(error):
                return outcome_for(self._worker, message, error)
            if isinstance(outcome, Done):  # its value cannot be sent, so say that instead
                return await self._reply(
                    address, message, outcome_for(self._worker, message, error)
                )
        return outcome

    def _log(self, message: Message, outcome: Outcome) -> None:
        log = self._worker.logger
        match outcome:
            case Retry(copy, delay, error) if not isinstance(error, Postponed):
                facts = _cause(error) | {"delay": delay}
                log.warning("task will be retried", id=copy.id, attempt=message.attempt, **facts)
            case Stash(_, BpmnError(code=code)) if not isinstance(self._runtime.source, Transport):
                log.info("task ended in a BPMN error", id=message.id, code=code)
            case Stash(copy, error):
                log.error("task stashed", id=copy.id, attempt=message.attempt, **_cause(error))
            case _ if self._logs_each:
                name = type(outcome).__name__.lower()
                log.debug("task settled", id=message.id, outcome=name, size=len(message.body))


def _reply_address(message: Message) -> str | None:
    address = message.headers.get(REPLY_TO)
    if isinstance(address, str):
        with suppress(InvalidTaskError):
            check_type(address.removeprefix(REPLY_PREFIX))
            return address
    return None


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _cause(error: BaseException) -> dict[str, Any]:
    expected = isinstance(error, WarrenerError) or is_critical(error)
    return {"reason": describe(error)} | ({} if expected else {"exc_info": error})

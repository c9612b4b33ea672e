"""Reports a task's outcome: to the worker's hooks, its sender, the log and the transport."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from warrener._util.background import Background
from warrener._util.condition import Condition
from warrener.errors import InvalidTaskError, Postponed, WarrenerError
from warrener.hooks import overrides
from warrener.log import logs_each_message
from warrener.protocol.message import CRASHES, REPLY_TO, TURN, Message
from warrener.protocol.outcome import CANCELLED, Done, Outcome, Release, Retry, Stash
from warrener.protocol.queues import REPLY_PREFIX, check_type
from warrener.protocol.replies import reply_to
from warrener.retry import with_jitter
from warrener.runtime.context import WorkerContext
from warrener.runtime.failures import describe, is_critical, outcome_for
from warrener.runtime.interruption.interrupter import CancelledWork, Interrupter
from warrener.runtime.plugins import Plugins
from warrener.runtime.stats import Stats
from warrener.task import Task, current
from warrener.transports import Delivery

Settle = Callable[[Delivery, Outcome], Awaitable[None]]

_TIME_TO_SETTLE = 2  # seconds, at shutdown


class Settler:
    settle_upstream: Settle
    """The last stage's `settle`, which leads back to the transport. The pipeline sets it."""
    settle_at_source: Settle
    """The source's own `settle`, for when `can_ack` allows it. The pipeline sets it."""

    def __init__(self, context: WorkerContext, acks_directly: bool) -> None:
        self.stats = Stats()
        self.plugins = Plugins(context)
        self.interrupter = Interrupter(context.worker.logger, context.on_stuck)
        self.pending: set[Delivery] = set()
        """The deliveries that are being settled in the background."""
        self.changed = Condition()
        self._context = context
        self._worker = worker = context.worker
        self._settling = Background()
        self._logs_each = logs_each_message(worker.env)
        self._has_outcome_hooks = overrides(worker, "on_success", "on_failure")
        self._has_on_handled = overrides(worker, "on_handled")
        self._acks_directly = acks_directly and not (
            self._logs_each or self._has_outcome_hooks or self._has_on_handled
        )

    def can_ack(self, delivery: Delivery, outcome: Outcome) -> bool:
        """Whether settling would do nothing but acknowledge, as is true of most tasks."""
        if not (self._acks_directly and type(outcome) is Done):
            return False
        headers = delivery.message.headers
        return not (headers and (REPLY_TO in headers or CRASHES in headers or TURN in headers))

    def settle_soon(self, delivery: Delivery, outcome: Outcome) -> None:
        """Settle in the background, so that a slow hook or broker takes no handler slot."""
        self.pending.add(delivery)
        self._settling.start(self._track(delivery, self.settle, outcome))

    def abandon(self, delivery: Delivery) -> None:
        """Tell the stages of a delivery that the broker took back before it could start."""
        self._settling.start(self._track(delivery, self.settle_upstream, Release()))

    async def settle(self, delivery: Delivery, outcome: Outcome) -> None:
        message = delivery.message
        if self._has_outcome_hooks and outcome is not CANCELLED:
            outcome = await self._apply_outcome_hooks(message, outcome)
        if address := _reply_address(message):
            outcome = await self._reply(address, message, outcome)
        self.stats.outcomes[type(outcome)] += 1
        self._log(message, outcome)
        await self.settle_upstream(delivery, self._jittered(outcome))
        if self._has_on_handled:
            try:
                await self._run_hook(self._worker.on_handled, message, outcome)
            except (Exception, SystemExit):
                self._worker.logger.exception("on_handled failed", id=message.id)

    async def close(self) -> None:
        await self._settling.finish(timeout=_TIME_TO_SETTLE)
        await self.plugins.close()

    async def _track(self, delivery: Delivery, settle: Settle, outcome: Outcome) -> None:
        try:
            await settle(delivery, outcome)
        finally:
            self.pending.discard(delivery)
            self.changed.notify()

    async def _apply_outcome_hooks(self, message: Message, outcome: Outcome) -> Outcome:
        try:
            match outcome:
                case Done(value):
                    changed = await self._run_hook(self._worker.on_success, message, value)
                case Retry(error=error) | Stash(error=error) if not isinstance(error, Postponed):
                    changed = await self._run_hook(self._worker.on_failure, message, error)
                case _:
                    return outcome
        except BaseException as error:
            if _is_being_cancelled():
                raise
            return outcome_for(self._worker, message, error)
        return changed if isinstance(changed, Done) else outcome

    async def _run_hook(self, hook: Callable[..., Any], message: Message, detail: Any) -> Any:
        """Like a handler, a hook may add tasks and has a time limit."""
        task = Task(None, message)
        current.set(task)
        try:
            async with asyncio.timeout(self._context.config.time_limit):
                value = await self._context.call(hook, message, detail)
                await task.confirmed()
        except BaseException as error:
            work = CancelledWork(message.id, task)
            if _is_being_cancelled():  # The worker is closing, and cannot wait.
                work.interrupt_all()
                raise
            await self.interrupter.end(work)
            task.fail(error)
        if task.error is not None:
            raise task.error
        return value

    async def _reply(self, address: str, message: Message, outcome: Outcome) -> Outcome:
        """Tell the sender of a final outcome. If that fails, the outcome changes."""
        if not isinstance(outcome, Done | Stash) or outcome is CANCELLED:
            return outcome
        try:
            plugin = self.plugins.find(message)
            reply = await plugin.reply(message, outcome) if plugin else reply_to(message, outcome)
            await self._context.transport.publish(address, reply)
        except Exception as error:
            failure = outcome_for(self._worker, message, error)
            if is_critical(error):
                return failure
            if isinstance(outcome, Done):  # The value cannot be sent, so send that error instead.
                return await self._reply(address, message, failure)
        return outcome

    def _jittered(self, outcome: Outcome) -> Outcome:
        if not isinstance(outcome, Retry) or isinstance(outcome.error, Postponed):
            return outcome
        if not self._context.jitters_retries:
            return outcome
        return msgspec.structs.replace(outcome, delay=with_jitter(outcome.delay))

    def _log(self, message: Message, outcome: Outcome) -> None:
        log = self._worker.logger
        if isinstance(outcome, Retry | Stash):
            current.set(Task(None, message))  # The log hides the current task's secrets.
        match outcome:
            case Retry(copy, delay, error) if not isinstance(error, Postponed):
                fields = _log_fields(error, message) | {"delay": delay}
                log.warning("task will be retried", id=copy.id, attempt=message.attempt, **fields)
            case Stash(_, error) if self._context.source.is_business_error(error):
                reason = describe(error, message)
                log.info("task ended in a business error", id=message.id, reason=reason)
            case Stash(copy, error):
                fields = _log_fields(error, message)
                log.error("task stashed", id=copy.id, attempt=message.attempt, **fields)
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


def _log_fields(error: BaseException, message: Message) -> dict[str, Any]:
    """Only an unexpected error is logged with its traceback."""
    expected = isinstance(error, WarrenerError) or is_critical(error)
    return {"reason": describe(error, message)} | ({} if expected else {"exc_info": error})

"""Checking a worker's class before it starts."""

import inspect
from typing import Any

from warrener.errors import DefinitionError, InvalidTaskError
from warrener.options import RateLimit
from warrener.protocol.queues import check_type
from warrener.retry import RetryPolicy
from warrener.runtime.spelling import find_mistakes
from warrener.worker import BaseWorker, BatchWorker, Worker


def check_definition(worker: type[Worker[Any]]) -> None:
    try:
        _check_options(worker)
    except DefinitionError as error:  # A misspelt `type` or `handle` may be the cause.
        hints = [each.message for each in find_mistakes(worker)]
        raise DefinitionError(". ".join([str(error), *hints])) from None
    if errors := [each.message for each in find_mistakes(worker) if each.certain]:
        raise DefinitionError("\n".join(errors))


def warn_of_unused_attributes(worker: BaseWorker[Any]) -> None:
    for mistake in find_mistakes(type(worker)):
        worker.logger.warning(mistake.message)


def _check_options(worker: type[Worker[Any]]) -> None:
    name = worker.__name__
    if not hasattr(worker, "type"):
        raise DefinitionError(f'{name} needs a type, such as: type = "billing/invoices"')
    try:
        check_type(worker.type)
    except (InvalidTaskError, TypeError) as error:
        raise DefinitionError(f"{name}.type is wrong: {error}") from None
    worker._check_definition()
    if issubclass(worker, BatchWorker):
        if worker.handle_batch is BatchWorker.handle_batch:
            raise DefinitionError(f"{name} needs a method handle_batch(self, tasks)")
    elif worker.handle is Worker.handle:
        raise DefinitionError(f"{name} needs a method handle(self, task)")
    for option, kind in (("simultaneous_tasks", int), ("batch_size", int), ("time_limit", float)):
        value = getattr(worker, option, 1)
        if not (isinstance(value, int | kind) and value > 0):
            raise DefinitionError(f"{name}.{option} must be a number above 0, not {value!r}")
    handler = getattr(worker, "handle_batch", worker.handle)
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise DefinitionError(f"{name}.{handler.__name__} has a `yield`, so it would never run")
    for method in ("identify", "decode", "order_by"):
        if inspect.iscoroutinefunction(getattr(worker, method)):
            raise DefinitionError(f"{name}.{method} must be a plain `def`, not `async def`")
    if not all(isinstance(k, type) and issubclass(k, BaseException) for k in worker.retry_on):
        raise DefinitionError(f"each key of {name}.retry_on must be one class of exception")
    if not getattr(worker, "operations", True):
        raise DefinitionError(f"{name} needs a method marked @operation()")
    if worker.cpu_bound and issubclass(worker, BatchWorker):
        raise DefinitionError(f"{name} cannot be both a BatchWorker and cpu_bound")
    if not (worker.schedule is None or hasattr(worker.schedule, "next_after")):
        raise DefinitionError(f"{name}.schedule must be Cron(...) or Every(...)")
    if not isinstance(worker.rate_limit, RateLimit | None):
        raise DefinitionError(f"{name}.rate_limit must be RateLimit(tasks, per=seconds)")
    if not all(isinstance(each, RetryPolicy) for each in (worker.retry, *worker.retry_on.values())):
        raise DefinitionError(f"{name}.retry and the values of retry_on must be RetryPolicy(...)")

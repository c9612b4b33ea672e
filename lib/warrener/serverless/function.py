"""The handler that Lambda calls."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec
import uvloop

from warrener.errors import DefinitionError, TimeLimitError
from warrener.log import configure_logging, hide_secrets
from warrener.protocol import payloads
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Retry, Stash
from warrener.runtime.discovery import Fleet
from warrener.runtime.runner import WorkerRunner
from warrener.serverless.source import DirectInvocation, LambdaDelivery, LambdaSource, SqsRecord
from warrener.transports.aws.sqs import SQS
from warrener.transports.aws.stepfunctions.task import describe_failure
from warrener.worker import Worker

_TIME_TO_ANSWER = 3  # seconds reserved for cancelling tasks and reporting which are done


class Context(Protocol):
    aws_request_id: str
    get_remaining_time_in_millis: Callable[[], int]


def check_fits_lambda(worker: Worker[Any]) -> None:
    for option, why in (
        ("schedule", "it runs only while invoked; invoke it from EventBridge instead"),
        ("order_by", "its invocations keep no order"),
        ("cpu_bound", "it has no process pools; give the function more memory instead"),
    ):
        if getattr(worker, option):
            raise DefinitionError(f"{type(worker).__name__}.{option} cannot work on Lambda: {why}")


class Function:
    """`handler = Function(MyWorker())`. The worker starts at the first event, and stays up."""

    def __init__(self, worker: Worker[Any]) -> None:
        check_fits_lambda(worker)
        self._worker = worker
        self._loop = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._runner: _LambdaRunner | None = None

    @classmethod
    def of(cls, fleet: Path, name: str) -> Self:
        """Load a fleet's worker and set up logging, for a process that runs nothing else."""
        worker = Fleet(fleet).load(name, export=True)
        configure_logging(worker.env)
        hide_secrets(worker.env)
        return cls(worker)

    def __call__(self, event: Any, context: Context) -> Any:
        return self._loop.run(self._invoke(event, context))

    def close(self) -> None:
        """Run the worker's teardown. Lambda never does: it just ends the process."""
        self._loop.run(self._stop())
        self._loop.close()

    async def _invoke(self, event: Any, context: Context) -> Any:
        if self._runner is None:
            runner = _LambdaRunner(self._worker)
            await runner.start()
            self._runner = runner
        if _is_from_sqs(event):
            records = [self._runner.record_for(each) for each in event["Records"]]
            if event["Records"][0].get("eventSourceARN", "").endswith(".fifo"):
                await self._run_in_order(records, context)
            else:
                await self._run(self._runner, records, context)
            failed = [{"itemIdentifier": each.identifier} for each in records if each.failed]
            return {"batchItemFailures": failed}
        message = Message(payloads.encode(event), context.aws_request_id)
        invocation = DirectInvocation(self._worker.type, message)
        await self._run(self._runner, [invocation], context)
        return _result_of(invocation)

    async def _run(
        self, runner: "_LambdaRunner", tasks: Sequence[LambdaDelivery], context: Context
    ) -> None:
        left = context.get_remaining_time_in_millis() / 1000
        if await runner.lambda_source.run(tasks, left - min(_TIME_TO_ANSWER, left / 3)):
            # Once we answer, the process is frozen with whatever hooks still run.
            left = context.get_remaining_time_in_millis() / 1000
            await runner.wait_until_idle(left - min(1, left / 2))
        else:
            self._worker.logger.warning("the function's time is up; giving its tasks back")
            await self._stop()

    async def _run_in_order(self, records: Sequence[SqsRecord], context: Context) -> None:
        """Stop at the first failure. The records after it are reported as failed too."""
        for record in records:
            if self._runner is not None:
                await self._run(self._runner, [record], context)
            if record.failed:
                return

    async def _stop(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            runner.force_stop.set()
            await runner.stop()


class _LambdaRunner(WorkerRunner):
    stall_after = math.inf  # between invocations the process is frozen, and not blocked

    def __init__(self, worker: Worker[Any]) -> None:
        super().__init__(worker)
        self.source = self.lambda_source = LambdaSource()

    def record_for(self, record: Mapping[str, Any]) -> SqsRecord:
        if isinstance(sqs := self.transport, SQS):
            name = record.get("eventSourceARN", "").rpartition(":")[2]
            for type in self.worker.queues():
                if sqs.queue(type).name == name:
                    return SqsRecord(type, record, sqs)
        return SqsRecord(self.worker.type, record, None)

    async def wait_until_idle(self, timeout: float) -> None:
        await asyncio.gather(*(each.dispatcher.wait_until_idle(timeout) for each in self.pipelines))


def _is_from_sqs(event: Any) -> bool:
    match event:
        case {"Records": [{"eventSource": "aws:sqs"}, *_]}:
            return True
    return False


def _result_of(invocation: DirectInvocation) -> Any:
    match invocation.outcome:
        case Done(value):
            return msgspec.json.decode(payloads.encode(value))
        case Retry(error=error) | Stash(error=error):
            failure = error
        case _:
            failure = TimeLimitError("the function's time was up")
    name, cause = describe_failure(failure, invocation.message)
    # Lambda reports the class's name, and logs the message with no masking.
    raise type(name, (Exception,), {})(cause)

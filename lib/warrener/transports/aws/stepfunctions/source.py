"""Where a worker meets a state machine. The state's `Retry` and `Catch` own the retries."""

import time
from collections.abc import Callable
from functools import partial

from warrener._util.background import Background
from warrener.env import Env
from warrener.errors import InvalidTaskError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import REASON, STASHED_AT
from warrener.retry import retry_forever
from warrener.transports import locks
from warrener.transports.aws.client import Aws
from warrener.transports.aws.sqs.inbox import Loan
from warrener.transports.aws.sqs.names import aws_name
from warrener.transports.aws.sqs.poller import Poller
from warrener.transports.aws.sqs.transport import SQS
from warrener.transports.aws.stepfunctions import activities
from warrener.transports.aws.stepfunctions.callbacks import Callback
from warrener.transports.base import Consumer, Delivery


class StepFunctions(locks.LockingSource):
    system = "aws_stepfunctions"

    def __init__(self, url: str, env: Env) -> None:
        self._sqs = SQS(url, env, more_options=("via", "heartbeat"))
        address = self._sqs.address
        self._via = address.options.choice("via", ("sqs", "activity"), "sqs")
        self._heartbeat = address.options.number("heartbeat", 20, minimum=0.1)
        self._prefix = address.path
        self.aws = Aws("stepfunctions", env, address.region)
        self._chores = Background()

    async def consume(
        self,
        type: str,
        deliver: Callable[[Delivery], None],
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        if self._via == "activity":
            return await self._poll_activity(type, deliver, prefetch)
        return await self._poll_queue(type, deliver, prefetch)

    async def close(self) -> None:
        await self._chores.finish()
        await self._sqs.close()
        await self.aws.close()

    async def _poll_activity(
        self, type: str, deliver: Callable[[Delivery], None], prefetch: int
    ) -> Consumer:
        find = partial(activities.find_or_make, self.aws, aws_name(type, self._prefix))
        arn = await retry_forever("reach Step Functions", find)
        fetch = partial(activities.fetch, self.aws, arn, self._heartbeat)
        return locks.Poller(lambda _room: fetch(), deliver, prefetch)

    async def _poll_queue(
        self, type: str, deliver: Callable[[Delivery], None], prefetch: int
    ) -> Consumer:
        def unwrap(loan: Loan) -> None:
            try:
                task = Callback(self.aws, loan, self._heartbeat)
            except InvalidTaskError as error:
                self._chores.start(self._stash(type, loan, error))
            else:
                self._chores.start(task.keep())
                deliver(task)

        sqs = self._sqs
        await retry_forever("reach SQS", partial(sqs.declare, type))
        # A task that was read ahead would wait without heartbeats.
        return Poller(
            sqs.queue(type), unwrap, prefetch, lease=sqs.lease, wait=sqs.wait, reads_ahead=False
        )

    async def _stash(self, type: str, loan: Loan, error: InvalidTaskError) -> None:
        """With no token, there is no state to report to."""
        copy = loan.message.with_headers({REASON: str(error), STASHED_AT: int(time.time() * 1000)})
        get_logger().error("task stashed", id=copy.id, reason=str(error))
        await self._sqs.move(loan, queues.stash(type), copy)

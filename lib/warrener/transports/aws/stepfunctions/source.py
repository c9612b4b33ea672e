"""Takes tasks from state machines. The state's `Retry` and `Catch` decide on retries."""

import time
from functools import partial

from warrener._util.background import Background
from warrener.env import Env
from warrener.errors import InvalidTaskError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import REASON, STASHED_AT
from warrener.retry import retry_forever
from warrener.transports.aws.client import Aws
from warrener.transports.aws.sqs.consumer import SqsConsumer
from warrener.transports.aws.sqs.leases import SqsDelivery
from warrener.transports.aws.sqs.names import aws_name
from warrener.transports.aws.sqs.transport import SQS
from warrener.transports.aws.stepfunctions.task import ActivityTask, CallbackTask, task_message
from warrener.transports.base import Consumer, Deliver
from warrener.transports.locks import LockingConsumer, LockingSource


class StepFunctions(LockingSource):
    system = "aws_stepfunctions"

    def __init__(self, url: str, env: Env) -> None:
        self._sqs = SQS(url, env, more_options=("via", "heartbeat"))
        address = self._sqs.address
        self._via = address.options.choice("via", ("sqs", "activity"), "sqs")
        self._heartbeat = address.options.number("heartbeat", 20, minimum=0.1)
        self._prefix = address.path
        self.aws = Aws("stepfunctions", env, address.region)
        self._background = Background()

    async def start_polling(self, type: str, deliver: Deliver, prefetch: int) -> Consumer:
        if self._via == "sqs":
            return await self._poll_queue(type, deliver, prefetch)
        find = partial(self._find_or_create_activity, aws_name(type, self._prefix))
        arn = await retry_forever("reach Step Functions", find)
        return LockingConsumer(lambda _limit: self._fetch_activity_task(arn), deliver, prefetch)

    async def close(self) -> None:
        await self._background.finish()
        await self._sqs.close()
        await self.aws.close()

    async def _find_or_create_activity(self, name: str) -> str:
        async for activity in self.aws.each("list_activities", "activities"):
            if activity["name"] == name:
                return str(activity["activityArn"])
        return str((await self.aws.call("create_activity", name=name))["activityArn"])

    async def _fetch_activity_task(self, arn: str) -> list[ActivityTask]:
        reply = await self.aws.call("get_activity_task", activityArn=arn)
        if not (token := reply.get("taskToken")):
            return []
        message = task_message(token, reply["input"].encode())
        return [ActivityTask(self.aws, token, message, self._heartbeat)]

    async def _poll_queue(self, type: str, deliver: Deliver, prefetch: int) -> Consumer:
        def unwrap(delivery: SqsDelivery) -> None:
            try:
                task = CallbackTask(self.aws, delivery, self._heartbeat)
            except InvalidTaskError as error:
                self._background.start(self._stash(type, delivery, error))
            else:
                self._background.start(task.keep_locked())
                deliver(task)

        sqs = self._sqs
        await retry_forever("reach SQS", partial(sqs.declare, type))
        # A task that was read ahead would wait without heartbeats.
        return SqsConsumer(
            sqs.queue(type), unwrap, prefetch, lease=sqs.lease, wait=sqs.wait, reads_ahead=False
        )

    async def _stash(self, type: str, delivery: SqsDelivery, error: InvalidTaskError) -> None:
        """Stash a message that has no task token, since there is no state to report it to."""
        headers = {REASON: str(error), STASHED_AT: int(time.time() * 1000)}
        copy = delivery.message.with_headers(headers)
        get_logger().error("task stashed", id=copy.id, reason=str(error))
        await self._sqs.move(delivery, queues.stash(type), copy)

"""One test's own prefix in an AWS account, and plain clients to inspect it."""

import contextlib
import uuid

from tests.support.waiting import eventually
from warrener.env import Env
from warrener.transports.aws.client import Aws
from warrener.transports.aws.sqs import SQS


class Account:
    def __init__(self, settings):
        self.prefix = f"t{uuid.uuid4().hex[:12]}"
        self.url = f"sqs:///{self.prefix}?wait=1"
        self.settings = {**settings, "REGISTRY_URL": self.url}
        self.env = Env(self.settings)
        self.transport = SQS(self.url, self.env)
        self.sqs, self.states, self.functions, self.s3 = (
            Aws(service, self.env) for service in ("sqs", "stepfunctions", "lambda", "s3")
        )

    async def send_as_another_producer(self, queue, body, **fields):
        await self.transport.queue(queue).call("send_message", True, MessageBody=body, **fields)

    async def all_in(self, queue):
        """How many messages it has, whether ready, in flight or delayed."""
        names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
        return sum(map(int, (await self.transport.queue(queue).attributes(*names)).values()))

    async def empties(self, queue):
        async def is_empty():
            return await self.all_in(queue) == 0

        await eventually(is_empty, 60, 0.1)

    async def stashed(self, type, count=1):
        async def arrived():
            return await self.transport.count(f"stash/{type}") == count

        await eventually(arrived, 60, 0.1)
        async with self.transport.read(f"stash/{type}") as reader:
            return [(await reader.take()).message for _ in range(count)]

    async def queue_urls(self):
        reply = await self.sqs.call("list_queues", QueueNamePrefix=self.prefix)
        return reply.get("QueueUrls", [])


@contextlib.asynccontextmanager
async def account_on(settings):
    account = Account(settings)
    try:
        yield account
    finally:
        await account.transport.close()
        for url in await account.queue_urls():
            await account.sqs.call("delete_queue", QueueUrl=url)
        for client in (account.sqs, account.states, account.functions, account.s3):
            await client.close()

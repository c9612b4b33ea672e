"""Creates or updates a worker's function, and has its queues invoke it."""

import asyncio
import json
import math
import re
from collections.abc import Mapping
from hashlib import sha256
from time import monotonic
from typing import Any

import msgspec

from warrener.errors import SettingError, WarrenerError
from warrener.protocol import queues
from warrener.serverless.package import HANDLER, RUNTIME
from warrener.transports.aws.client import Aws, AwsError, unless
from warrener.transports.aws.sqs import SQS
from warrener.worker import BatchWorker, Worker

_MAX_DIRECT_UPLOAD = 50 * 10**6
_MAX_SETTINGS = 4096  # bytes, as JSON
_TRIGGER_CONCURRENCY = range(2, 1001)
_LONGEST_TIME_LIMIT = 900
_TIME_TO_START = 15  # seconds, beyond the worker's own limit
_TIME_TO_DEPLOY = 300
_TIME_TO_SPREAD = 70  # seconds; a change to a queue takes up to 60 to be seen everywhere
_TOO_SOON = re.compile("ResourceConflictException|ResourceInUseException|Queue visibility timeout")
_DEATHS = 10  # of the function while it held a task, before SQS moves that to the stash


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    role: str
    architecture: str
    memory: int
    time_limit: int | None = None
    concurrency: int | None = None
    bucket: str | None = None
    settings: Mapping[str, str] = {}
    trigger: bool = True
    """Have the worker's queues invoke it, if they are on SQS."""


class Deployed(msgspec.Struct, frozen=True):
    arn: str
    queues: list[str]


class Deployment:
    def __init__(self, worker: Worker[Any], plan: Plan) -> None:
        url = worker.env["REGISTRY_URL"].strip()
        self._worker = worker
        self._plan = plan
        self._sqs = SQS(url, worker.env) if url.lower().startswith("sqs://") else None
        self._region = self._sqs.address.region if self._sqs else None
        self._lambda = Aws("lambda", worker.env, self._region)
        self._settings = {**({"REGISTRY_URL": url} if self._sqs else {}), **plan.settings}
        self._time_limit = plan.time_limit or math.ceil(
            min(worker.time_limit + _TIME_TO_START, _LONGEST_TIME_LIMIT)
        )
        self._triggers = list(worker.queues()) if self._sqs and plan.trigger else []
        self._check_limits()

    async def run(self, archive: bytes) -> Deployed:
        try:
            arn = await self._put_function(await self._upload(archive))
            if (most := self._plan.concurrency) is not None:
                await self._call("put_function_concurrency", ReservedConcurrentExecutions=most)
            if not (self._sqs and self._triggers):
                return Deployed(arn, [])
            # A retry, and each hop of a long delay, is sent to the queue that invoked the
            # function. Lambda would take that for a loop, and end it at the 16th time.
            await self._call("put_function_recursion_config", RecursiveLoop="Allow")
            return Deployed(arn, [await self._connect(self._sqs, q) for q in self._triggers])
        finally:
            await self._lambda.close()
            if self._sqs:
                await self._sqs.close()

    def _check_limits(self) -> None:
        # Lambda's own refusal quotes the values.
        if (size := len(msgspec.json.encode(self._settings))) > _MAX_SETTINGS:
            raise SettingError(
                f"the settings take {size:,} bytes, and Lambda allows {_MAX_SETTINGS:,}. "
                "Have the worker's `setup` fetch the large ones."
            )
        least = _TRIGGER_CONCURRENCY[0] * len(self._triggers)
        if (self._plan.concurrency or least) < least:
            raise SettingError(
                f"--concurrency must be at least {least}: Lambda runs two invocations at once for "
                "each queue, and tasks that it throttles end in the stash"
            )

    async def _upload(self, archive: bytes) -> dict[str, Any]:
        if (bucket := self._plan.bucket) is None:
            if len(archive) > _MAX_DIRECT_UPLOAD:
                raise SettingError(f"a zip of {len(archive):,} bytes must go by S3: use --bucket")
            return {"ZipFile": archive}
        key = f"warrener/{self._plan.name}/{sha256(archive).hexdigest()}.zip"
        s3 = Aws("s3", self._worker.env, self._region)
        try:
            await s3.call("put_object", Bucket=bucket, Key=key, Body=archive)
        finally:
            await s3.close()
        return {"S3Bucket": bucket, "S3Key": key}

    async def _put_function(self, code: dict[str, Any]) -> str:
        plan = self._plan
        architectures = [plan.architecture]
        configuration = {
            "Role": plan.role,
            "Runtime": RUNTIME,
            "Handler": HANDLER,
            "MemorySize": plan.memory,
            "Timeout": self._time_limit,
            "Environment": {"Variables": self._settings},
        }
        if await unless(self._call("get_function_configuration"), "ResourceNotFoundException"):
            await self._call("update_function_configuration", **configuration)
            await self._ready()
            await self._call("update_function_code", Architectures=architectures, **code)
        else:
            await self._call(
                "create_function", Code=code, Architectures=architectures, **configuration
            )
        return await self._ready()

    async def _ready(self) -> str:
        """Its ARN, once the last change has taken effect."""
        for _ in range(_TIME_TO_DEPLOY):
            function = await self._call("get_function_configuration")
            states = {function.get("State"), function.get("LastUpdateStatus")}
            if "Failed" in states:
                reason = function.get("LastUpdateStatusReason") or function.get("StateReason")
                raise WarrenerError(f"Lambda could not set up {self._plan.name}: {reason}")
            if not states & {"Pending", "InProgress"}:
                return str(function["FunctionArn"])
            await asyncio.sleep(1)
        raise WarrenerError(f"{self._plan.name} is still not ready after {_TIME_TO_DEPLOY} s")

    async def _connect(self, sqs: SQS, type: str) -> str:
        arn = await self._prepare_queue(sqs, type)
        trigger: dict[str, Any] = {
            "FunctionResponseTypes": ["ReportBatchItemFailures"],
            "BatchSize": self._batch_size(),
        }
        if most := self._plan.concurrency:
            # Or it would borrow tasks for invocations that are throttled, and count deaths.
            share = min(most // len(self._triggers), _TRIGGER_CONCURRENCY[-1])
            trigger["ScalingConfig"] = {"MaximumConcurrency": share}
        found = await self._call("list_event_source_mappings", EventSourceArn=arn)
        if mappings := found["EventSourceMappings"]:
            await self._call("update_event_source_mapping", UUID=mappings[0]["UUID"], **trigger)
        else:
            await self._call("create_event_source_mapping", EventSourceArn=arn, **trigger)
        return sqs.queue(type).name

    async def _prepare_queue(self, sqs: SQS, type: str) -> str:
        stash = queues.stash(type)
        await sqs.declare(type)
        await sqs.declare(stash)
        has = await sqs.queue(type).attributes("All")
        # Lambda renews no lease, so one must outlast an invocation and its wait to start.
        lease = max(int(has["VisibilityTimeout"]), 2 * self._time_limit)
        changes = {"VisibilityTimeout": str(lease)}
        if not has.get("RedrivePolicy"):
            target = (await sqs.queue(stash).attributes("QueueArn"))["QueueArn"]
            policy = {"deadLetterTargetArn": target, "maxReceiveCount": _DEATHS}
            changes["RedrivePolicy"] = json.dumps(policy)
        await sqs.queue(type).call("set_queue_attributes", Attributes=changes)
        return has["QueueArn"]

    def _batch_size(self) -> int:
        worker = self._worker
        return min(worker.batch_size, 10) if isinstance(worker, BatchWorker) else 10

    async def _call(self, operation: str, /, **parameters: Any) -> dict[str, Any]:
        """Waits while an earlier change, ours or another's, has yet to take effect."""
        deadline, name = monotonic() + _TIME_TO_SPREAD, self._plan.name
        while True:
            try:
                return await self._lambda.call(operation, FunctionName=name, **parameters)
            except AwsError as error:
                if not _TOO_SOON.search(str(error)) or monotonic() > deadline:
                    raise
            await asyncio.sleep(1)

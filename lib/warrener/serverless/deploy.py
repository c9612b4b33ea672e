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
from warrener.transports.aws.sqs.batcher import BATCH_SIZE
from warrener.worker import BatchWorker, Worker

_MAX_DIRECT_UPLOAD = 50 * 10**6
_MAX_SETTINGS = 4096  # bytes, as JSON
_TRIGGER_CONCURRENCY = range(2, 1001)
_MAX_TIME_LIMIT = 900
_TIME_TO_START = 15  # seconds, beyond the worker's own limit
_TIME_TO_DEPLOY = 300
_PROPAGATION_TIME = 70  # seconds; a change to a queue takes up to 60 to be seen everywhere
_PENDING = re.compile("ResourceConflictException|ResourceInUseException|Queue visibility timeout")
_MAX_RECEIVES = 10  # receives without an ack, before SQS moves a task to the stash


class FunctionSpec(msgspec.Struct, frozen=True, kw_only=True):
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
    def __init__(self, worker: Worker[Any], spec: FunctionSpec) -> None:
        url = worker.env["REGISTRY_URL"].strip()
        self._worker = worker
        self._spec = spec
        self._sqs = SQS(url, worker.env) if url.lower().startswith("sqs://") else None
        self._region = self._sqs.address.region if self._sqs else None
        self._lambda = Aws("lambda", worker.env, self._region)
        self._settings = {**({"REGISTRY_URL": url} if self._sqs else {}), **spec.settings}
        self._time_limit = spec.time_limit or math.ceil(
            min(worker.time_limit + _TIME_TO_START, _MAX_TIME_LIMIT)
        )
        self._triggers = list(worker.queues()) if self._sqs and spec.trigger else []
        self._check_limits()

    async def run(self, archive: bytes) -> Deployed:
        try:
            arn = await self._put_function(await self._upload(archive))
            if (limit := self._spec.concurrency) is not None:
                await self._call("put_function_concurrency", ReservedConcurrentExecutions=limit)
            if not (self._sqs and self._triggers):
                return Deployed(arn, [])
            # A retry, and each hop of a long delay, is sent to the queue that invoked the
            # function. Lambda would take that for a loop, and end it at the 16th time.
            await self._call("put_function_recursion_config", RecursiveLoop="Allow")
            return Deployed(arn, [await self._add_trigger(self._sqs, q) for q in self._triggers])
        finally:
            await self._lambda.close()
            if self._sqs:
                await self._sqs.close()

    def _check_limits(self) -> None:
        # We check this first, since Lambda's own error would quote the secret values.
        if (size := len(msgspec.json.encode(self._settings))) > _MAX_SETTINGS:
            raise SettingError(
                f"the settings take {size:,} bytes, and Lambda allows {_MAX_SETTINGS:,}. "
                "Have the worker's `setup` fetch the large ones."
            )
        least = _TRIGGER_CONCURRENCY[0] * len(self._triggers)
        if (self._spec.concurrency or least) < least:
            raise SettingError(
                f"--concurrency must be at least {least}: Lambda runs two invocations at once for "
                "each queue, and tasks that it throttles end in the stash"
            )

    async def _upload(self, archive: bytes) -> dict[str, Any]:
        if (bucket := self._spec.bucket) is None:
            if len(archive) > _MAX_DIRECT_UPLOAD:
                raise SettingError(f"a zip of {len(archive):,} bytes must go by S3: use --bucket")
            return {"ZipFile": archive}
        key = f"warrener/{self._spec.name}/{sha256(archive).hexdigest()}.zip"
        s3 = Aws("s3", self._worker.env, self._region)
        try:
            await s3.call("put_object", Bucket=bucket, Key=key, Body=archive)
        finally:
            await s3.close()
        return {"S3Bucket": bucket, "S3Key": key}

    async def _put_function(self, code: dict[str, Any]) -> str:
        spec = self._spec
        architectures = [spec.architecture]
        configuration = {
            "Role": spec.role,
            "Runtime": RUNTIME,
            "Handler": HANDLER,
            "MemorySize": spec.memory,
            "Timeout": self._time_limit,
            "Environment": {"Variables": self._settings},
        }
        if await unless(self._call("get_function_configuration"), "ResourceNotFoundException"):
            await self._call("update_function_configuration", **configuration)
            await self._wait_until_ready()
            await self._call("update_function_code", Architectures=architectures, **code)
        else:
            await self._call(
                "create_function", Code=code, Architectures=architectures, **configuration
            )
        return await self._wait_until_ready()

    async def _wait_until_ready(self) -> str:
        """Wait until the last change has taken effect, and return the function's ARN."""
        for _ in range(_TIME_TO_DEPLOY):
            function = await self._call("get_function_configuration")
            states = {function.get("State"), function.get("LastUpdateStatus")}
            if "Failed" in states:
                reason = function.get("LastUpdateStatusReason") or function.get("StateReason")
                raise WarrenerError(f"Lambda could not set up {self._spec.name}: {reason}")
            if not states & {"Pending", "InProgress"}:
                return str(function["FunctionArn"])
            await asyncio.sleep(1)
        raise WarrenerError(f"{self._spec.name} is still not ready after {_TIME_TO_DEPLOY} s")

    async def _add_trigger(self, sqs: SQS, type: str) -> str:
        arn = await self._prepare_queue(sqs, type)
        size = self._worker.batch_size if isinstance(self._worker, BatchWorker) else BATCH_SIZE
        trigger: dict[str, Any] = {
            "FunctionResponseTypes": ["ReportBatchItemFailures"],
            "BatchSize": min(size, BATCH_SIZE),
        }
        if limit := self._spec.concurrency:
            # Otherwise Lambda receives tasks for throttled invocations, and each counts as a crash.
            share = min(limit // len(self._triggers), _TRIGGER_CONCURRENCY[-1])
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
        attributes = await sqs.queue(type).attributes("All")
        # Lambda never extends the visibility timeout, so it must cover the wait and the run.
        lease = max(int(attributes["VisibilityTimeout"]), 2 * self._time_limit)
        changes = {"VisibilityTimeout": str(lease)}
        if not attributes.get("RedrivePolicy"):
            target = (await sqs.queue(stash).attributes("QueueArn"))["QueueArn"]
            policy = {"deadLetterTargetArn": target, "maxReceiveCount": _MAX_RECEIVES}
            changes["RedrivePolicy"] = json.dumps(policy)
        await sqs.queue(type).call("set_queue_attributes", Attributes=changes)
        return attributes["QueueArn"]

    async def _call(self, operation: str, /, **parameters: Any) -> dict[str, Any]:
        """Call Lambda, retrying while an earlier change has yet to take effect."""
        deadline, name = monotonic() + _PROPAGATION_TIME, self._spec.name
        while True:
            try:
                return await self._lambda.call(operation, FunctionName=name, **parameters)
            except AwsError as error:
                if not _PENDING.search(str(error)) or monotonic() > deadline:
                    raise
            await asyncio.sleep(1)

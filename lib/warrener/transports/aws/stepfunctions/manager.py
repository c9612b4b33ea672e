"""State machines and their executions, as processes and instances."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from warrener.env import Env
from warrener.errors import RefusedError
from warrener.protocol.message import new_id
from warrener.transports.aws.client import AwsError
from warrener.transports.aws.stepfunctions.source import StepFunctions
from warrener.transports.aws.stepfunctions.task import to_json
from warrener.transports.manager import Instance, Manager, NotFoundError, Process, State, Variables

_STATES: dict[str, State] = {
    "RUNNING": "running",
    "PENDING_REDRIVE": "suspended",
    "SUCCEEDED": "completed",
    "FAILED": "failed",
    "TIMED_OUT": "failed",
    "ABORTED": "cancelled",
}


class StepFunctionsManager(Manager):
    system = "Step Functions"

    def __init__(self, url: str, env: Env) -> None:
        self._aws = StepFunctions(url, env).aws
        self._env = env
        self._arns: dict[str, str] = {}  # cached, since AWS's listing lags and is soon throttled

    async def deploy(self, filename: str, source: str) -> list[Process]:
        name = PurePath(filename).name.partition(".")[0]
        try:
            json.loads(source)
        except (ValueError, RecursionError) as error:
            raise RefusedError(f"{filename} is not a state machine in JSON: {error}") from None
        existing = None
        with suppress(NotFoundError):
            existing = await self.get(name)
        if existing is None:
            role = self._env.require("STEPFUNCTIONS_ROLE")
            made = await self._call(
                "create_state_machine", name=name, definition=source, roleArn=role, publish=True
            )
            self._arns[name] = made["stateMachineArn"]
            return [Process(name, made["stateMachineArn"], _version(made))]
        if existing.source == source:
            return [Process(name, existing.id)]
        changed = await self._call(
            "update_state_machine", stateMachineArn=existing.id, definition=source, publish=True
        )
        return [Process(name, existing.id, _version(changed))]

    async def processes(self) -> AsyncIterator[Process]:
        async for machine in self._aws.each("list_state_machines", "stateMachines"):
            yield Process(machine["name"], machine["stateMachineArn"])

    async def get(self, name: str, version: int | None = None) -> Process:
        arn = await self._arn(name, version)
        machine = await self._call("describe_state_machine", stateMachineArn=arn)
        return Process(machine["name"], arn, version, machine["definition"])

    async def start(
        self,
        name: str,
        variables: Variables | None = None,
        *,
        key: str | None = None,
        version: int | None = None,
    ) -> Instance:
        key = key or new_id()
        started = await self._call(
            "start_execution",
            stateMachineArn=await self._arn(name, version),
            name=key,
            input=to_json(dict(variables or {}), "the input"),
        )
        return Instance(started["executionArn"], name, "running", key, started["startDate"])

    async def instances(self, name: str) -> AsyncIterator[Instance]:
        arn = await self._arn(name)
        async for execution in self._aws.each("list_executions", "executions", stateMachineArn=arn):
            yield _instance(execution)

    async def instance(self, id: str) -> Instance:
        return _instance(await self._call("describe_execution", executionArn=id))

    async def cancel(self, id: str) -> None:
        await self._call("stop_execution", executionArn=id)

    async def close(self) -> None:
        await self._aws.close()

    async def _arn(self, name: str, version: int | None = None) -> str:
        if not name.startswith("arn:") and name not in self._arns:
            self._arns |= {process.name: process.id async for process in self.processes()}
            if name not in self._arns:
                raise NotFoundError(f"there is no state machine {name!r}")
        arn = self._arns.get(name, name)
        return arn if version is None else f"{arn}:{version}"

    async def _call(self, operation: str, /, **parameters: Any) -> dict[str, Any]:
        try:
            return await self._aws.call(operation, **parameters)
        except AwsError as error:
            if error.code.endswith("DoesNotExist") or error.code == "InvalidArn":
                raise NotFoundError(str(error)) from None
            raise


def _version(reply: dict[str, Any]) -> int | None:
    arn = reply.get("stateMachineVersionArn")
    return int(arn.rpartition(":")[2]) if arn else None


def _instance(execution: dict[str, Any]) -> Instance:
    failure = ": ".join(filter(None, (execution.get("error"), execution.get("cause"))))
    return Instance(
        execution["executionArn"],
        execution["stateMachineArn"].split(":")[6],
        _STATES[execution["status"]],
        execution["name"],
        execution["startDate"],
        json.loads(execution.get("output") or "null"),
        failure or ("States.Timeout" if execution["status"] == "TIMED_OUT" else None),
    )

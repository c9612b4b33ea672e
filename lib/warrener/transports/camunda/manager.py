"""The manager of a Camunda 7 or Operaton engine."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

import msgspec

from warrener.env import Env
from warrener.errors import RefusedError
from warrener.transports.camunda.rest import Rest
from warrener.transports.camunda.variables import read, write
from warrener.transports.manager import (
    Incident,
    Instance,
    Manager,
    NotFoundError,
    Process,
    State,
    Variables,
)

_STATES: dict[str, State] = {
    "ACTIVE": "running",
    "SUSPENDED": "suspended",
    "COMPLETED": "completed",
    "EXTERNALLY_TERMINATED": "cancelled",
    "INTERNALLY_TERMINATED": "cancelled",
}
_RETRIED_AS = {"failedExternalTask": "external-task", "failedJob": "job"}
_MODELS = (".bpmn", ".bpmn20.xml")  # the engine stores a file of any other name without reading it


class CamundaManager(Manager):
    system = "Camunda"

    def __init__(self, url: str, env: Env) -> None:
        self._rest = Rest(url, env)

    async def deploy(self, filename: str, source: str) -> list[Process]:
        if not filename.endswith(_MODELS):
            raise RefusedError(f"Camunda reads only files named *{' or *'.join(_MODELS)}")
        fields = {"deployment-name": filename, "enable-duplicate-filtering": "true"}
        deployment = await self._rest.upload(
            "deployment", "create", filename=filename, text=source, fields=fields
        )
        # The answer to an unchanged file names the earlier deployment, but not its processes.
        found = self._rest.each("process-definition", deploymentId=deployment["id"], **_by("key"))
        return [_process(each) async for each in found]

    async def processes(self) -> AsyncIterator[Process]:
        async for each in self._rest.each("process-definition", latestVersion="true", **_by("key")):
            yield _process(each)

    async def get(self, name: str, version: int | None = None) -> Process:
        process = await self._find(name, version)
        diagram = await self._rest.get("process-definition", process.id, "xml")
        return msgspec.structs.replace(process, source=diagram["bpmn20Xml"])

    async def start(
        self,
        name: str,
        variables: Variables | None = None,
        *,
        key: str | None = None,
        version: int | None = None,
    ) -> Instance:
        typed = write(variables)
        process = await self._find(name, version)
        started = await self._rest.post(
            "process-definition", process.id, "start", variables=typed, businessKey=key
        )
        return Instance(started["id"], name, "completed" if started["ended"] else "running", key)

    async def instances(self, name: str) -> AsyncIterator[Instance]:
        await self._find(name, None)
        query = {"processDefinitionKey": name} | _by("startTime", "desc")
        async for each in self._rest.each("history", "process-instance", **query):
            yield _instance(each)

    async def instance(self, id: str) -> Instance:
        instance = _instance(await self._rest.get("history", "process-instance", id))
        # Filtering on the instance's own execution leaves out the local variables of branches.
        query = {"processInstanceId": id, "executionIdIn": id, "deserializeValues": "false"}
        rows = self._rest.each("history", "variable-instance", **query, **_by("variableName"))
        output = read({row["name"]: row async for row in rows})
        reasons = [each.message or "an incident is open" async for each in self.incidents(id)]
        return msgspec.structs.replace(instance, output=output, error="; ".join(reasons) or None)

    async def cancel(self, id: str) -> None:
        await self._rest.request("DELETE", "process-instance", id)

    async def set_variables(self, id: str, variables: Variables) -> None:
        await self._rest.post("process-instance", id, "variables", modifications=write(variables))

    async def set_retries(self, task: str, retries: int) -> None:
        await self._set_retries("external-task", task, retries)

    async def publish(
        self,
        message: str,
        variables: Variables | None = None,
        *,
        key: str | None = None,
        instance: str | None = None,
        match: Variables | None = None,
    ) -> None:
        await self._rest.post(
            "message",
            messageName=message,
            businessKey=key,
            processInstanceId=instance,
            correlationKeys=write(match) or None,
            processVariables=write(variables),
        )

    async def incidents(self, instance: str | None = None) -> AsyncIterator[Incident]:
        query = {"processInstanceId": instance} | _by("incidentTimestamp")
        async for each in self._rest.each("incident", **query):
            yield Incident(
                id=each["id"],
                instance=each["processInstanceId"],
                activity=each["activityId"],
                task=each["configuration"],
                message=each["incidentMessage"],
            )

    async def resolve(self, incident: str, retries: int = 1) -> None:
        if retries < 1:
            raise RefusedError("an incident is resolved by 1 retry or more")
        found = await self._rest.get("incident", incident)
        if (root := found.get("rootCauseIncidentId") or incident) != incident:
            found = await self._rest.get("incident", root)  # it failed in a called process
        if kind := _RETRIED_AS.get(found["incidentType"]):
            await self._set_retries(kind, found["configuration"], retries)
        else:
            await self._rest.request("DELETE", "incident", root)

    async def close(self) -> None:
        await self._rest.close()

    async def _set_retries(self, kind: str, id: str, retries: int) -> None:
        await self._rest.request("PUT", kind, id, "retries", json={"retries": retries})

    async def _find(self, name: str, version: int | None) -> Process:
        which = {"latestVersion": "true"} if version is None else {"version": version}
        match await self._rest.get("process-definition", key=name, **which) if name else []:
            case [definition]:
                return _process(definition)
            case []:
                wanted = f"{name!r}" if version is None else f"{name!r} of version {version}"
                raise NotFoundError(f"the engine has no process {wanted}")
        raise RefusedError(f"several tenants have a process {name!r}; log in as a user of one")


def _by(field: str, order: str = "asc") -> dict[str, str]:
    return {"sortBy": field, "sortOrder": order}


def _process(definition: dict[str, Any]) -> Process:
    return Process(definition["key"], definition["id"], definition["version"])


def _instance(row: dict[str, Any]) -> Instance:
    return Instance(
        id=row["id"],
        process=row["processDefinitionKey"],
        state=_STATES[row["state"]],
        key=row["businessKey"],
        started=datetime.fromisoformat(row["startTime"]),
    )

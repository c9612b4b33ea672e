"""A namespace: the types, task lists and runs in a domain whose names start with ours."""

import re
from collections.abc import AsyncIterator
from typing import Any, Literal
from urllib.parse import unquote

from warrener.env import Env
from warrener.errors import InvalidTaskError, SettingError
from warrener.transports.aws.client import Aws, AwsError, AwsUrl, unless
from warrener.transports.aws.swf.wire import LONGEST_REASON, YEAR, seconds

Kind = Literal["workflow", "activity"]

MISSING = "UnknownResourceFault"
_EXISTS = "TypeAlreadyExistsFault"
_VERSION = "1"  # workflows are versioned by their own markers instead
_LONGEST_NAME = 256
_SPECIAL = re.compile(r"[%.@:|\s\x00-\x1f\x7f-\x9f]")


def escape(text: str) -> str:
    """`orders/save` is `orders.save`. Open runs are found by these names, so this never changes."""
    safe = _SPECIAL.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)
    return safe.replace("/", ".")


def unescape(name: str) -> str:
    return unquote(name.replace(".", "/"))


class Namespace:
    def __init__(self, url: str, env: Env) -> None:
        address = AwsUrl(url, ("lease",))
        self.domain, _, name = address.path.partition("/")
        if not self.domain:
            raise SettingError("an SWF URL names a domain, as in swf://eu-west-1/shop")
        self.name = name or "warrener"
        self.lease = address.options.integer("lease", 60, minimum=1)
        """Seconds without a response before SWF times out an activity or a decision task."""
        self.aws = Aws("swf", env, address.region)
        role = env.get("SWF_LAMBDA_ROLE")
        self._role = {"lambdaRole": role} if role else {}
        self._prefix = f"{escape(self.name)}@"
        self._registered: set[tuple[Kind, str]] = set()

    def named(self, name: str) -> str:
        """SWF's name for one of our types, or for a run's id."""
        if len(whole := self._prefix + escape(name)) > _LONGEST_NAME:
            raise InvalidTaskError(f"{whole:.60}... is past SWF's {_LONGEST_NAME} characters")
        return whole

    def ours(self, name: str) -> str | None:
        """The reverse of `named`, or None for what is not in this namespace."""
        return unescape(name.removeprefix(self._prefix)) if name.startswith(self._prefix) else None

    def type(self, type: str) -> dict[str, str]:
        return {"name": self.named(type), "version": _VERSION}

    def task_list(self, type: str) -> dict[str, str]:
        return {"name": self.named(type)}

    def new_run(self, type: str, id: str, input: str, time_limit: float | None) -> dict[str, Any]:
        """Return the parameters that start a run, or a child run."""
        if time_limit and time_limit > YEAR:
            raise InvalidTaskError("a run on SWF lasts a year at most")
        return self._role | {
            "workflowId": self.named(id),
            "workflowType": self.type(type),
            "taskList": self.task_list(type),
            "input": input,
            "executionStartToCloseTimeout": seconds(time_limit or YEAR),
            "taskStartToCloseTimeout": str(self.lease),
            "childPolicy": "TERMINATE",
        }

    async def terminate(self, workflow_id: str, reason: str) -> bool:
        """Return whether the run was still open."""
        fields = {"workflowId": workflow_id, "reason": reason[:LONGEST_REASON]}
        terminating = self.call("terminate_workflow_execution", **fields)
        return await unless(terminating, MISSING) is not None

    async def call(self, operation: str, /, **parameters: Any) -> dict[str, Any]:
        return await self.aws.call(operation, domain=self.domain, **parameters)

    def each(self, operation: str, key: str, /, **parameters: Any) -> AsyncIterator[Any]:
        return self.aws.each(operation, key, domain=self.domain, **parameters)

    async def register(self, kind: Kind, type: str) -> None:
        """Register the type, or undeprecate it after a teardown."""
        if (kind, type) in self._registered:
            return
        named = self.type(type)
        try:
            if await unless(self.call(f"register_{kind}_type", **named), _EXISTS) is None:
                revive = self.call(f"undeprecate_{kind}_type", **{f"{kind}Type": named})
                await unless(revive, _EXISTS)
        except AwsError as error:
            if error.code == MISSING:
                raise SettingError(
                    f"SWF has no domain {self.domain}. Run `warrener swf setup`."
                ) from None
            raise
        self._registered.add((kind, type))

    def forget_types(self) -> None:
        self._registered.clear()

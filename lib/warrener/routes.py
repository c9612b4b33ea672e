"""Several handlers on one worker, chosen by the task's BPMN activity and process."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, TypeVar, get_type_hints

from warrener.errors import NonCriticalError
from warrener.protocol import payloads
from warrener.worker import Worker

__all__ = ["Routes"]

Method = TypeVar("Method", bound=Callable[..., Any])

# The headers of an engine's tasks. They have workit's names, so that its messages are routed too.
ACTIVITY = "activityId"
PROCESS = "bpmnProcessId"
VERSION = "workflowDefinitionVersion"
INSTANCE = "workflowInstanceKey"


class Routes:
    """Assign one to a worker's `handle`, and mark its methods with `@handle.on(...)`."""

    def __init__(self) -> None:
        self._methods: dict[tuple[str | None, str | None, int | None], str] = {}

    def on(
        self, activity: str | None = None, *, process: str | None = None, version: int | None = None
    ) -> Callable[[Method], Method]:
        """The most specific route wins. `on()` takes the tasks that match no other."""
        if not isinstance(activity, str | None):
            raise TypeError('write @handle.on("activity"), with the brackets')
        if (version is not None and process is None) or (process and activity is None):
            raise TypeError("a route's version needs a process, and its process an activity")

        def mark(method: Method) -> Method:
            if taken := self._methods.get((activity, process, version)):
                raise TypeError(f"{taken} and {method.__name__} have the same route")
            self._methods[activity, process, version] = method.__name__
            return method

        return mark

    def __get__(self, worker: Worker[Any] | None, _owner: type) -> Callable[[Any], Awaitable[Any]]:
        return partial(self._handle, worker)  # type: ignore[arg-type]

    async def _handle(self, worker: Worker[Any], task: Any) -> Any:
        message = worker.message
        activity, process = (str(message.headers.get(name, "")) for name in (ACTIVITY, PROCESS))
        version = message.number(VERSION)
        for route in (
            (activity, process, version),
            (activity, process, None),
            (activity, None, None),
            (None, None, None),
        ):
            if name := self._methods.get(route):
                decode = _own_decoder(getattr(type(worker), name))
                payload = decode(message.body) if decode else task
                return await worker._started().call(getattr(worker, name), payload)
        raise NonCriticalError(
            f"{type(worker).__name__} has no route for the activity {activity!r} "
            f"of the process {process!r}, version {version}"
        )


@cache
def _own_decoder(method: Callable[..., Any]) -> payloads.Decoder[Any] | None:
    _self, payload, *_ = inspect.signature(method).parameters
    hint = get_type_hints(method, include_extras=True).get(payload)
    return payloads.Decoder(hint) if hint else None

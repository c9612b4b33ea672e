"""A workflow as the runtime sees it: a batch worker whose tasks are the events of its runs."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from warrener.errors import DefinitionError, InvalidTaskError, SettingError
from warrener.retry import RetryPolicy
from warrener.runtime.failures import is_critical
from warrener.task import Task
from warrener.transports import Transport
from warrener.worker import BatchWorker
from warrener.workflows.definition import BaseWorkflow, check_limit
from warrener.workflows.engine.engine import Engine
from warrener.workflows.errors import UnknownRunError
from warrener.workflows.replay.execution import current
from warrener.workflows.replay.loop import io_error

if TYPE_CHECKING:
    from warrener.runtime.context import WorkerContext
    from warrener.transports.aws.swf import Swf
    from warrener.workflows.swf.decider import Decider

T = TypeVar("T")
R = TypeVar("R")

# The runtime never calls these, so a workflow may use their names for something of its own.
_FREE_NAMES = {"message", "context", "add_task", "requeue", "send_to_stash"}


class WorkflowWorker(BaseWorkflow[T], BatchWorker[T]):
    batch_size = 500
    simultaneous_tasks = 2
    retry_on: ClassVar[Mapping[Any, RetryPolicy]] = {UnknownRunError: RetryPolicy(attempts=12)}

    _engine: "Engine | Decider | None" = None

    def decode(self, body: bytes) -> Any:
        """A sender checks an input with this. The engine decodes its own bodies, mostly events."""
        return self._input_decoder()(body) if self._runtime is None else body

    async def handle_batch(self, tasks: list[Task[Any]]) -> None:
        assert self._engine is not None
        await self._engine.handle(tasks)

    async def _open(self) -> None:
        context = cast("WorkerContext", self._started())
        context.cleanup.callback(setattr, self, "_engine", None)
        if (
            context.source.system == "aws_swf"
        ):  # compared by name, as importing it needs the AWS extra
            from warrener.workflows.swf.decider import Decider

            self._engine = Decider(self, cast("Swf", context.source))
            return
        if self.env.get("SOURCE_URL") and not isinstance(context.source, Transport):
            raise SettingError(
                f"a workflow cannot run on {context.source.system}, which would not bring it its "
                "steps' results. Give it no SOURCE_URL, or an swf:// one."
            )
        self._engine = engine = Engine(self, context.transport)
        context.cleanup.push_async_callback(engine.close)
        await context.retry_forever("open the journal", engine.journal.create_indexes, is_critical)
        engine.start()

    @classmethod
    def _check_definition(cls) -> None:
        name = cls.__name__
        for option in sorted({*dir(BatchWorker)} - {*dir(BaseWorkflow), *_FREE_NAMES}):
            if option[0] != "_" and getattr(cls, option) != getattr(WorkflowWorker, option):
                hint = ", or limit a whole run with run_time_limit" * (option == "time_limit")
                raise DefinitionError(
                    f"{name}.{option} has no meaning for a workflow. "
                    f"Define it on the workers that run its steps{hint}"
                )
        if cls.run is BaseWorkflow.run or not inspect.iscoroutinefunction(cls.run):
            raise DefinitionError(f"{name} needs a method `async def run(self, input)`")
        try:
            check_limit(cls.run_time_limit)
            cls._input_decoder()
        except (InvalidTaskError, TypeError, NameError) as error:
            raise DefinitionError(f"{name} is declared wrongly: {error}") from None

    def _for_this_thread(self, target: R) -> R:
        if current.get() is not None:
            raise io_error()
        return super()._for_this_thread(target)

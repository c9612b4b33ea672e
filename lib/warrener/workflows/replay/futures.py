"""What a workflow's code awaits."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

from warrener.workflows.errors import StepFailedError
from warrener.workflows.replay.loop import Future, ReplayLoop
from warrener.workflows.replay.recording import Wait
from warrener.workflows.replay.signals import Signal


class StepFuture(Future):
    """The result of a step. Cancelling the future cancels the step."""

    def __init__(self, loop: ReplayLoop, command: Wait, withdraw: Callable[[int], None]) -> None:
        super().__init__(loop)
        self.command = command
        self.issued_at = loop.now
        self._withdraw = withdraw

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self._withdraw(self.command.step)
        return cancelled

    def fail(self, reason: str, error_type: str) -> None:
        type = getattr(self.command, "type", "a timer")
        self.set_exception(StepFailedError(self.command.step, type, reason, error_type))


class SignalFuture(StepFuture):
    """The value of a signal. It notes whether the code has read it, so that none is lost."""

    signal: Signal | None = None
    is_read = False

    def result(self) -> Any:
        value = super().result()
        self.is_read = True
        return value

    def __await__(self) -> Generator[Any, None, Any]:
        yield from super().__await__()
        return self.result()


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """The error, the members of its groups, and all that led to them."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        if (each := waiting.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        yield each
        waiting.append(each.__cause__ or each.__context__)
        if isinstance(each, BaseExceptionGroup):
            waiting.extend(each.exceptions)

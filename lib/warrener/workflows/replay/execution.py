"""Runs a workflow's code: events go in, and commands come out.

The code gets one event at a time and runs until it must wait. The same events in the same order
therefore always give each step the same number.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import Context, ContextVar
from typing import Any

from msgspec.structs import replace

from warrener.errors import InvalidTaskError, WarrenerError
from warrener.runtime.failures import describe
from warrener.workflows import events
from warrener.workflows.blobs import Packed, body_of, decode_value, pack
from warrener.workflows.errors import MismatchError, StepFailedError
from warrener.workflows.events import Command, Event, StartStep, Transition
from warrener.workflows.replay.cpu_limit import CpuLimitError
from warrener.workflows.replay.loop import Future, ReplayLoop
from warrener.workflows.replay.mismatch import check_same
from warrener.workflows.replay.signals import SignalBuffer

Code = Callable[[bytes], Awaitable[Any]]
"""A workflow's `run`, taking its input still encoded."""

MAX_OPEN_STEPS = 250_000
"""Per run. When a run is terminated, all its open steps' ids must fit in one journal entry."""

current: ContextVar["Execution | None"] = ContextVar("warrener_execution", default=None)


class StepFuture(Future):
    """The result of a step or a signal. Cancelling the future cancels the step."""

    def __init__(self, execution: "Execution", command: StartStep | events.AwaitSignal) -> None:
        super().__init__(execution.loop)
        self.command = command
        self.issued_at = execution.loop.now
        self.signal: tuple[str, Any] | None = None
        self._execution = execution

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self._execution.cancel_step(self.command.step)
        return cancelled

    def fail(self, reason: str, error_type: str) -> None:
        type = getattr(self.command, "type", "a timer")
        self.set_exception(StepFailedError(self.command.step, type, reason, error_type))


class Execution:
    """One run's suspended code. `replay` its recorded transitions, then `advance` it."""

    def __init__(self, code: Code, id: str, token: str) -> None:
        self.id = id
        self.token = token
        self.loop = ReplayLoop(self.timer)  # type: ignore[abstract]  # it has no sockets
        self.blobs: dict[str, bytes] = {}
        """The caller puts an event's blob here, and afterwards takes its commands' blobs."""
        self.error: BaseException | None = None
        self._code = code
        self._context = Context()
        self._context.run(current.set, self)
        self._main: asyncio.Task[Any] | None = None
        self._pending: dict[int, StepFuture] = {}
        self._signals = SignalBuffer()
        self._versions: dict[str, int] = {}
        self._next_step = 1
        self._clock_offset = (
            0.0  # seconds by which timers put the run's clock ahead of the real one
        )
        self._commands: list[Command] = []
        self._replayed: Transition | None = None
        self._recorded: defaultdict[str, deque[Packed]] = defaultdict(deque)
        self._closed = False

    def advance(self, event: Event, at: float, before: Sequence[Command] = ()) -> list[Command]:
        """Apply an event that happened at the Unix time `at`, and return the code's commands.

        `before` is what the code issued if it had this event earlier. Values in it are reused.
        """
        commands: list[Command] = []
        self._commands = commands
        if self._closed:
            return commands
        self._recorded.clear()
        for command in before:
            if isinstance(command, events.RecordValue):
                self._recorded["" if self._replayed else command.source].append(command.value)
        with self.loop.entered():
            self._context.run(self._apply, event, at)
            try:
                self.loop.run_until_idle()
                if self._main is not None and self._main.done():
                    self._finish(self._main)
            except WarrenerError as error:
                if isinstance(error, CpuLimitError):  # its commands would differ at each replay
                    commands.clear()
                self._fail(error)
        self._commands = []
        if commands and isinstance(commands[-1], events.Finish):
            self.close()
        return commands

    def replay(self, transition: Transition) -> None:
        """Apply a recorded event. Raises `MismatchError` if the code issues other commands."""
        self._replayed = transition
        try:
            check_same(
                transition.commands,
                self.advance(transition.event, transition.clock, transition.commands),
            )
        finally:
            self._replayed = None
            self.blobs.clear()

    def close(self) -> None:
        """End the suspended code. Call this before discarding an unfinished execution."""
        if not self._closed:
            self._closed = True
            self._context.run(self.loop.close)

    # What the methods of `Workflow` call

    @property
    def replaying(self) -> bool:
        return self._replayed is not None or self._closed

    def next_number(self) -> int:
        self._next_step += 1
        return self._next_step - 1

    def issue(self, command: StartStep | events.AwaitSignal) -> StepFuture:
        if len(self._pending) >= MAX_OPEN_STEPS:
            raise InvalidTaskError(
                f"a run can have {MAX_OPEN_STEPS:,} steps under way; share them among children"
            )
        self._commands.append(command)
        pending = self._pending[command.step] = StepFuture(self, command)
        return pending

    def timer(self, seconds: float, name: str | None = None) -> StepFuture:
        if not 0 <= seconds < float("inf"):
            raise InvalidTaskError(f"a timer takes 0 or more seconds, not {seconds!r}")
        return self.issue(events.StartTimer(self.next_number(), float(seconds), name))

    def signal(self, name: str) -> StepFuture:
        pending = self.issue(events.AwaitSignal(self.next_number(), name))
        self._signals.wait(name, pending.command.step)
        self._deliver_signals()
        return pending

    def put_back(self, loser: asyncio.Future[Any]) -> None:
        """Keep a signal that lost a race for the next wait on its name."""
        if isinstance(loser, StepFuture) and loser.signal is not None:
            self._signals.put_back(str(getattr(loser.command, "name", "")), loser.signal)
            loser.signal = None
            self._deliver_signals()

    def cancel_step(self, step: int) -> None:
        if self._pending.pop(step, None) is not None:
            self._commands.append(events.CancelStep(step))

    def record(self, make: Callable[[], Any]) -> Any:
        # After a resume the code may take another path, so values are matched by function.
        source = getattr(make, "__qualname__", type(make).__name__)
        recorded = self._recorded["" if self._replayed else source]
        value = recorded.popleft() if recorded else pack(make(), {})
        if value.blob:
            raise InvalidTaskError("record() takes small JSON; make this value in a step")
        self._commands.append(events.RecordValue(self.next_number(), value, source))
        return decode_value(bytes(value.json))

    def version(self, name: str, newest: int) -> int:
        if name not in self._versions:
            if self._replayed is None:
                self._versions[name] = newest
                self._commands.append(events.RecordVersion(name, newest))
            else:
                versions = (
                    c for c in self._replayed.commands if isinstance(c, events.RecordVersion)
                )
                self._versions[name] = next((m.version for m in versions if m.name == name), 0)
        return self._versions[name]

    def _apply(self, event: Event, at: float) -> None:
        if not isinstance(event, events.Resumed):  # the events after it may keep their old times
            self.loop.now = max(self.loop.now, at + self._clock_offset)
        match event:
            case events.Completed() | events.Failed():
                if (pending := self._pending.pop(event.step, None)) is not None:
                    self._resolve(pending, event, at)
            case events.Started():
                self._main = self.loop.create_task(self._code(self._body(event.input)))
            case events.Signalled():
                self._signals.add(event, decode_value(self._body(event.value)))
                self._deliver_signals()
            case events.Cancelled() if self._main is not None:
                self._main.cancel()
            case events.Resumed():
                self._next_step = event.next_step
            case events.Retried():
                self._issue_again(event.step)

    def _resolve(
        self, pending: StepFuture, end: events.Completed | events.Failed, at: float
    ) -> None:
        command = pending.command
        if isinstance(end, events.Failed):
            return pending.fail(end.error, end.error_type)
        if isinstance(command, events.StartTimer):
            self.loop.now = max(self.loop.now, pending.issued_at + command.seconds)
            self._clock_offset = max(self._clock_offset, pending.issued_at + command.seconds - at)
        try:
            pending.set_result(decode_value(self._body(end.value)))
        except InvalidTaskError as error:
            pending.fail(f"its result cannot be read: {error}", type(error).__name__)

    def _issue_again(self, step: int) -> None:
        if (pending := self._pending.pop(step, None)) is None:
            raise MismatchError(f"the code no longer waits for step {step}")
        command = replace(pending.command, step=self.next_number())
        pending.command, pending.issued_at = command, self.loop.now
        self._pending[command.step] = pending
        self._commands.append(command)

    def _deliver_signals(self) -> None:
        for step, signal in self._signals.matches(self._pending.__contains__):
            pending = self._pending.pop(step)
            pending.signal = signal
            pending.set_result(signal[1])
            self._commands.append(events.TakeSignal(step, signal[0]))

    def _body(self, value: Packed) -> bytes:
        return body_of(value.blob, self.blobs.pop(value.blob)) if value.blob else bytes(value.json)

    def _finish(self, main: asyncio.Task[Any]) -> None:
        if main.cancelled():
            for step in list(self._pending):
                self.cancel_step(step)
            self._commands.append(events.Finish("cancelled"))
        elif error := main.exception():
            self._fail(error)
        else:
            self._commands.append(events.Finish("completed", pack(main.result(), self.blobs)))

    def _fail(self, error: BaseException) -> None:
        self.error = error
        step = min(_failed_steps(error), default=None)
        self._commands.append(events.Finish("failed", error=describe(error), step=step))


def child_id(parent: str, token: str, step: int) -> str:
    """The id of a child that was started without one."""
    return f"{parent[:200]}/{step}-{token[:6]}"


def _failed_steps(error: BaseException) -> Iterator[int]:
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        if (each := waiting.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, StepFailedError):
            yield each.step
        waiting.append(each.__cause__ or each.__context__)
        if isinstance(each, BaseExceptionGroup):
            waiting.extend(each.exceptions)

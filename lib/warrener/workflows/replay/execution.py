"""Runs a workflow's code: events go in, and commands come out.

The code gets one event at a time and runs until it must wait. The same events in the same order
therefore always give the same commands.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from contextvars import Context, ContextVar
from typing import Any, NamedTuple

from msgspec.structs import replace

from warrener.errors import InvalidTaskError, WarrenerError
from warrener.protocol.message import Message
from warrener.runtime.failures import describe
from warrener.workflows import events
from warrener.workflows.blobs import Packed, body_of, decode_value, pack
from warrener.workflows.errors import MismatchError, NondeterminismError, StepFailedError
from warrener.workflows.events import Command, Event, Transition
from warrener.workflows.replay.cpu_limit import CpuLimitError
from warrener.workflows.replay.deadlines import moves_clock
from warrener.workflows.replay.futures import SignalFuture, StepFuture, causes_of
from warrener.workflows.replay.generators import AbandonedGenerators
from warrener.workflows.replay.guard import Guard
from warrener.workflows.replay.loop import ReplayLoop
from warrener.workflows.replay.recording import BlobCheck, Recording, Wait
from warrener.workflows.replay.signals import SignalBuffer
from warrener.workflows.replay.values import RecordedValues

Code = Callable[[bytes], Awaitable[Any]]
"""A workflow's `run`, taking its input still encoded."""

MAX_OPEN_STEPS = 250_000
"""Per run. When a run is terminated, all its open steps' ids must fit in one journal entry."""

current: ContextVar["Execution | None"] = ContextVar("warrener_execution", default=None)


class ContinueAsNew(BaseException):
    """Not an `Exception`, so that the workflow's own handlers do not catch it."""

    def __init__(self, input: Any) -> None:
        self.input = input


class Replayed(NamedTuple):
    """What is left to do after a transition has been replayed."""

    new_values: list[events.RecordValue]
    blob_checks: list[BlobCheck]


class Execution:
    """One run's suspended code. `replay` its recorded transitions, then `advance` it."""

    def __init__(self, code: Code, id: str, token: str, guard: Guard) -> None:
        self.id = id
        self.token = token
        self.loop = ReplayLoop(self.timer)  # type: ignore[abstract]  # it has no sockets
        self.blobs: dict[str, bytes] = {}
        """The caller puts an event's blob here, and afterwards takes its commands' blobs."""
        self.error: BaseException | None = None
        self.guard: Guard | None = guard
        self.values = RecordedValues()
        self._code = code
        self._input = b"null"
        self._context = Context()
        self._context.run(current.set, self)
        self._main: asyncio.Task[Any] | None = None
        self._pending: dict[int, StepFuture] = {}
        self._signals = SignalBuffer()
        self._taken: list[SignalFuture] = []
        self._generators = AbandonedGenerators()
        self._cleaning: list[asyncio.Task[Any]] = []
        self._next_step = 1
        self._ahead = 0.0  # seconds by which early timers put the run's clock before the real one
        self._commands: list[Command] = []
        self._recording: Recording | None = None
        self._closed = False

    def advance(self, event: Event, at: float, before: Sequence[Command] = ()) -> list[Command]:
        """Apply an event that happened at the Unix time `at`, and return the code's commands.

        `before` is what the code issued if it had this event earlier. Values in it are reused.
        """
        commands: list[Command] = []
        self._commands = commands
        if self._closed:
            return commands
        self.values.begin(before, self.replaying)
        clock, pending = self.loop.now, self._pending.get(getattr(event, "step", 0))
        with self.loop.entered(), self._generators.tracked():
            self._context.run(self._apply, event, at)
            try:
                with nullcontext() if self._recording else self.guard or nullcontext():
                    self._run_until_idle(before)
                if self._main and self._main.done() and all(t.done() for t in self._cleaning):
                    self._finish(self._main)
            except WarrenerError as error:
                if isinstance(error, CpuLimitError | NondeterminismError):
                    commands.clear()  # They would differ at each replay.
                self._fail(error)
        self._commands = []
        is_timer = pending and isinstance(pending.command, events.StartTimer)
        if not (is_timer or moves_clock(event, commands)):
            self.loop.now = clock
        if commands and isinstance(commands[-1], events.Finish | events.Continue):
            self.close()
        return commands

    def replay(self, transition: Transition, recorded: Sequence[Command] = ()) -> Replayed:
        """Apply a recorded event. Raises `MismatchError` if the code issues other commands."""
        recorded = recorded or transition.commands
        self._recording = recording = Recording(recorded)
        if transition.rules == 1:  # It has got this far as it is, so it may finish.
            self.guard = None
        try:
            issued = self.advance(transition.event, transition.clock, recorded)
            self.values.end()
            recording.check(issued)
            self.values.check()
        except MismatchError as error:
            error.is_outdated = self.values.is_outdated
            raise
        finally:
            self._recording = None
            self.blobs.clear()
        for command in recorded:
            self._next_step = max(self._next_step, (getattr(command, "step", 0) or 0) + 1)
        return Replayed(self.values.added, recording.blob_checks)

    def close(self) -> None:
        """End the suspended code. Call this before discarding an unfinished execution."""
        if not self._closed:
            self._closed = True
            with self._generators.tracked():
                self._context.run(self.loop.close)
            self._generators.close()

    # What the methods of `Workflow` call

    @property
    def replaying(self) -> bool:
        return self._recording is not None or self._closed

    def next_number(self) -> int:
        """In a replay, a step gets its number from the journal instead."""
        if self._recording:
            return 0
        self._next_step += 1
        return self._next_step - 1

    def issue(self, command: Wait, payload: Any = None) -> StepFuture:
        if len(self._pending) >= MAX_OPEN_STEPS:
            raise InvalidTaskError(
                f"a run can have {MAX_OPEN_STEPS:,} steps under way; share them among children"
            )
        command = self._emit(command, payload)
        kind = SignalFuture if isinstance(command, events.AwaitSignal) else StepFuture
        pending = self._pending[command.step] = kind(self.loop, command, self.cancel_step)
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
        if isinstance(loser, SignalFuture) and loser.signal is not None:
            self._signals.put_back(str(getattr(loser.command, "name", "")), loser.signal)
            loser.signal = None
            self._deliver_signals()

    def cancel_step(self, step: int) -> None:
        if self._pending.pop(step, None) is not None:
            self._commands.append(events.CancelStep(step))

    def record(self, source: str, make: Callable[[], Packed | None], step: int) -> Packed | None:
        """The value that was recorded here, or else a new one, if `make` gives one."""
        with self.guard.suspended() if self.guard else nullcontext():
            value = self.values.value(source, make)
        if value is not None:
            self._commands.append(events.RecordValue(step, value, source))
        return value

    def version(self, name: str, newest: int) -> int:
        return self.values.version(name, newest, self._commands.append)

    def _emit(self, command: Wait, payload: Any) -> Wait:
        if self._recording:
            command = self._recording.match(command, payload)
        self._commands.append(command)
        return command

    def _run_until_idle(self, recorded: Sequence[Command]) -> None:
        self.loop.run_until_idle()
        if self._recording:
            for command in recorded:
                if isinstance(command, events.CloseGenerator):
                    self._clean_up(self._generators.take(command.name))
            return
        while abandoned := self._generators.take_all():
            for name, generator in abandoned.items():
                self._commands.append(events.CloseGenerator(name))
                self._clean_up(generator)

    def _clean_up(self, generator: Any) -> None:
        if generator is not None:
            task = self._context.run(self.loop.create_task, generator.aclose())
            self._cleaning = [*(each for each in self._cleaning if not each.done()), task]
            self.loop.run_until_idle()

    def _apply(self, event: Event, at: float) -> None:
        if isinstance(event, events.Continued):
            self._next_step, self._ahead = max(self._next_step, event.next_step), event.ahead
            self._signals = SignalBuffer(event.signals)
        if not isinstance(event, events.Resumed):  # the events after it may keep their old times
            self.loop.now = max(self.loop.now, at + self._ahead)
        match event:
            case events.Completed() | events.Failed():
                if (pending := self._pending.pop(event.step, None)) is not None:
                    self._resolve(pending, event, at)
            case events.Started() | events.Continued():
                self._input = self._body(event.input)
                self._main = self.loop.create_task(self._code(self._input))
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
        if isinstance(command, events.StartTimer):  # Its length is the journal's, not the code's.
            self.loop.now = max(self.loop.now, pending.issued_at + command.seconds)
            self._ahead = max(self._ahead, pending.issued_at + command.seconds - at)
        try:
            pending.set_result(decode_value(self._body(end.value)))
        except InvalidTaskError as error:
            pending.fail(f"its result cannot be read: {error}", type(error).__name__)

    def _issue_again(self, step: int) -> None:
        if (pending := self._pending.pop(step, None)) is None:
            raise MismatchError("it no longer waits for that step", step)
        command = self._emit(replace(pending.command, step=self.next_number()), None)
        pending.command, pending.issued_at = command, self.loop.now
        self._pending[command.step] = pending

    def _deliver_signals(self) -> None:
        for step, signal in self._signals.matches(self._pending.__contains__):
            pending = self._pending.pop(step)
            assert isinstance(pending, SignalFuture)
            pending.signal = signal
            pending.set_result(signal[1])
            self._taken.append(pending)
            self._commands.append(events.TakeSignal(step, signal[0]))

    def _body(self, value: Packed) -> bytes:
        return body_of(value.blob, self.blobs.pop(value.blob)) if value.blob else bytes(value.json)

    def _finish(self, main: asyncio.Task[Any]) -> None:
        if main.cancelled():
            for step in list(self._pending):
                self.cancel_step(step)
            self._commands.append(events.Finish("cancelled"))
        elif (error := main.exception()) is None:
            self._commands.append(events.Finish("completed", pack(main.result(), self.blobs)))
        elif request := _continuation_in(error):
            self._continue(pack(request.input, self.blobs))
        else:
            self._fail(error)

    def _continue(self, input: Packed) -> None:
        for step, pending in list(self._pending.items()):
            if isinstance(pending.command, events.StartTimer | events.AwaitSignal):
                self.cancel_step(step)
        taken = (each.signal[0] for each in self._taken if each.signal and not each.is_read)
        unread, early = self._signals.unread(taken), self._signals.early()
        self._commands.append(events.Continue(input, unread, early, self._ahead))

    def _fail(self, error: BaseException) -> None:
        self.error = error
        steps = (each.step for each in causes_of(error) if isinstance(each, StepFailedError))
        step = min(steps, default=None)
        reason = describe(error, Message(self._input))  # It masks the secrets in the input.
        self._commands.append(events.Finish("failed", error=reason, step=step))


def child_id(parent: str, token: str, step: int) -> str:
    """The id of a child that was started without one."""
    return f"{parent[:200]}/{step}-{token[:6]}"


def _continuation_in(error: BaseException) -> ContinueAsNew | None:
    """A task group wraps the request. If a real error is beside it, the run fails."""
    if isinstance(error, BaseExceptionGroup):
        requests = [_continuation_in(each) for each in error.exceptions]
        return requests[0] if all(requests) else None
    return error if isinstance(error, ContinueAsNew) else None

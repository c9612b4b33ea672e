"""The replay core: a workflow's code and its events go in, and commands come out.

It knows no store and no broker. Code is given one event at a time and runs until it must wait,
so the same events in the same order always give each step the same number.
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
from warrener.workflows.blobs import Packed, body_of, pack, read_any
from warrener.workflows.errors import MismatchError, StepFailedError
from warrener.workflows.events import Command, Event, Move, Work
from warrener.workflows.loop import Future, ReplayLoop
from warrener.workflows.mismatch import check_same
from warrener.workflows.overrun import OverrunError
from warrener.workflows.signals import Mailbox

Code = Callable[[bytes], Awaitable[Any]]
"""A workflow, given the body of its input."""

MOST_UNDER_WAY = 250_000
"""Steps of one run. If it is stopped, the ids of them all must fit in one journal entry."""

current: ContextVar["Execution | None"] = ContextVar("warrener_execution", default=None)


class Pending(Future):
    """A step or a signal that the code can await. Cancelling it withdraws the command."""

    def __init__(self, execution: "Execution", command: Work | events.AwaitSignal) -> None:
        super().__init__(execution.loop)
        self.command = command
        self.issued_at = execution.loop.now
        self.signal: tuple[str, Any] | None = None
        self._execution = execution

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self._execution.drop(self.command.step)
        return cancelled

    def fail(self, reason: str, error_type: str) -> None:
        type = getattr(self.command, "type", "a timer")
        self.set_exception(StepFailedError(self.command.step, type, reason, error_type))


class Execution:
    """One run's code, paused where it waits. `replay` the past moves, then `advance`."""

    def __init__(self, code: Code, id: str, token: str) -> None:
        self.id = id
        self.token = token
        self.loop = ReplayLoop(self.timer)  # type: ignore[abstract]  # it has no sockets
        self.blobs: dict[str, bytes] = {}
        """Put `blob_in(event)` here before an event; take those of its commands after it."""
        self.error: BaseException | None = None
        self._code = code
        self._context = Context()
        self._context.run(current.set, self)
        self._main: asyncio.Task[Any] | None = None
        self._pending: dict[int, Pending] = {}
        self._mailbox = Mailbox()
        self._versions: dict[str, int] = {}
        self._next_step = 1
        self._lead = 0.0  # how far timers have carried the run ahead of the wall clock
        self._commands: list[Command] = []
        self._past: Move | None = None
        self._recorded: defaultdict[str, deque[Packed]] = defaultdict(deque)
        self._closed = False

    def advance(self, event: Event, at: float, before: Sequence[Command] = ()) -> list[Command]:
        """Give the code an event, which happened at the Unix time `at`.

        If it has had this event `before`, it gets the values that it recorded then.
        """
        commands: list[Command] = []
        self._commands = commands
        if self._closed:
            return commands
        self._recorded.clear()
        for command in before:
            if isinstance(command, events.Record):
                self._recorded["" if self._past else command.source].append(command.value)
        with self.loop.entered():
            self._context.run(self._apply, event, at)
            try:
                self.loop.run_until_idle()
                if self._main is not None and self._main.done():
                    self._finish(self._main)
            except WarrenerError as error:
                if isinstance(error, OverrunError):  # how far it got is a matter of chance
                    commands.clear()
                self._fail(error)
        self._commands = []
        if commands and isinstance(commands[-1], events.Finish):
            self.close()
        return commands

    def replay(self, move: Move) -> None:
        """Give it an old event. Raises `MismatchError` unless it answers as it did then."""
        self._past = move
        try:
            check_same(move.commands, self.advance(move.event, move.clock, move.commands))
        finally:
            self._past = None
            self.blobs.clear()

    def close(self) -> None:
        """Call this before letting go of an unfinished one."""
        if not self._closed:
            self._closed = True
            self._context.run(self.loop.close)

    # For the code

    @property
    def replaying(self) -> bool:
        return self._past is not None or self._closed

    def number(self) -> int:
        self._next_step += 1
        return self._next_step - 1

    def issue(self, command: Work | events.AwaitSignal) -> Pending:
        if len(self._pending) >= MOST_UNDER_WAY:
            raise InvalidTaskError(
                f"a run can have {MOST_UNDER_WAY:,} steps under way; share them among children"
            )
        self._commands.append(command)
        pending = self._pending[command.step] = Pending(self, command)
        return pending

    def timer(self, seconds: float, name: str | None = None) -> Pending:
        if not 0 <= seconds < float("inf"):
            raise InvalidTaskError(f"a timer takes 0 or more seconds, not {seconds!r}")
        return self.issue(events.StartTimer(self.number(), float(seconds), name))

    def signal(self, name: str) -> Pending:
        pending = self.issue(events.AwaitSignal(self.number(), name))
        self._mailbox.wait(name, pending.command.step)
        self._deliver_signals()
        return pending

    def put_back(self, loser: asyncio.Future[Any]) -> None:
        """A signal that lost a race is kept for the next wait."""
        if isinstance(loser, Pending) and loser.signal is not None:
            self._mailbox.put_back(str(getattr(loser.command, "name", "")), loser.signal)
            loser.signal = None
            self._deliver_signals()

    def drop(self, step: int) -> None:
        if self._pending.pop(step, None) is not None:
            self._commands.append(events.Drop(step))

    def record(self, make: Callable[[], Any]) -> Any:
        # After a resume the code may take another path, so a value must be of the same source.
        source = getattr(make, "__qualname__", type(make).__name__)
        recorded = self._recorded["" if self._past else source]
        value = recorded.popleft() if recorded else pack(make(), {})
        if value.blob:
            raise InvalidTaskError("record() takes small JSON; make this value in a step")
        self._commands.append(events.Record(self.number(), value, source))
        return read_any(bytes(value.json))

    def version(self, name: str, newest: int) -> int:
        if name not in self._versions:
            if self._past is None:
                self._versions[name] = newest
                self._commands.append(events.Version(name, newest))
            else:
                marks = (c for c in self._past.commands if isinstance(c, events.Version))
                self._versions[name] = next((m.version for m in marks if m.name == name), 0)
        return self._versions[name]

    def _apply(self, event: Event, at: float) -> None:
        if not isinstance(event, events.Resumed):  # what follows it may keep its old time
            self.loop.now = max(self.loop.now, at + self._lead)
        match event:
            case events.Completed() | events.Failed():
                if (pending := self._pending.pop(event.step, None)) is not None:
                    self._settle(pending, event, at)
            case events.Started():
                self._main = self.loop.create_task(self._code(self._body(event.input)))
            case events.Signalled():
                self._mailbox.add(event, read_any(self._body(event.value)))
                self._deliver_signals()
            case events.Cancelled() if self._main is not None:
                self._main.cancel()
            case events.Resumed():
                self._next_step = event.next_step
            case events.Retried():
                self._issue_again(event.step)

    def _settle(self, pending: Pending, end: events.Completed | events.Failed, at: float) -> None:
        command = pending.command
        if isinstance(end, events.Failed):
            return pending.fail(end.error, end.error_type)
        if isinstance(command, events.StartTimer):
            self.loop.now = max(self.loop.now, pending.issued_at + command.seconds)
            self._lead = max(self._lead, pending.issued_at + command.seconds - at)
        try:
            pending.set_result(read_any(self._body(end.value)))
        except InvalidTaskError as error:
            pending.fail(f"its result cannot be read: {error}", type(error).__name__)

    def _issue_again(self, step: int) -> None:
        if (pending := self._pending.pop(step, None)) is None:
            raise MismatchError(f"the code no longer waits for step {step}")
        command = replace(pending.command, step=self.number())
        pending.command, pending.issued_at = command, self.loop.now
        self._pending[command.step] = pending
        self._commands.append(command)

    def _deliver_signals(self) -> None:
        for step, signal in self._mailbox.matches(self._pending.__contains__):
            pending = self._pending.pop(step)
            pending.signal = signal
            pending.set_result(signal[1])
            self._commands.append(events.TakeSignal(step, signal[0]))

    def _body(self, value: Packed) -> bytes:
        return body_of(value.blob, self.blobs.pop(value.blob)) if value.blob else bytes(value.json)

    def _finish(self, main: asyncio.Task[Any]) -> None:
        if main.cancelled():
            for step in list(self._pending):
                self.drop(step)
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
    """For a child that is given none."""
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

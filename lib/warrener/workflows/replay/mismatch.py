"""Compares the commands that code issues in a replay with those in its journal."""

from itertools import zip_longest

from warrener.workflows import events
from warrener.workflows.errors import MismatchError
from warrener.workflows.events import Command


def check_same(recorded: list[Command], issued: list[Command]) -> None:
    for then, now in zip_longest(_without_versions(recorded), _without_versions(issued)):
        if then is None or now is None or _identity(then) != _identity(now):
            was, has = _describe(then), _describe(now)
            step = getattr(then, "step", None) or getattr(now, "step", None)
            raise MismatchError(
                f"the code no longer matches the journal{f' at step {step}' if step else ''}: "
                f"it used to {was}, and now would {has}{' with other input' * (was == has)}. "
                "Restore the code, or guard the change with self.version(...), and resume the run"
            )


def _identity(command: Command) -> tuple[object, ...]:
    """The parts of a command that must match. Limits, policies and durations may change."""
    match command:
        case events.RunTask() | events.RunChild():
            return type(command), command.type, command.input
        case events.AwaitSignal():
            return type(command), command.name
        case events.CancelStep() | events.TakeSignal():
            return type(command), command.step
        case events.Finish():
            return type(command), command.state
    return (type(command),)


def _without_versions(commands: list[Command]) -> list[Command]:
    return [each for each in commands if not isinstance(each, events.RecordVersion)]


def _describe(command: Command | None) -> str:
    match command:
        case events.RunTask():
            return f"run the task {command.type!r}"
        case events.RunChild():
            return f"start the child {command.type!r}"
        case events.StartTimer():
            return "start a timer"
        case events.AwaitSignal():
            return f"wait for the signal {command.name!r}"
        case events.TakeSignal():
            return f"give step {command.step} its signal"
        case events.RecordValue():
            return "record a value"
        case events.CancelStep():
            return f"cancel step {command.step}"
        case events.Finish():
            return f"end as {command.state}" + (f" ({command.error})" if command.error else "")
    return "wait"

"""Matches the commands that code issues in a replay with those of one recorded transition."""

from collections import defaultdict, deque
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from msgspec.structs import replace

from warrener.workflows import events
from warrener.workflows.blobs import decode_value
from warrener.workflows.errors import MismatchError
from warrener.workflows.events import Command, RunChild, RunTask
from warrener.workflows.replay.defaults import difference

Wait = events.StartStep | events.AwaitSignal


class BlobCheck(NamedTuple):
    """A step whose recorded input has to be fetched before it can be compared."""

    step: RunTask | RunChild
    payload: Any

    def verify(self, recorded: Any) -> None:
        if found := difference(recorded, self.payload):
            raise _input_mismatch(self.step, found)


class Recording:
    """Steps are matched by what they are, so their order within a transition does not matter."""

    def __init__(self, commands: Sequence[Command]) -> None:
        self.blob_checks: list[BlobCheck] = []
        self._commands = commands
        self._unmatched: dict[int, Wait] = {}
        self._alike: defaultdict[object, deque[int]] = defaultdict(deque)
        self._error: MismatchError | None = None
        self._unexpected: list[Command] = []
        for each in commands:
            if isinstance(each, Wait):
                self._unmatched[each.step] = each
                self._alike[_kind(each)].append(each.step)
                if isinstance(each, RunTask | RunChild):
                    self._alike[_kind_and_input(each)].append(each.step)

    def match(self, command: Wait, payload: Any) -> Wait:
        """The command with the journal's number, input and length. `check` reports a mismatch."""
        if isinstance(command, RunTask | RunChild):
            old = self._take(_kind_and_input(command)) or self._take_changed(command, payload)
        else:
            old = self._take(_kind(command))
        if old is None:
            self._unexpected.append(command)
            return command
        if isinstance(old, RunTask | RunChild):  # A resume sends it with today's limits.
            return replace(command, step=old.step, input=old.input)
        return old

    def check(self, issued: Sequence[Command]) -> None:
        """Raise `MismatchError` unless `issued` is all that was recorded, and nothing else."""
        if self._error:
            raise self._error
        missing = [*self._unmatched.values(), *_surplus(self._commands, issued)]
        unexpected = [*self._unexpected, *_surplus(issued, self._commands)]
        if missing or unexpected:
            then, now = next(iter(missing), None), next(iter(unexpected), None)
            step = getattr(then, "step", None) or getattr(now, "step", None)
            was, has = _describe(then), _describe(now)
            raise MismatchError(f"it used to {was}, and now would {has}", step)

    def _take(self, key: object) -> Wait | None:
        steps = self._alike[key]
        while steps:
            if found := self._unmatched.pop(steps.popleft(), None):
                return found
        return None

    def _take_changed(self, command: RunTask | RunChild, payload: Any) -> Wait | None:
        if isinstance(old := self._take(_kind(command)), RunTask | RunChild):
            if old.input.blob:
                self.blob_checks.append(BlobCheck(old, deepcopy(payload)))
            elif found := difference(decode_value(bytes(old.input.json)), payload):
                self._error = self._error or _input_mismatch(old, found)
        return old


def _input_mismatch(step: RunTask | RunChild, found: str) -> MismatchError:
    return MismatchError(f"it used to {_describe(step)} with other input: {found}", step.step)


def _kind(command: Wait) -> object:
    if isinstance(command, events.StartTimer):
        return events.StartTimer
    return type(command), command.name if isinstance(command, events.AwaitSignal) else command.type


def _kind_and_input(command: RunTask | RunChild) -> object:
    return _kind(command), bytes(command.input.json), command.input.blob


def _surplus(these: Sequence[Command], those: Sequence[Command]) -> list[Command]:
    """The cancellations, taken signals and endings that are in `these` but not in `those`."""
    known = set(map(_effect, those))
    return [each for each in these if (effect := _effect(each)) and effect not in known]


def _effect(command: Command) -> object:
    match command:
        case events.CancelStep() | events.TakeSignal():
            return type(command), command.step
        case events.Finish():
            return command.state
        case events.Continue():
            return events.Continue
    return None


def _describe(command: Command | None) -> str:
    match command:
        case RunTask():
            return f"run the task {command.type!r}"
        case RunChild():
            return f"start the child {command.type!r}"
        case events.StartTimer():
            return "start a timer"
        case events.AwaitSignal():
            return f"wait for the signal {command.name!r}"
        case events.TakeSignal():
            return f"give step {command.step} its signal"
        case events.CancelStep():
            return f"cancel step {command.step}"
        case events.Continue():
            return "continue as new"
        case events.Finish():
            return f"end as {command.state}" + (f" ({command.error})" if command.error else "")
    return "wait"

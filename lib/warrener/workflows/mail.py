"""The messages that a run gets, and those that its moves call for."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol.message import (
    MAX_DELAY,
    REPLY_TO,
    RETRY,
    TIME_LIMIT,
    Message,
    check_id,
    new_id,
)
from warrener.task import Task
from warrener.workflows import events
from warrener.workflows.blobs import Packed
from warrener.workflows.events import Event, Move
from warrener.workflows.run import Run
from warrener.workflows.steps.protocol import BLOB, RUN, SENT, STEP_OF, TOKEN, step_id

REST = "warrener-rest"  # milliseconds still to wait, beyond the longest delay that a broker holds

_LONGEST_REST = 2**52  # over 100,000 years; a header's number has a limit
_read_event = msgspec.json.Decoder(Event).decode


class Letter(NamedTuple):
    queue: str
    message: Message
    delay: float = 0


class News(NamedTuple):
    """An event on its way to a run."""

    task: Task[Any]
    run: str
    token: str | None
    event: Event
    cause: str

    @property
    def is_request(self) -> bool:
        """It is somebody's wish, and not what the run's own work gave rise to."""
        return self.token is None and not isinstance(self.event, events.Stashed)


def read(task: Task[Any]) -> News:
    message = task.message
    try:
        event = _read_event(message.body)
    except msgspec.DecodeError as error:
        raise InvalidTaskError(f"this is not news for a run: {error}") from None
    run, token = check_id(message.headers[RUN]), message.headers.get(TOKEN)
    return News(task, run, token, event, message.id or new_id())


def tell(
    type: str, run: str, event: Event, token: str | None = None, delay: float = 0, id: str = ""
) -> Letter:
    headers = {RUN: run} if token is None else {RUN: run, TOKEN: token}
    return after(delay, type, Message(msgspec.json.encode(event), id or new_id(), headers))


def after(delay: float, queue: str, message: Message) -> Letter:
    if delay > MAX_DELAY or REST in message.headers:
        rest = min(max(delay - MAX_DELAY, 0) * 1000, _LONGEST_REST)
        message = message.with_headers({REST: int(rest) or None})
    return Letter(queue, message, max(0, min(delay, MAX_DELAY)))


def answer(parent: events.Parent, finish: events.Finish) -> Letter:
    event: Event = events.Completed(parent.step, finish.value)
    if finish.state != "completed":
        event = events.Failed(parent.step, finish.error or f"it was {finish.state}", finish.state)
    return tell(parent.type, parent.run, event, parent.token)


def notice(run: Run) -> Letter | None:
    """For the client that waits, if the unsaved moves have stopped the run."""
    history = run.history
    if not history.notify or history.state in ("pending", "running"):
        return None
    if not any(map(events.changes_state, run.unsaved)):
        return None
    return Letter(history.notify, Message(msgspec.json.encode(history.finish), run.id))


def letters_for(type: str, run: Run, move: Move, again: bool) -> Iterator[Letter]:
    """What a recorded move still calls for. With `again`, it may have been sent before."""
    history, event = run.history, move.event
    waited = time.time() - move.at if again else 0
    if isinstance(event, events.Started) and event.time_limit and not history.finish:
        end = events.Terminated(f"it passed its time limit of {event.time_limit:g} s", "timed_out")
        yield tell(type, run.id, end, run.token, event.time_limit - waited)
    if isinstance(event, events.Resumed):
        for stashed in event.resend:
            yield tell(type, run.id, stashed.event, run.token, id=stashed.id)
    for command in move.commands:
        match command:
            case events.RunTask(step) if step in history.open:
                yield Letter(command.type, _task(type, run, command, again))
            case events.StartTimer(step, seconds) if step in history.open:
                left = seconds - waited - (move.at - move.clock)
                yield tell(type, run.id, events.Completed(step), run.token, left)
            case events.RunChild():  # even if it was dropped: its cancellation looks for it
                parent = events.Parent(type, run.id, run.token, command.step)
                start = events.Started(command.input, command.time_limit, parent)
                first = events.Adopted(parent) if command.again else start
                yield tell(command.type, command.id, first)
            case events.Drop(step) if isinstance(
                child := history.issued.get(step), events.RunChild
            ):
                stop: Event = events.Cancelled(run.token)
                if isinstance(event, events.Terminated):
                    stop = events.Terminated("its parent was stopped", by=run.token)
                yield tell(child.type, child.id, stop)
    ends = history.finish in move.commands[-1:] or isinstance(event, events.Adopted)
    if ends and history.parent and history.finish:
        yield answer(history.parent, history.finish)


def blobs_for(run: Run, move: Move) -> Iterator[tuple[str, Packed]]:
    """The values that a move sends, each with the run that will look for it."""
    for command in move.commands:
        if isinstance(command, events.RunTask):
            yield run.id, command.input
        elif isinstance(command, events.RunChild):
            yield command.id, command.input
        elif isinstance(command, events.Finish):
            yield run.id, command.value
            if run.history.parent:
                yield run.history.parent.run, command.value


def _task(type: str, run: Run, task: events.RunTask, again: bool) -> Message:
    headers: dict[str, Any] = {REPLY_TO: type, STEP_OF: run.id}
    if not again:
        headers[SENT] = int(time.time() * 1000)
    if task.input.blob:
        headers[BLOB] = task.input.blob
    if task.time_limit:
        headers[TIME_LIMIT] = max(1, round(task.time_limit * 1000))
    if task.retry:
        headers[RETRY] = msgspec.json.encode(task.retry).decode()
    return Message(bytes(task.input.json), step_id(run.token, task.step), headers)

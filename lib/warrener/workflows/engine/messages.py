"""Reads the messages that a run receives, and builds those that its transitions send."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol.message import MAX_DELAY, REPLY_TO, Message, check_id, new_id
from warrener.task import Task
from warrener.workflows import events
from warrener.workflows.blobs import Packed
from warrener.workflows.events import Event, Transition
from warrener.workflows.replay.run import Run
from warrener.workflows.steps import protocol
from warrener.workflows.steps.protocol import BLOB, RUN, SENT, STEP_OF, TOKEN

# Milliseconds still to wait, when a timer is longer than the broker's longest delay.
REMAINING = "warrener-rest"

_MAX_REMAINING = 2**52  # over 100,000 years, and still fits in a header
_read_event = msgspec.json.Decoder(Event).decode


class OutgoingMessage(NamedTuple):
    queue: str
    message: Message
    delay: float = 0


class IncomingEvent(NamedTuple):
    """An event for a run, with the task that delivered it."""

    task: Task[Any]
    run: str
    token: str | None
    event: Event
    cause: str

    @property
    def is_request(self) -> bool:
        """True if a client or a parent run sent it."""
        return self.token is None and not isinstance(self.event, events.Stashed)


def decode(task: Task[Any]) -> IncomingEvent:
    message = task.message
    try:
        event = _read_event(message.body)
    except msgspec.DecodeError as error:
        raise InvalidTaskError(f"this is not an event for a run: {error}") from None
    run, token = check_id(message.headers[RUN]), message.headers.get(TOKEN)
    return IncomingEvent(task, run, token, event, message.id or new_id())


def for_run(
    type: str, run: str, event: Event, token: str | None = None, delay: float = 0, id: str = ""
) -> OutgoingMessage:
    headers = {RUN: run} if token is None else {RUN: run, TOKEN: token}
    return delayed(delay, type, Message(msgspec.json.encode(event), id or new_id(), headers))


def delayed(delay: float, queue: str, message: Message) -> OutgoingMessage:
    if delay > MAX_DELAY or REMAINING in message.headers:
        remaining = min(max(delay - MAX_DELAY, 0) * 1000, _MAX_REMAINING)
        message = message.with_headers({REMAINING: int(remaining) or None})
    return OutgoingMessage(queue, message, max(0, min(delay, MAX_DELAY)))


def reply_to_parent(parent: events.Parent, finish: events.Finish) -> OutgoingMessage:
    event: Event = events.Completed(parent.step, finish.value)
    if finish.state != "completed":
        event = events.Failed(parent.step, finish.error or f"it was {finish.state}", finish.state)
    return for_run(parent.type, parent.run, event, parent.token)


def finish_notification(run: Run) -> OutgoingMessage | None:
    """The message for a waiting client, if the unsaved transitions end or pause the run."""
    history = run.history
    if not history.notify or history.state in ("pending", "running"):
        return None
    if not any(map(events.changes_state, run.unsaved)):
        return None
    return OutgoingMessage(history.notify, Message(msgspec.json.encode(history.finish), run.id))


def sent_by(type: str, run: Run, transition: Transition, again: bool) -> Iterator[OutgoingMessage]:
    """What a recorded transition still has to send. `again` means that it may be a repeat."""
    history, event = run.history, transition.event
    waited = time.time() - transition.at if again else 0
    if isinstance(event, events.Started) and event.time_limit and not history.finish:
        end = events.Terminated(f"it passed its time limit of {event.time_limit:g} s", "timed_out")
        yield for_run(type, run.id, end, run.token, event.time_limit - waited)
    if isinstance(event, events.Resumed):
        for stashed in event.resend:
            yield for_run(type, run.id, stashed.event, run.token, id=stashed.id)
    for command in transition.commands:
        match command:
            case events.RunTask(step) if step in history.open:
                yield OutgoingMessage(command.type, _task_message(type, run, command, again))
            case events.StartTimer(step, seconds) if step in history.open:
                left = seconds - waited - (transition.at - transition.clock)
                yield for_run(type, run.id, events.Completed(step), run.token, left)
            case events.RunChild():  # even a cancelled child, as its `Cancelled` event needs a run
                parent = events.Parent(type, run.id, run.token, command.step)
                start = events.Started(command.input, command.time_limit, parent)
                first = events.Adopted(parent) if command.again else start
                yield for_run(command.type, command.id, first)
            case events.CancelStep(step) if isinstance(
                child := history.issued.get(step), events.RunChild
            ):
                stop: Event = events.Cancelled(run.token)
                if isinstance(event, events.Terminated):
                    stop = events.Terminated("its parent was stopped", by=run.token)
                yield for_run(child.type, child.id, stop)
    ends = history.finish in transition.commands[-1:] or isinstance(event, events.Adopted)
    if ends and history.parent and history.finish:
        yield reply_to_parent(history.parent, history.finish)


def values_to_send(run: Run) -> Iterator[tuple[str, Packed]]:
    """The values in the unsaved transitions, each with the id of the run that will load it."""
    for command in (each for transition in run.unsaved for each in transition.commands):
        if isinstance(command, events.RunTask):
            yield run.id, command.input
        elif isinstance(command, events.RunChild):
            yield command.id, command.input
        elif isinstance(command, events.Finish):
            yield run.id, command.value
            if run.history.parent:
                yield run.history.parent.run, command.value


def _task_message(type: str, run: Run, task: events.RunTask, again: bool) -> Message:
    headers = {REPLY_TO: type, STEP_OF: run.id, **protocol.option_headers(task)}
    if not again:
        headers[SENT] = int(time.time() * 1000)
    if task.input.blob:
        headers[BLOB] = task.input.blob
    return Message(bytes(task.input.json), protocol.step_id(run.token, task.step), headers)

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
from warrener.workflows.replay.deadlines import SHORTEST
from warrener.workflows.replay.run import Run
from warrener.workflows.replay.sequencer import timed_out
from warrener.workflows.steps import protocol
from warrener.workflows.steps.protocol import AT, BLOB, RUN, SENT, STEP_OF, TOKEN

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
    at: float
    """When it happened. It is 0 if the message does not say."""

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
    return IncomingEvent(task, run, token, event, message.id or new_id(), message.number(AT) / 1e6)


def for_run(
    type: str,
    run: str,
    event: Event,
    token: str | None = None,
    delay: float = 0,
    id: str = "",
    at: float = 0,
) -> OutgoingMessage:
    headers: dict[str, Any] = {RUN: run} if token is None else {RUN: run, TOKEN: token}
    if at:
        headers |= protocol.stamp(at)
    return delayed(delay, type, Message(msgspec.json.encode(event), id or new_id(), headers))


def delayed(delay: float, queue: str, message: Message) -> OutgoingMessage:
    if delay > MAX_DELAY or REMAINING in message.headers:
        remaining = min(max(delay - MAX_DELAY, 0) * 1000, _MAX_REMAINING)
        message = message.with_headers({REMAINING: int(remaining) or None})
    return OutgoingMessage(queue, message, max(0, min(delay, MAX_DELAY)))


def reply_to_parent(parent: events.Parent, finish: events.Finish, at: float) -> OutgoingMessage:
    event: Event = events.Completed(parent.step, finish.value)
    if finish.state != "completed":
        event = events.Failed(parent.step, finish.error or f"it was {finish.state}", finish.state)
    return for_run(parent.type, parent.run, event, parent.token, at=at)


def finish_notification(run: Run) -> OutgoingMessage | None:
    """The message for a waiting client, if the unsaved transitions end or pause the run."""
    history = run.history
    if not history.notify or history.reported_state in ("pending", "running"):
        return None
    if not run.changes_state():
        return None
    return OutgoingMessage(history.notify, Message(msgspec.json.encode(history.finish), run.id))


def sent_by(type: str, run: Run, transition: Transition, again: bool) -> Iterator[OutgoingMessage]:
    """What a recorded transition still has to send. `again` means that it may be a repeat."""
    history, event, now = run.history, transition.event, time.time()
    deferred = history.withdrawals.deferred
    match event:
        case events.Started() if history.limit and not history.finish:
            yield for_run(
                type, run.id, timed_out(history.limit), run.token, history.limit.due - now
            )
        case events.Resumed(resend=resend):
            for each in resend:
                yield for_run(type, run.id, each.event, run.token, id=each.id, at=each.at)
        case events.Scheduled(wake_up) if wake_up == history.wake_up:
            yield for_run(type, run.id, wake_up, run.token, wake_up.at - now)
        case events.Released(steps):
            for step in filter(None, map(history.issued.get, steps)):
                yield from _start(type, run, step, transition.at, again)
        case events.Continued(children=children):
            for child in children:
                yield from _start(type, run, child, transition.at, again)
    for command in transition.commands:
        if isinstance(command, events.StartStep) and command.step not in deferred:
            yield from _start(type, run, command, transition.at, again)
        elif isinstance(command, events.CancelStep) and deferred.get(command.step, True):
            yield from _stop(run, history.issued.get(command.step), transition)
    if history.parent and history.finish and not history.withdrawals.is_blocking:
        ends = history.finish in transition.commands[-1:]
        if ends or isinstance(event, events.Adopted | events.Released):
            yield reply_to_parent(history.parent, history.finish, transition.clock)


def _start(
    type: str, run: Run, step: events.StartStep, at: float, again: bool
) -> Iterator[OutgoingMessage]:
    history = run.history
    match step:
        case events.RunTask(number) if number in history.open:
            yield OutgoingMessage(step.type, _task_message(type, run, step, again))
        case events.StartTimer(number) if number in history.open:
            left = history.deadlines.due[number] - time.time()
            delay = left if left > 2 * SHORTEST else 0  # The broker would make it a second.
            yield for_run(type, run.id, events.Completed(number), run.token, delay)
        case events.RunChild():  # even a cancelled child, as its `Cancelled` event needs a run
            parent = events.Parent(type, run.id, run.token, step.step)
            start = events.Started(step.input, step.time_limit, parent)
            yield for_run(
                step.type, step.id, events.Adopted(parent) if step.again else start, at=at
            )


def _stop(
    run: Run, step: events.StartStep | None, transition: Transition
) -> Iterator[OutgoingMessage]:
    """Only a child needs a message. A task's worker looks at the journal."""
    if isinstance(step, events.RunChild):
        stop: Event = events.Cancelled(run.token)
        if isinstance(transition.event, events.Terminated):
            stop = events.Terminated("its parent was stopped", by=run.token)
        yield for_run(step.type, step.id, stop, at=transition.at)


def values_to_send(run: Run) -> Iterator[tuple[str, Packed]]:
    """The values in the unsaved transitions, each with the id of the run that will load it."""
    for command in (each for transition in run.unsaved for each in transition.commands):
        if isinstance(command, events.RunTask | events.Continue):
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

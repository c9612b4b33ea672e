"""Brings a run's code up to date with its journal."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

from warrener.errors import NonCriticalError
from warrener.workflows import events
from warrener.workflows.blobs import body_of, decode_value
from warrener.workflows.errors import MismatchError
from warrener.workflows.events import Event, blob_in
from warrener.workflows.replay.execution import Execution
from warrener.workflows.replay.history import History
from warrener.workflows.replay.recording import BlobCheck
from warrener.workflows.replay.values import Reading

_MAX_SKIPPED_VERSIONS = 3


class Replayer:
    def __init__(
        self,
        id: str,
        new_execution: Callable[[], Execution],
        fetch: Callable[[str, str], Awaitable[bytes]],
    ) -> None:
        self.count = 0
        """How many transitions the code has been through."""
        self._id = id
        self._new_execution = new_execution
        self._fetch = fetch
        self._execution: Execution | None = None

    async def replay(self, history: History, count: int) -> list[events.Amended]:
        """Replay the first `count` transitions. Returns the values that they must now record."""
        try:
            return await self._replay(history, count)
        except MismatchError:
            for reading in _other_readings(history):
                self.close()
                self._execution = self._new_execution()
                self._execution.values.reading = reading
                with suppress(MismatchError):
                    return await self._replay(history, count)
            self.close()
            raise

    async def ready_for(self, event: Event) -> Execution:
        """The code, with the event's blob loaded."""
        execution = self._execution = self._execution or self._new_execution()
        if key := blob_in(event):
            execution.blobs[key] = await self._fetch(self._id, key)
        return execution

    def close(self) -> None:
        if self._execution is not None:
            self._execution.close()
        self._execution, self.count = None, 0

    async def _replay(self, history: History, count: int) -> list[events.Amended]:
        amendments = []
        for index in range(self.count, count):
            transition = history.transitions[index]
            execution = await self.ready_for(transition.event)
            new_values, blob_checks = execution.replay(transition, history.commands_at(index))
            if new_values:
                amendments.append(events.Amended(index, tuple(new_values)))
            for check in blob_checks:
                await self._verify(check)
        self.count = count
        return amendments

    async def _verify(self, check: BlobCheck) -> None:
        step = check.step
        owner, key = step.id if isinstance(step, events.RunChild) else self._id, step.input.blob
        assert key is not None
        with suppress(NonCriticalError):  # A child's input expires with the child.
            check.verify(decode_value(body_of(key, await self._fetch(owner, key))))


def _other_readings(history: History) -> Iterator[Reading]:
    commands = [each for transition in history.transitions for each in transition.commands]
    versions = [each.name for each in commands if isinstance(each, events.RecordVersion)]
    for count in range(1, min(len(versions), _MAX_SKIPPED_VERSIONS) + 1):
        yield Reading(skipped_versions=tuple(versions[-count:]))
    if any(isinstance(each, events.RecordValue) for each in commands):
        yield Reading(by_position=True)

"""What a survey finds. Times are Unix seconds."""

from itertools import zip_longest
from typing import Literal

import msgspec

from warrener.runtime.monitoring.control import Report

State = Literal["no consumer", "trouble", "paused", "working", "idle", "stopped"]


class ScheduleStatus(msgspec.Struct, rename="camel"):
    text: str
    next_run: float | None
    last_run: float | None = None


class WorkerStatus(msgspec.Struct, rename="camel", kw_only=True):
    """One type of task, over all the processes that handle it."""

    type: str
    state: State = "stopped"
    paused: bool = False
    consumers: int = 0
    """As the broker counts them, so with those that do not answer a roll call."""
    ready: int = 0
    running: int = 0
    delayed: int = 0
    suspects: int = 0
    in_line: int | None = 0
    """Ordered tasks behind another of their key. None if MongoDB did not say."""
    stashed: int = 0
    rate: float = 0
    recent_failures: int = 0
    """Retries and stashings in the last five minutes."""
    schedule: ScheduleStatus | None = None
    processes: list[Report] = []

    @property
    def waiting(self) -> int:
        return self.ready + self.delayed + self.suspects + (self.in_line or 0)

    @property
    def silent(self) -> int:
        """Consumers that are not ours, are too busy to answer, or are not allowed to."""
        return max(0, self.consumers - len(self.processes))

    @property
    def done_history(self) -> list[int]:
        return add_histories([each.done_history for each in self.processes])

    @property
    def failed_history(self) -> list[int]:
        return add_histories([each.failed_history for each in self.processes])

    def sum_up(self) -> None:
        """Derive the rest from the counts and the processes' reports."""
        self.running = sum(each.running for each in self.processes)
        self.rate = round(sum(each.rate for each in self.processes), 2)
        self.recent_failures = sum(self.failed_history)
        if self.paused:
            self.state = "paused"
        elif not (self.processes or self.consumers):
            self.state = "no consumer" if self.waiting else "stopped"
        elif self.processes and not any(each.state == "consuming" for each in self.processes):
            self.state = "trouble"
        else:
            self.state = "working" if self.running or self.ready or self.rate else "idle"


class FleetStatus(msgspec.Struct):
    workers: list[WorkerStatus]
    warnings: list[str]
    """What could not be found out, and why."""


def add_histories(histories: list[list[int]]) -> list[int]:
    """They all end now, and began at different times."""
    return [sum(step) for step in zip_longest(*map(reversed, histories), fillvalue=0)][::-1]

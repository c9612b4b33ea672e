"""The status of a fleet and of its workers. Times are Unix seconds."""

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
    """The broker's count, which includes consumers that do not answer a ping."""
    ready: int = 0
    running: int = 0
    delayed: int = 0
    suspects: int = 0
    in_line: int | None = 0
    """Ordered tasks that wait for an earlier one with their key. None if MongoDB is down."""
    stashed: int = 0
    rate: float = 0
    recent_failures: int = 0
    """How many tasks were retried or stashed in the last five minutes."""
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

    def summarize(self) -> None:
        """Work out the state and the totals from the counts and the processes' reports."""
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
    """Which figures are missing, and why."""


def add_histories(histories: list[list[int]]) -> list[int]:
    """Sum histories of different lengths, aligned at their latest samples."""
    return [sum(step) for step in zip_longest(*map(reversed, histories), fillvalue=0)][::-1]

"""When a run's timers are due, computed from its transitions.

A timer counts from the event that led to it, however late the engine heard of that event. But a
step cannot begin until the engine sends it. If an outage makes that late, the delay is the step's
*lag*, and passes on to whatever follows from the step. A time less its lag is when the same thing
would have happened without the outage, so a deadline is not charged for the engine's absence.
"""

import heapq

from warrener.workflows import events
from warrener.workflows.events import Transition

LATE = 2.0
"""Seconds. An event that is heard of later than this was held up by an outage or a backlog."""
SHORTEST = 0.01
"""Seconds that any timer takes. Otherwise a loop of them would keep later events out for ever."""
RUN_LIMIT = 0
"""Stands for the run's time limit among the steps' numbers."""


def moves_clock(event: events.Event, commands: list[events.Command]) -> bool:
    """False for a result that leads to nothing. It may have been let ahead of an overdue timer."""
    is_result = isinstance(event, events.Completed | events.Failed)
    return not is_result or any(isinstance(each, events.StartStep) for each in commands)


class Deadlines:
    def __init__(self) -> None:
        self.clock = 0.0
        """The time of the run's latest event."""
        self.due: dict[int, float] = {}
        self.lags: dict[int, float] = {}
        """Of the open steps and timers that have one."""
        self._heap: list[tuple[float, int]] = []
        self._clock_less_lag = 0.0

    def first(self) -> int | None:
        """The timer that is due first."""
        while self._heap and self._heap[0][1] not in self.due:
            heapq.heappop(self._heap)
        return self._heap[0][1] if self._heap else None

    def set(self, step: int, due: float) -> None:
        self.due[step] = due
        heapq.heappush(self._heap, (due, step))

    def remove(self, step: int) -> None:
        self.due.pop(step, None)
        self.lags.pop(step, None)

    def add(self, transition: Transition) -> None:
        event, at = transition.event, transition.clock
        inherited = event.lag if isinstance(event, events.Continued) else 0.0
        moves = moves_clock(event, transition.commands) or getattr(event, "step", 0) in self.due
        if isinstance(event, events.Completed | events.Failed | events.Retried):
            inherited = self.lags.get(event.step, 0)
            self.remove(event.step)
        if not isinstance(event, events.Resumed):  # The events after it may keep their old times.
            self.clock = max(self.clock, at) if moves else self.clock
            self._clock_less_lag = max(self._clock_less_lag, at - inherited)
        lag = self.lag_at(self.clock)
        sends = any(isinstance(c, events.RunTask | events.RunChild) for c in transition.commands)
        delay = max(transition.at - self.clock, 0) if sends and transition.rules > 1 else 0
        # Ordinary latency is no lag, or a busy run would never reach its time limit.
        latency, delay = (0, delay) if delay > LATE else (delay, 0)
        for command in transition.commands:
            if isinstance(command, events.StartTimer):
                self.set(command.step, self.clock + latency + max(command.seconds, SHORTEST))
                self._set_lag(command.step, lag)
            elif isinstance(command, events.RunTask | events.RunChild):
                self._set_lag(command.step, lag + delay)
            elif isinstance(command, events.CancelStep):
                self.remove(command.step)

    def lag_at(self, at: float) -> float:
        """The lag of what follows from the latest event, if that begins at `at`."""
        return max(at - self._clock_less_lag, 0)

    def send_late(self, step: int, at: float) -> None:
        """Note that a step of the latest transition was kept back until `at`."""
        self._set_lag(step, self.lag_at(at))

    def _set_lag(self, step: int, lag: float) -> None:
        if lag > 0:
            self.lags[step] = lag

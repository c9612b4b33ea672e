"""What a worker's options and settings come to. They are read and checked once, at its start."""

from typing import Any, Self

import msgspec

from warrener.errors import SettingError
from warrener.runtime.validation import check_definition, warn_of_unused_attributes
from warrener.worker import BatchWorker, Worker

_LARGEST_PREFETCH = 65535  # AMQP's limit


class RunConfig(msgspec.Struct, frozen=True):
    slots: int
    """How many handler calls run at once."""
    batch_size: int | None
    time_limit: float
    shutdown_timeout: float

    @property
    def prefetch(self) -> int:
        if self.batch_size is None:
            return self.slots
        # One batch fills while the others are handled.
        return min(self.batch_size * (self.slots + 1), _LARGEST_PREFETCH)

    @classmethod
    def of(cls, worker: Worker[Any]) -> Self:
        check_definition(type(worker))
        warn_of_unused_attributes(worker)
        env = worker.env
        slots = env.integer("SIMULTANEOUS_TASKS", worker.simultaneous_tasks, minimum=1)
        if slots > _LARGEST_PREFETCH:
            raise SettingError(f"SIMULTANEOUS_TASKS must be at most {_LARGEST_PREFETCH}.")
        batch_size = None
        if isinstance(worker, BatchWorker):
            batch_size = env.integer("BATCH_SIZE", worker.batch_size, minimum=1)
        grace = env.number("SHUTDOWN_TIMEOUT", 30, minimum=0)
        return cls(slots, batch_size, worker.time_limit, grace)

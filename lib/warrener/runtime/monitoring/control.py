"""The commands and reports that pass between operators and running workers, by the broker.

`status` broadcasts a command that every process answers with a report. A pause is a message in
`paused/<type>`, so it lasts as long as the queues do, and a worker finds it by counting. A queue
that is failing over counts as empty, so a pause also sets a flag of the same name.
"""

from typing import Literal

import msgspec

from warrener.errors import RefusedError
from warrener.transports import Transport

SAMPLE_EVERY = 5  # seconds
SAMPLES = 60


class Command(msgspec.Struct):
    do: Literal["report", "check-pause"]


class Report(msgspec.Struct, rename="camel", kw_only=True):
    """What one process reports of one queue. The counts are since the process started."""

    id: str
    type: str
    host: str
    pid: int
    started_at: float
    state: str
    """`consuming`, `pausing`, `paused`, or what is wrong."""
    running: int
    done: int
    retried: int
    stashed: int
    rate: float
    """Tasks done per second, over the last few samples."""
    done_history: list[int] = []
    """Per `SAMPLE_EVERY` seconds, oldest first."""
    failed_history: list[int] = []
    ordered: bool = False
    schedule: str | None = None
    next_run: float | None = None
    probes_port: int | None = None


def pause_queue(type: str) -> str:
    return f"paused/{type}"


async def has_pause_marker(transport: Transport, type: str) -> bool:
    """This is the check to poll with, since the broker logs each look at a flag that is not set."""
    try:
        return await transport.count(pause_queue(type)) > 0
    except RefusedError:  # This user may not see the queue.
        return False


async def is_paused(transport: Transport, type: str) -> bool:
    return await has_pause_marker(transport, type) or await transport.has_flag(pause_queue(type))

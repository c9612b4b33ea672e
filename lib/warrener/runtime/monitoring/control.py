"""The commands and reports that pass between operators and running workers, by the broker.

`status` broadcasts a command that every process answers with a report. A pause is a message in
`paused/<type>`, so it lasts as long as the queues do, and a worker finds it by counting.
"""

from typing import Literal

import msgspec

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


async def is_paused(transport: Transport, type: str) -> bool:
    return await transport.count(pause_queue(type)) > 0

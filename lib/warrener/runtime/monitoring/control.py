"""What operators and running workers say to each other, through the broker alone.

A roll call is a broadcast that every process answers. A pause is a message that lies in
`paused/<type>`: it lasts as the queues do, and a worker only has to count to learn of it.
"""

from typing import Literal

import msgspec

from warrener.transports import Transport

SAMPLE_EVERY = 5  # seconds
SAMPLES = 60


class Command(msgspec.Struct):
    do: Literal["report", "check-pause"]


class Report(msgspec.Struct, rename="camel", kw_only=True):
    """One process's account of one queue. The counts run from its start."""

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
    """Tasks done per second, of late."""
    done_history: list[int] = []
    """Per `SAMPLE_EVERY` seconds, oldest first."""
    failed_history: list[int] = []
    ordered: bool = False
    schedule: str | None = None
    next_run: float | None = None


def pause_queue(type: str) -> str:
    return f"paused/{type}"


async def is_paused(transport: Transport, type: str) -> bool:
    return await transport.count(pause_queue(type)) > 0

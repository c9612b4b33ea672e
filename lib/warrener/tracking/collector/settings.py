"""The collector's settings. Their names are Hawk's where Hawk has them."""

from dataclasses import dataclass
from typing import Self

from warrener.env import Env
from warrener.tracking.tokens import collector_url

# In base64 this much still fits the 16 MiB that RabbitMQ 4 allows a message by default.
_LARGEST_BODY = 12_000_000
_LARGEST_EVENT = 1_000_000


@dataclass(frozen=True)
class CollectorSettings:
    """Sizes are in bytes, and hold both before and after decompression."""

    body_size: int
    event_size: int
    release_size: int
    dedicated_queues: frozenset[str]
    """The catcher types that have a worker of their own."""
    confirm_timeout: float
    public_url: str | None

    @classmethod
    def read(cls, env: Env) -> Self:
        body_size = env.integer("MAX_REQUEST_BODY_SIZE", _LARGEST_BODY, minimum=1)
        event_size = env.integer("MAX_ERROR_CATCHER_MESSAGE_SIZE", _LARGEST_EVENT, minimum=1)
        release_size = env.integer("MAX_RELEASE_CATCHER_MESSAGE_SIZE", body_size, minimum=1)
        names = (env.get("NON_DEFAULT_QUEUES") or "javascript").replace(",", " ").split()
        return cls(
            body_size=body_size,
            event_size=min(event_size, body_size),
            release_size=min(release_size, body_size),
            dedicated_queues=frozenset(f"errors/{name}" for name in names),
            confirm_timeout=env.number("COLLECTOR_CONFIRM_TIMEOUT", 5, minimum=0.1),
            public_url=collector_url(env) if env.get("COLLECTOR_URL") else None,
        )

"""What every stage has in common."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any

from warrener.hooks import overrides
from warrener.protocol.outcome import Outcome
from warrener.runtime.settler import Settle
from warrener.transports import Delivery
from warrener.transports.base import Deliver
from warrener.worker import Worker


class Stage(ABC):
    """Decides when a delivery may go on toward the handler.

    Every delivery that a stage forwards comes back to its `settle` once, even if the connection
    was lost meanwhile. The one exception is the shortcut in `Settler.can_ack`.
    """

    forward: Deliver
    """The next stage's `offer`. The pipeline sets it."""
    settle_upstream: Settle
    """The previous stage's `settle`, or the transport's. The pipeline sets it."""

    @abstractmethod
    def offer(self, delivery: Delivery) -> None:
        """Forward the delivery, now or later, or send it back to the broker."""

    def settle(self, delivery: Delivery, outcome: Outcome) -> Awaitable[None]:
        return self.settle_upstream(delivery, outcome)

    async def start(self) -> None:
        """The pipeline has started consuming, or has resumed."""
        return

    async def stop(self) -> None:
        """The pipeline is pausing or stopping. Forward what is held, to be given back."""
        return

    async def close(self) -> None:
        """The pipeline has stopped for good, and its calls are over."""
        return


def with_identify(worker: Worker[Any], deliver: Deliver) -> Deliver:
    """Apply the worker's `identify` hook to each delivery, before any stage sees it."""

    def identify(delivery: Delivery) -> None:
        try:
            delivery.message = worker.identify(delivery.message) or delivery.message
        except Exception:
            worker.logger.exception("identify failed; the task keeps its id")
        deliver(delivery)

    return identify if overrides(worker, "identify") else deliver

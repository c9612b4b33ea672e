"""Which acknowledgements to send for one channel's deliveries."""

from typing import NamedTuple


class Ack(NamedTuple):
    tag: int
    multiple: bool
    """If true, the ack also covers every earlier tag."""


class AckLedger:
    """Batches acks. A multiple ack never covers a delivery that is still unfinished."""

    def __init__(self) -> None:
        self.unfinished: dict[int, None] = {}  # oldest first
        self.finished: list[int] = []

    def deliver(self, tag: int) -> None:
        self.unfinished[tag] = None

    def finish(self, tag: int) -> None:
        del self.unfinished[tag]
        self.finished.append(tag)

    def take_acks(self) -> list[Ack]:
        """Return the acks for the finished deliveries, in the order to send them."""
        finished, self.finished = self.finished, []
        oldest = next(iter(self.unfinished), float("inf"))
        run = [tag for tag in finished if tag < oldest]
        batched = [Ack(max(run), multiple=True)] if run else []
        return batched + [Ack(tag, multiple=False) for tag in finished if tag > oldest]

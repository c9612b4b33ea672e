"""Whether a server that the collector relies on is answering."""

from warrener.log import get_logger


class ServerHealth:
    """Logs only changes, so that an outage takes two lines however many requests fail."""

    def __init__(self, server: str, consequence: str) -> None:
        self._server = server
        self._consequence = consequence
        self._last: bool | None = None

    @property
    def up(self) -> bool:
        return bool(self._last)

    def mark_up(self) -> None:
        if self._last is False:
            get_logger().info(f"{self._server} is back")
        self._last = True

    def mark_down(self, error: Exception) -> None:
        if self._last is not False:
            reason = str(error) or type(error).__name__
            get_logger().warning(f"{self._server} failed: {self._consequence}", reason=reason)
        self._last = False

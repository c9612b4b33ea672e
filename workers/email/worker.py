"""Sends notices by mail."""

from warrener import NonCriticalError
from warrener.tracking.senders import Notice, Sender

from .addresses import bare_address, split_addresses
from .mime import build_message
from .smtp import TIMEOUT, Smtp


class EmailSender(Sender):
    type = "sender/email"
    simultaneous_tasks = 4  # mail servers limit a client's connections
    delivery_seconds = TIMEOUT

    async def setup(self) -> None:
        await super().setup()
        self._smtp = Smtp(self.env) if self.env.get("SMTP_HOST", "").strip() else None

    def recipients(self, endpoint: str) -> list[str]:
        return split_addresses(endpoint)

    async def deliver(self, notice: Notice, recipient: str) -> None:
        if self._smtp is None:
            raise NonCriticalError(
                "SMTP_HOST is not set. Set it, then run: warrener stash replay sender/email"
            )
        if (address := bare_address(recipient)) is None:
            raise NonCriticalError("the endpoint is not a mail address")
        await self._smtp.send(build_message(notice, self._smtp.sender, address), address)

"""What every channel does with a task: compose a notice, and deliver it once to each recipient."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from time import time
from typing import Any, ClassVar

from bson import ObjectId

from warrener import CriticalError, NonCriticalError, RetryPolicy, Worker
from warrener.errors import Postponed
from warrener.protocol import payloads
from warrener.protocol.message import new_id
from warrener.tracking import sender_tasks as tasks
from warrener.tracking.senders import account_notices as accounts
from warrener.tracking.senders import error_notices as errors
from warrener.tracking.senders.context import NoticeContext
from warrener.tracking.senders.errors import UnavailableError
from warrener.tracking.senders.notice import AddressedNotice, Notice
from warrener.tracking.senders.receipts import Receipts, digest

Compose = Callable[[NoticeContext, Any], Awaitable[AddressedNotice | None]]

TYPES: dict[str, tuple[payloads.Decoder[Any], Compose]] = {
    "event": (payloads.Decoder(tasks.Alert), errors.alert),
    "assignee": (payloads.Decoder(tasks.Assignment), errors.assignment),
    "sign-up": (payloads.Decoder(tasks.SignUp), accounts.sign_up),
    "password-reset": (payloads.Decoder(tasks.PasswordReset), accounts.password_reset),
    "workspace-invite": (payloads.Decoder(tasks.Invitation), accounts.invitation),
    "payment-success": (payloads.Decoder(tasks.PaymentSuccess), accounts.payment_success),
    "payment-failed": (payloads.Decoder(tasks.PaymentFailure), accounts.payment_failure),
    "block-workspace": (payloads.Decoder(tasks.AboutWorkspace), accounts.block),
    "events-limit-almost-reached": (payloads.Decoder(tasks.EventsLimit), accounts.events_limit),
    "days-limit-almost-reached": (payloads.Decoder(tasks.DaysLimit), accounts.days_limit),
    "blocked-workspace-reminder": (payloads.Decoder(tasks.BlockReminder), accounts.block_reminder),
}

_DAY = timedelta(days=1)
_WEEK = timedelta(days=7)


class Sender(Worker[tasks.SenderTask]):
    """A channel sets `type` to `sender/<channel>` and defines `deliver`."""

    simultaneous_tasks = 16
    # About a day. After that an endpoint counts as dead, and its tasks wait in the stash.
    retry_on: ClassVar[Mapping[Any, RetryPolicy]] = {
        UnavailableError: RetryPolicy(attempts=1440),
    }
    delivery_seconds: ClassVar[float]
    """The longest time that `deliver` may take, in seconds."""

    async def deliver(self, notice: Notice, recipient: str) -> None:
        """Return once the service has taken the notice. No error may quote the recipient."""
        raise NotImplementedError

    def recipients(self, endpoint: str) -> list[str]:
        return [endpoint.strip()]

    async def setup(self) -> None:
        self._context = NoticeContext(self.db, self.env, self.type.removeprefix("sender/"))
        self._receipts = Receipts(
            self._context.events, lease=timedelta(seconds=self.delivery_seconds + 3)
        )

    async def handle(self, task: tasks.SenderTask) -> None:
        if task.type not in TYPES:
            raise NonCriticalError(
                f"unknown message type {task.type!r:.60}; there are: {', '.join(TYPES)}"
            )
        decode, compose = TYPES[task.type]
        addressed = await compose(self._context, decode(bytes(task.payload)))
        if addressed is None or not addressed.endpoints:
            self.logger.info("not sent: nobody has this channel on", message_type=task.type)
        elif addressed.daily_for:
            await self._deliver_daily(addressed, ObjectId(addressed.daily_for))
        else:
            await self._deliver_task(addressed)

    async def _deliver_task(self, addressed: AddressedNotice) -> None:
        if self.message.id is None and len(self._recipients_of(addressed)) > 1:
            # Receipts are keyed by task id. A task from Hawk has none until it is requeued.
            raise Postponed("it needs an id")
        scope = f"{self.message.id or new_id()} {addressed.dedup_key}"
        await self._deliver_to_all(addressed, scope, _WEEK)

    async def _deliver_daily(self, addressed: AddressedNotice, workspace_id: ObjectId) -> None:
        workspaces, now = self._context.accounts["workspaces"], datetime.now(UTC)
        workspace = {"_id": workspace_id}
        last_sent = f"lastNotificationDate.{addressed.notice.type}"
        # A retry skips this check, because another channel may have set the date meanwhile.
        if self.message.attempt == 1 and await workspaces.find_one(
            {**workspace, last_sent: {"$gt": now - _DAY}}
        ):
            self.logger.info("not sent: it is limited to one a day", field=last_sent)
            return
        await self._deliver_to_all(addressed, f"{workspace_id} {last_sent}", _DAY)
        await workspaces.update_one(workspace, {"$set": {last_sent: now}})

    async def _deliver_to_all(
        self, addressed: AddressedNotice, scope: str, retention: timedelta
    ) -> None:
        """Deliver to all recipients at once, so that one failure does not hold up the others."""
        deliveries = (
            self._deliver_once(addressed.notice, recipient, scope, retention)
            for recipient in self._recipients_of(addressed)
        )
        failures = list(filter(None, await asyncio.gather(*deliveries, return_exceptions=True)))
        if failures:
            raise max(failures, key=_retry_priority)

    async def _deliver_once(
        self, notice: Notice, recipient: str, scope: str, retention: timedelta
    ) -> None:
        pause = f"paused-until:{digest(recipient)}"
        if (wait := (await self.cache.get(pause) or 0) - time()) > 0:
            raise Postponed("the service asked for a pause", delay=wait)
        async with self._receipts.once(digest(self.type, scope, recipient), retention) as due:
            if not due:
                return
            try:
                await self.deliver(notice, recipient)
            except UnavailableError as error:
                if error.delay:
                    await self.cache.set(pause, time() + error.delay, ttl=error.delay)
                raise
        self.logger.info("delivered", message_type=notice.type, id=self.message.id)

    def _recipients_of(self, addressed: AddressedNotice) -> list[str]:
        return list(dict.fromkeys(r for each in addressed.endpoints for r in self.recipients(each)))


def _retry_priority(failure: BaseException) -> tuple[bool, float]:
    """Rank a failure that can be retried above one that cannot, and then by the longest delay."""
    delay = failure.delay if isinstance(failure, CriticalError) else 0
    return not isinstance(failure, NonCriticalError), delay

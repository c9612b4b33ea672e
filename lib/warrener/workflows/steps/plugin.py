"""Runs tasks that are steps of a workflow: fetches their input, and drops those not wanted."""

import asyncio
import math
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from warrener._util.background import Background
from warrener._util.budget import ByteBudget, Share
from warrener._util.coalescing import Coalescer
from warrener.env import DEFAULTS
from warrener.errors import NonCriticalError, Postponed
from warrener.protocol.message import ATTEMPT, CRASHES, REPLY_TO, Message
from warrener.protocol.outcome import CANCELLED, Done, Outcome, Release, Retry, Stash
from warrener.protocol.replies import reply_to
from warrener.runtime.call import Call
from warrener.runtime.context import WorkerContext
from warrener.runtime.failures import describe, outcome_for
from warrener.runtime.plugins import Plugin
from warrener.transports.base import prefetch_bytes
from warrener.workflows.blobs import SETTING, Blobs, body_of
from warrener.workflows.steps.protocol import (
    BLOB,
    SENT,
    STEP_OF,
    has_run_of,
    is_step,
    report,
    settled_among,
)
from warrener.workflows.steps.running import RunningSteps

_FRESH = 0.5  # seconds from its sending in which a step starts without a look at the journal
_LOOK_EVERY = 1  # seconds; for steps that are running
_FIRST_CONTACT_TIMEOUT = (
    60  # seconds for which a MONGO_URL that has never answered may just be restarting
)


class StepPlugin(Plugin):
    def __init__(self, context: WorkerContext) -> None:
        self._worker = context.worker
        self._running = RunningSteps(context)
        self._workflows: set[str] = set()  # those whose journal it has looked for
        self._fetched_bytes = ByteBudget(prefetch_bytes(context.worker.env))
        self._lookups = Coalescer(self._look_up)
        # One journal entry can cancel thousands of steps, and each would fetch it again.
        self._lately_settled: dict[str, bool] = {}
        self._has_journal: bool | None = None  # Once True, a failed lookup is an outage.
        env = context.worker.env
        is_configured = bool(env.get(SETTING)) or env["MONGO_URL"] != DEFAULTS["MONGO_URL"]
        self._wait_for_journal_until = time.monotonic() + _FIRST_CONTACT_TIMEOUT * is_configured
        self._watching = Background()
        self._watching.start(self._watch())

    async def run(self, call: Call) -> list[Outcome]:
        with Share(self._fetched_bytes) as share:
            return await self._run(call, share)

    def is_reference(self, message: Message) -> bool:
        return BLOB in message.headers and is_step(message)

    async def fetch(self, message: Message) -> Message:
        run, key = message.headers[STEP_OF], message.headers[BLOB]
        return replace(message, body=body_of(key, await Blobs(self._worker.db).get(run, key)))

    async def _run(self, call: Call, share: Share) -> list[Outcome]:
        messages = [delivery.message for delivery in call.deliveries]
        admitted: Sequence[Message | Outcome] = messages
        if (workflow := str(messages[0].headers.get(REPLY_TO))) not in self._workflows:
            self._workflows.add(workflow)
            self._watching.start(self._find_journal(messages[0]))
        if any(_needs_check(each) or BLOB in each.headers for each in messages):
            assert call.deadline is not None
            allowed, call.deadline = call.deadline - time.monotonic(), math.inf
            admitted = await self._admit_all(messages, share)
            call.deadline = time.monotonic() + allowed
        wanted = [each for each in admitted if isinstance(each, Message)]
        outcomes = iter(await self._call(call, wanted) if wanted else ())
        return [
            _with_body(next(outcomes), message.body) if isinstance(each, Message) else each
            for message, each in zip(messages, admitted, strict=True)
        ]

    async def reply(self, message: Message, outcome: Done | Stash) -> Message:
        if not is_step(message):
            return reply_to(message, outcome)
        return await report(message, outcome, lambda: self._worker.db)

    async def close(self) -> None:
        await self._watching.finish()
        await self._lookups.close()
        await self._running.close()

    async def _call(self, call: Call, messages: list[Message]) -> list[Outcome]:
        self._running.calls.add(call)
        try:
            return await call.run(messages)
        finally:
            self._running.remove(call)

    async def _admit_all(self, messages: list[Message], share: Share) -> list[Message | Outcome]:
        if len(messages) == 1:
            return [await self._admit(messages[0], share)]
        return await asyncio.gather(*(self._admit(each, share) for each in messages))

    async def _admit(self, message: Message, share: Share) -> Message | Outcome:
        """The message with its whole body, or why it does not run now."""
        try:
            if _needs_check(message) and await self._is_settled(message):
                if self._lately_settled.get(message.id or ""):
                    raise _already_failed(message)
                return CANCELLED
            if self._may_yet_have_journal() and _may_be_a_repeat(message):
                raise _out_of_reach()
            if not self.is_reference(message):
                return message
            blob = message.headers[STEP_OF], message.headers[BLOB]
            if not await share.take(await Blobs(self._worker.db).size(*blob)):
                return Release()  # The batch is full.
            return await self.fetch(message)
        except Exception as error:
            if _may_be_a_repeat(message):  # Its copy has no crash count, yet must be checked.
                message = message.with_headers({SENT: None})
            return outcome_for(self._worker, message, error)

    def _may_yet_have_journal(self) -> bool:
        return self._has_journal is False and time.monotonic() < self._wait_for_journal_until

    async def _is_settled(self, message: Message) -> bool:
        if self._has_journal is False:
            return False
        if message.id in self._lately_settled:
            return True
        return message.id in await self._lookups.ask(message.id or "")

    async def _look_up(self, ids: list[str]) -> dict[str, bool]:
        try:
            settled = await settled_among(self._worker.db, ids)
        except Exception as error:
            if self._has_journal:
                raise _out_of_reach() from error
            if self._has_journal is None:
                self._worker.logger.warning(
                    "without MongoDB, steps run even if cancelled", reason=describe(error)
                )
            self._has_journal = False
            return {}
        self._has_journal = True
        self._lately_settled |= settled
        return settled

    async def _find_journal(self, step: Message) -> None:
        with suppress(Exception):  # `_look_up` reports a database that is out of reach.
            if is_step(step) and not await has_run_of(self._worker.db, step):
                self._worker.logger.error(
                    "cannot find the workflow's journal, so its steps run even if cancelled or "
                    f"already recorded. Set {SETTING} to the workflow's MONGO_URL",
                    workflow=step.headers.get(REPLY_TO),
                    run=step.headers[STEP_OF],
                    looked_in=self._worker.db.describe(SETTING),
                )

    async def _watch(self) -> None:
        while True:
            self._lately_settled.clear()
            if not self._has_journal:
                with suppress(Postponed):
                    await self._lookups.ask("")
            await asyncio.sleep(_LOOK_EVERY)
            if self._has_journal:
                checks = map(self._cancel_if_settled, list(self._running.calls))
                await asyncio.gather(self._running.renew(), *checks, return_exceptions=True)

    async def _cancel_if_settled(self, call: Call) -> None:
        settled = await asyncio.gather(*(self._is_settled(d.message) for d in call.deliveries))
        if all(settled) and call in self._running.calls and not call.cancelled:
            self._running.withdraw(call)


def _needs_check(message: Message) -> bool:
    """Whether it may have been recorded, or cancelled, since it was sent."""
    headers = message.headers
    is_fresh = abs(time.time() - message.number(SENT) / 1000) < _FRESH
    return (not is_fresh or CRASHES in headers or ATTEMPT in headers) and is_step(message)


def _may_be_a_repeat(message: Message) -> bool:
    return (CRASHES in message.headers or SENT not in message.headers) and is_step(message)


def _already_failed(step: Message) -> NonCriticalError:
    return NonCriticalError(
        "its run has recorded its failure, so a replay cannot count. To run it again, use "
        f"`warrener workflow resume {shlex.quote(str(step.headers[STEP_OF]))}`, and purge this copy"
    )


def _out_of_reach() -> Postponed:
    return Postponed("the workflows' journal is out of reach", delay=1)


def _with_body(outcome: Outcome, body: bytes) -> Outcome:
    """What goes back to the broker is the reference, not the value."""
    if isinstance(outcome, Stash) and SENT in outcome.message.headers:
        # However soon it is replayed, the journal must be checked.
        outcome = replace(outcome, message=outcome.message.with_headers({SENT: None}))
    if isinstance(outcome, Retry | Stash):
        return replace(outcome, message=replace(outcome.message, body=body))
    return outcome

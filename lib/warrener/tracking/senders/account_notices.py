"""The notices about accounts and billing."""

from typing import Any

from msgspec.structs import replace

from warrener.db import Document
from warrener.errors import NonCriticalError
from warrener.tracking.senders import messages
from warrener.tracking.senders.notice import AddressedNotice, Notice
from warrener.tracking.senders.records import Records, link_to, name_of, user_data, workspace_data
from warrener.tracking.senders.text import counted

_UNBLOCK = "It accepts no events until its plan is renewed or changed."


async def sign_up(records: Records, task: messages.SignUp) -> AddressedNotice:
    notice = Notice(
        type="sign-up",
        subject="Your account is ready",
        paragraphs=["Sign in with your email address, then choose a password of your own."],
        password=task.password,
        link=records.page("Sign in"),
        data={},
    )
    return AddressedNotice(notice, [task.endpoint])


async def password_reset(records: Records, task: messages.PasswordReset) -> AddressedNotice:
    notice = Notice(
        type="password-reset",
        subject="Your password was reset",
        paragraphs=["Sign in with the new password, then choose one of your own."],
        password=task.new_password,
        link=records.page("Sign in"),
        data={},
    )
    return AddressedNotice(notice, [task.endpoint])


async def invitation(records: Records, task: messages.Invitation) -> AddressedNotice:
    if not task.invite_link.startswith(("https://", "http://")):
        raise NonCriticalError("inviteLink must start with https:// or http://")
    notice = Notice(
        type="workspace-invite",
        subject=f"You are invited to {task.workspace_name}",
        paragraphs=[f"Join the workspace {task.workspace_name} to see its projects' errors."],
        link=link_to("Accept the invitation", task.invite_link),
        data={"workspaceName": task.workspace_name, "inviteLink": task.invite_link},
    )
    return AddressedNotice(notice, [task.endpoint])


async def payment_success(records: Records, task: messages.PaymentSuccess) -> AddressedNotice:
    plan = await records.account("plan", task.tariff_plan_id)
    user = await records.account("user", task.user_id)
    notice = _about(
        records,
        await records.account("workspace", task.workspace_id),
        "payment-success",
        "Payment received for",
        f"The plan {name_of(plan)} is paid for. Thank you.",
        user=user_data(user),
        plan={"id": str(plan["_id"])} | {f: plan.get(f) for f in ("name", "monthlyCharge")},
    )
    return AddressedNotice(notice, [task.endpoint])


async def payment_failure(records: Records, task: messages.PaymentFailure) -> AddressedNotice:
    notice = _about(
        records,
        await records.account("workspace", task.workspace_id),
        "payment-failed",
        "Payment failed for",
        f"The payment did not go through: {task.reason or 'no reason was given.'}",
        reason=task.reason,
    )
    return AddressedNotice(notice, [task.endpoint])


async def block(records: Records, task: messages.AboutWorkspace) -> AddressedNotice:
    text = f"The workspace is blocked. {_UNBLOCK}"
    return await _to_admins(records, task, "block-workspace", "Events are blocked in", text)


async def events_limit(records: Records, task: messages.EventsLimit) -> AddressedNotice:
    return await _daily_to_admins(
        records,
        task,
        "events-limit-almost-reached",
        "The event limit is near in",
        f"The workspace has used {task.events_count:,} of its {task.events_limit:,} events. "
        "At the limit it stops accepting them.",
        eventsCount=task.events_count,
        eventsLimit=task.events_limit,
    )


async def days_limit(records: Records, task: messages.DaysLimit) -> AddressedNotice:
    return await _daily_to_admins(
        records,
        task,
        "days-limit-almost-reached",
        "The paid period is ending for",
        f"The paid period ends in {counted(task.days_left, 'day')}. "
        "Renew it to keep receiving events.",
        daysLeft=task.days_left,
    )


async def block_reminder(records: Records, task: messages.BlockReminder) -> AddressedNotice:
    days = task.days_after_block
    return await _daily_to_admins(
        records,
        task,
        "blocked-workspace-reminder",
        "Events are still blocked in",
        f"The workspace has been blocked for {counted(days, 'day') if days else 'a while'}. "
        + _UNBLOCK,
        daysAfterBlock=days,
    )


async def _to_admins(
    records: Records, task: messages.AboutWorkspace, *wording: str, **facts: Any
) -> AddressedNotice:
    workspace = await records.account("workspace", task.workspace_id)
    notice = _about(records, workspace, *wording, **facts)
    return AddressedNotice(notice, await records.admin_endpoints(workspace))


async def _daily_to_admins(
    records: Records, task: messages.AboutWorkspace, *wording: str, **facts: Any
) -> AddressedNotice:
    addressed = await _to_admins(records, task, *wording, **facts)
    return replace(addressed, daily_for=task.workspace_id)


def _about(
    records: Records, workspace: Document, type: str, subject: str, text: str, **facts: Any
) -> Notice:
    return Notice(
        type=type,
        subject=f"{subject} {name_of(workspace)}",
        paragraphs=[text],
        link=records.page("Open the web UI"),
        data={"workspace": workspace_data(workspace), **facts},
    )

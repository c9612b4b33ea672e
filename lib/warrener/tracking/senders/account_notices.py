"""The notices about accounts and billing."""

from typing import Any

from warrener.errors import NonCriticalError
from warrener.tracking import sender_tasks as tasks
from warrener.tracking.senders.context import NoticeContext, describe, link_to, name_of
from warrener.tracking.senders.notice import AddressedNotice, Notice
from warrener.tracking.senders.text import counted

_UNBLOCK = "It accepts no events until its plan is renewed or changed."

# By type of notice. The workspace's name completes each.
_WORKSPACE_SUBJECTS = {
    "payment-success": "Payment received for",
    "payment-failed": "Payment failed for",
    "block-workspace": "Events are blocked in",
    "events-limit-almost-reached": "The event limit is near in",
    "days-limit-almost-reached": "The paid period is ending for",
    "blocked-workspace-reminder": "Events are still blocked in",
}


async def sign_up(context: NoticeContext, task: tasks.SignUp) -> AddressedNotice:
    text = "Sign in with your email address, then choose a password of your own."
    notice = _with_password(context, "sign-up", "Your account is ready", text, task.password)
    return AddressedNotice(notice, [task.endpoint])


async def password_reset(context: NoticeContext, task: tasks.PasswordReset) -> AddressedNotice:
    subject = "Your password was reset"
    text = "Sign in with the new password, then choose one of your own."
    notice = _with_password(context, "password-reset", subject, text, task.new_password)
    return AddressedNotice(notice, [task.endpoint])


async def invitation(context: NoticeContext, task: tasks.Invitation) -> AddressedNotice:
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


async def payment_success(context: NoticeContext, task: tasks.PaymentSuccess) -> AddressedNotice:
    plan = await context.account("plan", task.tariff_plan_id)
    user = describe("user", await context.account("user", task.user_id))
    paid = {"id": str(plan["_id"])} | {name: plan.get(name) for name in ("name", "monthlyCharge")}
    text = f"The plan {name_of(plan)} is paid for. Thank you."
    return await _about_workspace(context, task, "payment-success", text, user=user, plan=paid)


async def payment_failure(context: NoticeContext, task: tasks.PaymentFailure) -> AddressedNotice:
    text = f"The payment did not go through: {task.reason or 'no reason was given.'}"
    return await _about_workspace(context, task, "payment-failed", text, reason=task.reason)


async def block(context: NoticeContext, task: tasks.AboutWorkspace) -> AddressedNotice:
    text = f"The workspace is blocked. {_UNBLOCK}"
    return await _about_workspace(context, task, "block-workspace", text)


async def events_limit(context: NoticeContext, task: tasks.EventsLimit) -> AddressedNotice:
    type, used, limit = "events-limit-almost-reached", task.events_count, task.events_limit
    text = f"The workspace has used {used:,} of its {limit:,} events. "
    text += "At the limit it stops accepting them."
    return await _about_workspace(context, task, type, text, eventsCount=used, eventsLimit=limit)


async def days_limit(context: NoticeContext, task: tasks.DaysLimit) -> AddressedNotice:
    days = task.days_left
    text = f"The paid period ends in {counted(days, 'day')}. Renew it to keep receiving events."
    return await _about_workspace(context, task, "days-limit-almost-reached", text, daysLeft=days)


async def block_reminder(context: NoticeContext, task: tasks.BlockReminder) -> AddressedNotice:
    type, days = "blocked-workspace-reminder", task.days_after_block
    period = counted(days, "day") if days else "a while"
    text = f"The workspace has been blocked for {period}. {_UNBLOCK}"
    return await _about_workspace(context, task, type, text, daysAfterBlock=days)


def _with_password(
    context: NoticeContext, type: str, subject: str, text: str, password: str
) -> Notice:
    link = context.page("Sign in")
    return Notice(type=type, subject=subject, paragraphs=[text], password=password, link=link)


async def _about_workspace(
    context: NoticeContext, task: tasks.AboutWorkspace, type: str, text: str, **facts: Any
) -> AddressedNotice:
    """A notice of a payment goes to the payer. The others go to the workspace's admins."""
    workspace = await context.account("workspace", task.workspace_id)
    notice = Notice(
        type=type,
        subject=f"{_WORKSPACE_SUBJECTS[type]} {name_of(workspace)}",
        paragraphs=[text],
        link=context.page("Open the web UI"),
        data={"workspace": describe("workspace", workspace), **facts},
    )
    if isinstance(task, tasks.PaymentSuccess | tasks.PaymentFailure):
        return AddressedNotice(notice, [task.endpoint])
    is_daily = isinstance(task, tasks.EventsLimit | tasks.DaysLimit | tasks.BlockReminder)
    admins = await context.admin_endpoints(workspace)
    return AddressedNotice(notice, admins, daily_for=task.workspace_id if is_daily else None)

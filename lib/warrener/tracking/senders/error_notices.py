"""The notices about errors."""

from msgspec.structs import replace

from warrener.errors import NonCriticalError
from warrener.tracking.projects import Project
from warrener.tracking.sender_tasks import Alert, AlertedGroup, Assignment
from warrener.tracking.senders.context import NoticeContext, describe, dig, name_of, text_of
from warrener.tracking.senders.groups import StoredGroup
from warrener.tracking.senders.notice import AddressedNotice, ErrorSummary, Notice
from warrener.tracking.senders.text import counted

_COMEBACKS = {"regressed": "Regression", "unignored": "Error no longer ignored"}


async def alert(context: NoticeContext, task: Alert) -> AddressedNotice | None:
    project = await context.account("project", task.project_id)
    rules = Project(task.project_id, project).enabled_rules
    rule = next((rule for rule in rules if str(rule.get("_id")) == task.rule_id), None)
    channel = dig(rule, "channels", context.channel)
    if not dig(channel, "isEnabled"):
        return None
    if not (endpoint := text_of(channel, "endpoint")):
        raise NonCriticalError(f"the rule {task.rule_id} has no endpoint for {context.channel}")

    groups = await StoredGroup.load_all(context, project, [each.key for each in task.events])
    pairs = [(groups[each.key], each) for each in task.events if each.key in groups]
    several = len(pairs) > 1
    notice = Notice(
        type="several-events" if several else "event",
        subject=f"{_heading([alerted for _, alerted in pairs])} in {name_of(project)}",
        errors=[_summary(context, group, alerted, several) for group, alerted in pairs],
        link=context.page("View all errors", f"project/{project['_id']}") if several else None,
        unsubscribe=context.page("Unsubscribe", f"unsubscribe/{project['_id']}/{task.rule_id}"),
        data={
            "project": describe("project", project),
            "events": [
                {
                    "event": group.data(),
                    "newCount": alerted.count,
                    "daysRepeated": group.days_repeated,
                    "usersAffected": None,
                    "repetitionId": alerted.repetition_id,
                }
                | ({"comeback": alerted.comeback} if alerted.comeback else {})
                for group, alerted in pairs
            ],
            "period": dig(channel, "minPeriod"),
        },
    )
    # A group that was deleted and then recurs has a new id, so it alerts again.
    dedup_key = pairs[0][0].id if len(task.events) == 1 else ""
    return AddressedNotice(notice, [endpoint], dedup_key)


def _heading(errors: list[AlertedGroup]) -> str:
    if len(errors) > 1:
        return counted(len(errors), "error")
    return _COMEBACKS[errors[0].comeback] if errors[0].comeback else "Error"


def _summary(
    context: NoticeContext, group: StoredGroup, alerted: AlertedGroup, several: bool
) -> ErrorSummary:
    summary = group.summary(context, alerted.repetition_id)
    if several and alerted.comeback:
        return replace(summary, title=f"{_COMEBACKS[alerted.comeback]}: {summary.title}")
    return summary


async def assignment(context: NoticeContext, task: Assignment) -> AddressedNotice:
    project = await context.account("project", task.project_id)
    group = await StoredGroup.load(context, project, task.event_id)
    assigner = await context.account("user", task.who_assigned_id)
    assignee = await context.account("user", task.assignee_id)
    notice = Notice(
        type="assignee",
        subject=f"Error assigned in {name_of(project)}",
        paragraphs=[f"Assigned to {name_of(assignee)} by {name_of(assigner)}."],
        errors=[group.summary(context)],
        data={
            "project": describe("project", project),
            "event": group.data(),
            "assignedBy": describe("user", assigner),
            "assignee": describe("user", assignee),
            "daysRepeated": group.days_repeated,
        },
    )
    return AddressedNotice(notice, [task.endpoint])

"""The notices about errors."""

from bson import ObjectId

from warrener.errors import NonCriticalError
from warrener.tracking.projects import Project
from warrener.tracking.sender_tasks import Alert, Assignment
from warrener.tracking.senders.context import NoticeContext, describe, dig, name_of, text_of
from warrener.tracking.senders.groups import StoredGroup
from warrener.tracking.senders.notice import AddressedNotice, Notice


async def alert(context: NoticeContext, task: Alert) -> AddressedNotice | None:
    project = await context.account("project", task.project_id)
    rules = Project(task.project_id, project).enabled_rules
    rule = next((rule for rule in rules if str(rule.get("_id")) == task.rule_id), None)
    channel = dig(rule, "channels", context.channel)
    if not dig(channel, "isEnabled"):
        return None
    if not (endpoint := text_of(channel, "endpoint")):
        raise NonCriticalError(f"the rule {task.rule_id} has no endpoint for {context.channel}")

    queries = ({"groupHash": each.key} for each in task.events)
    groups = [await StoredGroup.load(context, project, query) for query in queries]
    pairs = list(zip(groups, task.events, strict=True))
    several = len(pairs) > 1
    notice = Notice(
        type="several-events" if several else "event",
        subject=f"{f'{len(pairs)} errors' if several else 'Error'} in {name_of(project)}",
        errors=[group.summary(context, alerted.repetition_id) for group, alerted in pairs],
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
                for group, alerted in pairs
            ],
            "period": dig(channel, "minPeriod"),
        },
    )
    # A group that was deleted and then recurs has a new id, so it alerts again.
    return AddressedNotice(notice, [endpoint], dedup_key=" ".join(group.id for group in groups))


async def assignment(context: NoticeContext, task: Assignment) -> AddressedNotice:
    project = await context.account("project", task.project_id)
    group = await StoredGroup.load(context, project, {"_id": ObjectId(task.event_id)})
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

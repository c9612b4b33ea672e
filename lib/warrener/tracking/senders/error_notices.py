"""The notices about errors."""

from bson import ObjectId

from warrener.errors import NonCriticalError
from warrener.tracking.projects import Project
from warrener.tracking.senders.groups import StoredGroup
from warrener.tracking.senders.messages import Alert, Assignment
from warrener.tracking.senders.notice import AddressedNotice, Notice
from warrener.tracking.senders.records import (
    Records,
    dig,
    name_of,
    project_data,
    text_of,
    user_data,
)


async def alert(records: Records, task: Alert) -> AddressedNotice | None:
    project = await records.account("project", task.project_id)
    rules = Project(task.project_id, project).enabled_rules
    rule = next((rule for rule in rules if str(rule.get("_id")) == task.rule_id), None)
    channel = dig(rule, "channels", records.channel)
    if not dig(channel, "isEnabled"):
        return None
    if not (endpoint := text_of(channel, "endpoint")):
        raise NonCriticalError(f"the rule {task.rule_id} has no endpoint for {records.channel}")

    groups = [
        await StoredGroup.load(records, project, {"groupHash": each.key}) for each in task.events
    ]
    pairs = list(zip(groups, task.events, strict=True))
    several = len(pairs) > 1
    notice = Notice(
        type="several-events" if several else "event",
        subject=f"{f'{len(pairs)} errors' if several else 'Error'} in {name_of(project)}",
        errors=[group.summary(records, alerted.repetition_id) for group, alerted in pairs],
        unsubscribe=records.page("Unsubscribe", f"unsubscribe/{project['_id']}/{task.rule_id}"),
        data={
            "project": project_data(project),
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
    # A group that was deleted and came back is news again.
    return AddressedNotice(notice, [endpoint], dedup_key=" ".join(group.id for group in groups))


async def assignment(records: Records, task: Assignment) -> AddressedNotice:
    project = await records.account("project", task.project_id)
    group = await StoredGroup.load(records, project, {"_id": ObjectId(task.event_id)})
    assigner = await records.account("user", task.who_assigned_id)
    assignee = await records.account("user", task.assignee_id)
    notice = Notice(
        type="assignee",
        subject=f"Error assigned in {name_of(project)}",
        paragraphs=[f"Assigned to {name_of(assignee)} by {name_of(assigner)}."],
        errors=[group.summary(records)],
        data={
            "project": project_data(project),
            "event": group.data(),
            "assignedBy": user_data(assigner),
            "assignee": user_data(assignee),
            "daysRepeated": group.days_repeated,
        },
    )
    return AddressedNotice(notice, [task.endpoint])

"""Tasks that workers fetch from a Step Functions activity."""

from warrener.errors import Postponed
from warrener.transports.aws.client import Aws
from warrener.transports.aws.stepfunctions.token import StateTask, task_message


class ActivityTask(StateTask):
    async def put_off(self, delay: float) -> None:
        # An activity's task cannot be given back, so the state's `Retry` must bring it again.
        await self.fail(Postponed("the worker gave the task back"))


async def find_or_make(aws: Aws, name: str) -> str:
    """The activity's ARN."""
    async for activity in aws.each("list_activities", "activities"):
        if activity["name"] == name:
            return str(activity["activityArn"])
    return str((await aws.call("create_activity", name=name))["activityArn"])


async def fetch(aws: Aws, arn: str, heartbeat: float) -> list[ActivityTask]:
    reply = await aws.call("get_activity_task", activityArn=arn)
    if not (token := reply.get("taskToken")):
        return []
    return [ActivityTask(aws, token, task_message(token, reply["input"].encode()), heartbeat)]

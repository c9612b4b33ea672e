"""Sends the tasks as a workflow's steps, and returns what each came to."""

from warrener.workflows import StepFailedError, Workflow


class Flow(Workflow):
    type = "flow"

    async def run(self, waves):
        def send(wave):
            return [self.task("subject", padded(body)) for body in wave]

        steps = send(waves[0])
        await self.signal("more")
        steps += send(waves[1])
        return [await result_of(step) for step in steps]


def padded(body):
    """The padding is added here, since a run's input is too small for it."""
    if "payload" in body:
        return body | {"payload": padded(body["payload"])}
    return body | {"padding": "x" * body["size"]}


async def result_of(step):
    try:
        return await step
    except StepFailedError:
        return None

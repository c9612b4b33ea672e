"""Sends the tasks as a workflow's steps, and returns what each came to."""

from warrener.workflows import StepFailedError, Workflow


class Flow(Workflow):
    type = "flow"

    async def run(self, plan):
        def send(wave):
            return [self.task("subject", padded(body, plan["padding"])) for body in wave]

        steps = send(plan["waves"][0])
        await self.signal("more")
        steps += send(plan["waves"][1])
        return [await result_of(step) for step in steps]


def padded(body, size):
    """The padding is added here, since a run's input is too small for it."""
    if "payload" in body:
        return body | {"payload": padded(body["payload"], size)}
    return body | {"padding": "x" * size}


async def result_of(step):
    try:
        return await step
    except StepFailedError:
        return None

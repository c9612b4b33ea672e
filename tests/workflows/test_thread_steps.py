"""A step whose handler is a plain `def` really ends when it is cut short."""

import time

from tests.support.waiting import eventually
from warrener import RetryPolicy, Worker


class Charges(Worker):
    type = "charges"
    simultaneous_tasks = 4

    async def setup(self):
        self.events = []

    def handle(self, task):
        self.events.append(task)
        try:
            while task == "charge":
                time.sleep(0.05)
        finally:
            time.sleep(0.2)
            self.events.append(f"{task} ended")


async def test_a_def_step_has_ended_before_its_failure_is_compensated(stage):
    async def run(self, _):
        try:
            retry = RetryPolicy(attempts=2, delay=0.01)
            await self.task("charges", "charge", time_limit=0.5, retry=retry)
        except Exception:
            await self.task("charges", "refund")

    worker = await stage.add(Charges)
    await stage.begin(run)
    await stage.result()

    assert worker.events == ["charge", "charge ended"] * 2 + ["refund", "refund ended"]


async def test_a_cancelled_def_step_is_interrupted(stage):
    async def run(self, _):
        await self.task("charges", "charge")

    worker = await stage.add(Charges)
    await stage.begin(run)
    await eventually(lambda: worker.events, 30)

    await stage.client.cancel("r")

    await eventually(lambda: worker.events == ["charge", "charge ended"], 30)

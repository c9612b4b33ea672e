import time

import msgspec
import pytest

from tests.failures.scene import Scene
from tests.support.waiting import eventually
from warrener import Client, RetryPolicy, Worker
from warrener.protocol.message import DUE, MAX_DELAY
from warrener.retry import with_jitter


@pytest.mark.parametrize(
    ("options", "waits"),
    [
        ({"delay": 120}, [120, 240, 480]),
        ({"delay": 120, "max_delay": 200}, [120, 200, 200]),
        ({"delay": 40}, [40, 60, 60]),
        ({"delay": MAX_DELAY}, [MAX_DELAY] * 3),
    ],
)
def test_a_long_delay_needs_no_max_delay(options, waits):
    policy = RetryPolicy(**options)
    assert [policy.delay_after(attempt) for attempt in (1, 2, 3)] == waits
    assert msgspec.json.decode(msgspec.json.encode(policy), type=RetryPolicy) == policy


def test_jitter_never_shortens_a_wait_and_spreads_even_the_first():
    assert {with_jitter(1) for _ in range(200)} == {1, 2}
    assert {with_jitter(8) for _ in range(200)} == {8, 9, 10}
    assert with_jitter(MAX_DELAY) == MAX_DELAY


async def test_tasks_that_fail_together_do_not_return_together(fleet, amqp_url):
    class Failing(Worker):
        type = "t"
        simultaneous_tasks = 100
        retry = RetryPolicy(delay=3000)

        async def handle(self, task):
            raise OSError

    async with Client(amqp_url) as client, Failing({"REGISTRY_URL": amqp_url}):
        began = time.time()
        await client.submit_all(Failing, range(100))

        async def all_wait():
            return await client.transport.count_delayed("t") == 100

        await client.transport.declare("delay/t/2048s")
        await eventually(all_wait, timeout=60)

    waiting = await Scene(fleet, amqp_url).messages("delay/t/2048s")
    waits = [each.headers[DUE] / 1000 - began for each in waiting]
    assert 3000 <= min(waits) < max(waits) - 400
    assert max(waits) <= 3751 + time.time() - began

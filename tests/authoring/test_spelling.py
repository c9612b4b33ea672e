import uuid

import pytest
from structlog.testing import capture_logs

from warrener import DefinitionError, OperationsWorker, Worker, operation
from warrener.env import Env
from warrener.routes import Routes


async def nothing(self, *_): ...


def worker_with(**members):
    members = {"__module__": __name__, "type": "t", "handle": nothing, **members}
    return type("Mine", (Worker,), members)


async def warnings_at_start(worker):
    with capture_logs() as lines:
        async with worker(Env({"REGISTRY_URL": f"memory://{uuid.uuid4()}"})):
            return [line["event"] for line in lines if line["log_level"] == "warning"]


@pytest.mark.parametrize(
    ("members", "advice"),
    [
        ({"simultanous_tasks": 8}, "`simultaneous_tasks`"),
        ({"timelimit": 8}, "`time_limit`"),
        ({"on_sucess": nothing}, "`on_success`"),
        ({"acks_late": True}, "always acknowledged"),
        ({"soft_time_limit": 5}, "`time_limit`"),
        ({"autoretry_for": (OSError,)}, "retry_on"),
    ],
)
async def test_a_certain_mistake_stops_the_start_and_says_what_to_write(members, advice):
    with pytest.raises(DefinitionError, match=rf"Mine\.{next(iter(members))} .*{advice}"):
        await warnings_at_start(worker_with(**members))


@pytest.mark.parametrize(
    ("members", "advice"),
    [
        ({"max_retries": 5}, "RetryPolicy(attempts="),
        ({"queue": "mail"}, "`type`"),
        ({"scheduler": None}, "`schedule`"),
        ({"rate_limiter": None}, "`rate_limit`"),
        ({"tear_down": nothing}, "`teardown`"),
        ({"on_start": nothing}, "`on_starting`"),
        ({"batch_size": 5}, "another kind of worker"),
    ],
)
async def test_a_name_that_may_be_innocent_is_only_a_warning(members, advice):
    [warning] = await warnings_at_start(worker_with(**members))

    assert f"Mine.{next(iter(members))} " in warning and advice in warning


async def test_a_missing_handler_is_traced_to_its_misspelling():
    class Mine(Worker):
        type = "t"

        async def handel(self, task): ...

    with pytest.raises(DefinitionError, match=r"Mine\.handel .*`handle`"):
        await warnings_at_start(Mine)


async def test_a_workers_own_attributes_are_left_alone():
    class Mixin:
        def limit(self):
            return self.max_backoff, getattr(self, "dont_autoretry_for", ())

    class Routed(Mixin, Worker):
        type = "t"
        handle = Routes()
        max_backoff = 5
        dont_autoretry_for = ()
        currency = "EUR"

        @handle.on("failure")
        async def on_falure(self, task): ...

    class Operated(OperationsWorker):
        type = "t"

        @operation()
        async def validated(self, task): ...

    assert await warnings_at_start(Routed) == await warnings_at_start(Operated) == []

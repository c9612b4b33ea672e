"""The check for code that a replay could not repeat refuses no more than it must."""

import dataclasses
import logging
import sys
import time
from datetime import UTC, datetime

import msgspec
import pydantic
import pytest

from tests.workflows.test_replay import Script
from warrener.workflows import RunError, events

TAGS = {"a", "b", "c"}


def utc_now():
    return datetime.now(UTC)


@dataclasses.dataclass
class Data:
    at: datetime = dataclasses.field(default_factory=utc_now)


class Model(pydantic.BaseModel):
    at: datetime = pydantic.Field(default_factory=utc_now)


class Struct(msgspec.Struct):
    at: datetime = msgspec.field(default_factory=utc_now)


@pytest.mark.parametrize("kind", [Data, Model, Struct])
def test_a_default_may_come_from_a_function_of_ones_own(kind):
    async def run(self, _):
        return await self.task("t", kind())

    script = Script(run, Script(run).stored())
    script.complete(1, "done")
    assert script.result == "done"


def test_a_log_filter_and_an_imported_module_may_read_the_clock(tmp_path, monkeypatch):
    def stamp(record):
        stamps.append(time.time())

    async def run(self, _):
        import imported_late

        logger.warning("hello")
        return imported_late.LOADED > 0

    stamps, logger = [], logging.Logger("stamped")
    logger.addFilter(stamp)
    (tmp_path / "imported_late.py").write_text("import time\nLOADED = time.time()\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert Script(run).result is True
    assert len(stamps) == 1
    del sys.modules["imported_late"]


def test_a_set_may_be_listed_where_its_order_does_not_matter():
    async def run(self, _):
        print(", ".join(TAGS))
        missing = [tag for tag in TAGS if tag != "a"]
        if not missing or "a" in missing:
            raise ValueError(", ".join(missing))
        return [len(missing), sorted(missing)]

    assert Script(run).result == [2, ["b", "c"]]


def test_a_set_of_records_of_numbers_has_a_stable_order():
    async def run(self, _):
        return [each.x for each in points]

    point = dataclasses.make_dataclass("Point", ["x"], frozen=True)
    points = {point(1), point(2)}
    assert sorted(Script(run).result) == [1, 2]


async def calls_a_factory_itself(self, _):
    return utc_now()


async def sends_a_listed_set(self, _):
    tags = list(TAGS)
    print(tags)
    await self.task("t", tags)


@pytest.mark.parametrize("run", [calls_a_factory_itself, sends_a_listed_set])
def test_what_would_differ_is_still_refused(run):
    assert "a workflow is replayed" in Script(run).issued(events.Finish)[0].error


async def test_a_secret_of_the_input_is_masked_in_the_error(stage):
    async def run(self, login):
        raise ValueError(f"{login['user']} was refused with {login['password']}")

    await stage.begin(run, {"user": "ann", "password": "plum-orchard-77"})
    with pytest.raises(RunError, match="ann was refused with") as caught:
        await stage.result()
    assert "plum" not in str(caught.value)

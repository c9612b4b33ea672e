"""How a step's worker learns that its run no longer waits for it."""

from tests.support.waiting import eventually
from warrener.protocol.message import Message
from warrener.workflows.steps import plugin as steps
from warrener.workflows.steps.protocol import JOURNAL, STEP_OF, settled_among


async def test_the_entry_that_stopped_a_wide_run_is_not_fetched_for_each_step(stage, monkeypatch):
    fetched = []

    async def counted(db, ids):
        fetched.extend(found := await settled_among(db, ids))
        return found

    monkeypatch.setattr(steps, "settled_among", counted)
    monkeypatch.setattr(steps, "_LOOK_EVERY", 60)
    ids, transport = [f"wide-{step}" for step in range(1000)], stage.echo._runtime.transport
    await stage.echo.db[JOURNAL].insert_one({"settled": ids})

    for id in ids:
        await transport.publish("echo", Message(b'"withdrawn"', id, {STEP_OF: "r"}))
    await transport.publish("echo", Message(b'"last"', "other-1", {STEP_OF: "r"}))
    await eventually(lambda: stage.echo.seen)

    assert stage.echo.seen == ["last"]
    assert len(ids) <= len(fetched) <= 3 * len(ids)

import time

import pytest

from tests.support.waiting import wait_until
from tests.upgrade.version import PATIENCE, assert_kept, wait_for

pytestmark = pytest.mark.slow

JOBS = """
    import time
    from notes import OLD, note
    from warrener import NonCriticalError, RetryPolicy, Worker

    class Jobs(Worker[str]):
        type = "shop/jobs"
        simultaneous_tasks = 4
        retry = RetryPolicy(attempts=1000, delay=2, factor=1)

        async def handle(self, kind):
            note(kind, self.message.attempt)
            if OLD and kind == "retrying":
                raise ValueError("not yet")
            if OLD and kind == "stashed":
                raise NonCriticalError("out of stock")
            if kind == "delayed":
                note("delayed until", time.time())
            note("done", [self.message.id, kind])
"""

PARENTS = """
    from notes import OLD, note
    from warrener import NonCriticalError, Worker

    class Parents(Worker):
        type = "parents"

        async def handle(self, task):
            note("children", [await self.add_task("shop/jobs", "child") for _ in range(2)])
            if OLD:
                raise NonCriticalError("to be replayed")
"""

ACCOUNTS = """
    import asyncio
    from notes import OLD, note
    from warrener import NonCriticalError, RetryPolicy, Worker

    class Accounts(Worker):
        type = "accounts"
        order_by = "account"
        simultaneous_tasks = 8
        retry = RetryPolicy(attempts=1000, delay=2, factor=1)

        async def handle(self, task):
            if OLD and (fate := task.get("old")):
                note("fates", fate)
                if fate == "hangs":
                    await asyncio.Event().wait()
                raise NonCriticalError("refused") if fate == "is stashed" else ValueError("not yet")
            note(task["account"], task["n"])
"""

RISKY = """
    import os
    from notes import OLD, note
    from warrener import Worker

    class Risky(Worker[str]):
        type = "risky"

        async def handle(self, kind):
            note("runs", self.message.id)
            if OLD or kind == "poison":
                os._exit(70)
"""


def test_the_old_version_is_not_this_checkout(old, new, release):
    where = "import warrener; return warrener.__file__"
    assert old.script(where).startswith(str(release.python.parents[1]))
    assert new.script(where) != old.script(where)


def test_queued_delayed_retrying_and_stashed_tasks_go_on(old, new):
    for version in (old, new):
        version.add_workers(jobs=JOBS, parents=PARENTS)
    workers = old.run("jobs", "parents")
    old.script("""
        await client.submit("shop/jobs", "retrying", id="retrying")
        await client.submit("shop/jobs", "stashed", id="stashed")
        await client.submit("parents", {}, id="parent")
    """)
    wait_for(lambda: [kind for _, kind in old.notes("done")], ["child", "child"])
    wait_until(lambda: old.notes("retrying") and old.notes("stashed"), PATIENCE)
    assert workers.stop() == 0
    stash = old.ask("stash", "list", "shop/jobs")
    old.do("pause", "parents")
    old.do("stash", "replay", "parents")
    due = time.time() + 6
    old.script("""
        await client.submit("shop/jobs", "queued", id="queued")
        await client.submit("shop/jobs", "keyed", id="keyed", key="once")
        await client.submit("shop/jobs", "delayed", id="delayed", delay=6)
        await client.submit("shop/jobs", "tomorrow", delay=86400)
    """)

    workers = new.run("jobs", "parents")
    assert new.script('return await client.submit("shop/jobs", "again", key="once")') == "keyed"
    assert [(task["id"], task["body"]) for task in stash] == [("stashed", "stashed")]
    assert_kept(stash, new.ask("stash", "list", "shop/jobs"))
    new.do("stash", "replay", "shop/jobs")
    done = [[kind, kind] for kind in ("delayed", "keyed", "queued", "retrying", "stashed")]
    wait_for(lambda: sorted(new.notes("done")), done)
    assert new.notes("delayed until")[0] >= due
    assert new.notes("retrying") == [old.notes("retrying")[-1] + 1]
    assert new.notes("stashed") == [1]

    wait_for(new.backlog, {"shop/jobs": {"delayed": 1}, "parents": {"ready": 1}})
    assert new.notes("children") == []  # It is still paused.
    new.do("resume", "parents")
    # A parent that runs again gives its children the same ids, which handlers use as keys.
    (children,) = old.notes("children")
    wait_for(lambda: new.notes("children"), [children])
    wait_for(new.backlog, {"shop/jobs": {"delayed": 1}})
    assert workers.stop() == 0
    assert sorted(new.notes("done")) == sorted(done + [[id, "child"] for id in children])


def test_ordered_tasks_keep_their_order_after_a_kill(old, new):
    for version in (old, new):
        version.add_workers(accounts=ACCOUNTS)
    worker = old.run("accounts")
    old.script("""
        fates = {("ann", 2): "is stashed", ("ann", 3): "hangs", ("bob", 1): "is retried"}
        for n in range(1, 6):
            for account in ("ann", "bob"):
                task = {"account": account, "n": n, "old": fates.get((account, n))}
                await client.submit("accounts", task)
    """)
    wait_for(lambda: set(old.notes("fates")), {"is stashed", "hangs", "is retried"})
    wait_for(lambda: old.backlog()["accounts"].get("inLine"), 6)
    worker.kill()
    assert (old.notes("ann"), old.notes("bob")) == ([1], [])
    submit = """
        for n in %s:
            for account in ("ann", "bob", "cy"):
                await client.submit("accounts", {"account": account, "n": n})
    """
    old.script(submit % [6, 7])
    new.script(submit % [8, 9])

    worker = new.run("accounts")
    wait_until(lambda: all(9 in new.notes(each) for each in ("ann", "bob", "cy")), PATIENCE)
    new.do("stash", "replay", "accounts")
    wait_until(lambda: 2 in new.notes("ann"), PATIENCE)
    wait_for(new.backlog, {})
    assert worker.stop() == 0
    assert new.notes("ann") == [3, 4, 5, 6, 7, 8, 9, 2]
    assert new.notes("bob") == [1, 2, 3, 4, 5, 6, 7, 8, 9]
    assert new.notes("cy") == [6, 7, 8, 9]


def test_a_suspect_that_no_longer_kills_is_done(old, new):
    store_suspect(old, new, "mended")

    worker = new.run("risky")
    wait_until(lambda: new.notes("runs"), PATIENCE)
    assert worker.stop() == 0
    wait_for(new.backlog, {})
    assert new.notes("runs") == ["mended"]


def test_a_suspects_earlier_crashes_still_count(old, new):
    store_suspect(old, new, "poison")

    for _ in range(2):  # These are the two that it must cause alone. A new task would get six.
        assert new.run("risky").wait() == 70
    new.run("risky")
    wait_for(new.backlog, {"risky": {"stashed": 1}})
    (stashed,) = new.ask("stash", "list", "risky")
    assert (stashed["id"], stashed["body"]) == ("poison", "poison")
    assert new.notes("runs") == ["poison"] * 2


def store_suspect(old, new, kind):
    for version in (old, new):
        version.add_workers(risky=RISKY)
    old.do("send", "risky", f'"{kind}"', "--id", kind)
    for _ in range(4):
        assert old.run("risky").wait() == 70
    wait_for(old.backlog, {"risky": {"suspects": 1}})

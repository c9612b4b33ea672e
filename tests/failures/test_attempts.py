"""An attempt that is reported over is over, and a worker that cannot end one restarts itself."""

import os
import signal

import psutil
import pytest

from tests.failures.scene import TYPE, Scene
from tests.support.rabbitmq import RabbitMQ
from tests.support.waiting import eventually

WORKER = """
import asyncio, json, multiprocessing, os, subprocess, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import warrener

RECORD = os.open("record", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
OWN_POOL = ThreadPoolExecutor()
PROCESS_POOL = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
# It writes down that it is acting for as long as it lives, from a grandchild.
SHELL = '''(while true; do echo '{"event": "acts", "n": 1, "attempt": %d}' >> record
sleep 0.05; done) & wait'''

def note(event, n=None, attempt=None):
    line = {"event": event, "n": n, "attempt": attempt, "pid": os.getpid()}
    os.write(RECORD, json.dumps(line).encode() + b"\\n")

def act(attempt, seconds=3600):
    for _ in range(int(seconds * 20)):
        note("acts", 1, attempt)
        time.sleep(0.05)

def work(self, do, attempt):
    match do:
        case "loop": act(attempt)
        case "sleep": time.sleep(3600)
        case "clean up":
            try: act(attempt)
            finally:
                act(attempt, 1.2)
                self.add_task("next", attempt)
        case "ignore":
            while True:
                try: act(attempt)
                except BaseException: pass
        case "shell": subprocess.run(SHELL % attempt, shell=True)
        case "orphan":
            subprocess.run(SHELL.removesuffix(" wait") % attempt, shell=True)
            time.sleep(3600)
        case "process pool": PROCESS_POOL.submit(act, attempt).result()
        case "use process pool": PROCESS_POOL.submit(note, "pooled").result()
        case "redis": self.redis.blpop("never", 3600)
        case "pool":
            for start in ("fork", "spawn"):
                with multiprocessing.get_context(start).Pool(2) as pool:
                    pool.map(abs, [1, 2])
                    pool.apply_async(time.sleep, [3600])
        case "fork":
            for _ in range(20):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[3600])
                child.start()
                child.terminate()
                child.join()
                assert child.exitcode == -15

async def work_on_loop(self, do, attempt):
    match do:
        case "to_thread": await asyncio.to_thread(act, attempt)
        case "own pool": await asyncio.get_running_loop().run_in_executor(OWN_POOL, act, attempt)
        case "process pool":
            await asyncio.get_running_loop().run_in_executor(PROCESS_POOL, act, attempt, 2.5)
        case "give up on shell":
            shell = await asyncio.create_subprocess_shell(SHELL % attempt)
            await asyncio.wait_for(shell.wait(), 0.1)
        case "give up": await asyncio.wait_for(asyncio.to_thread(act, attempt, 0.4), 0.01)
        case "shell": await (await asyncio.create_subprocess_shell(SHELL % attempt)).wait()
        case "gather":
            await asyncio.gather(asyncio.sleep(3600), work_on_loop(self, "clean up", attempt))
        case "block": time.sleep(3600)
        case "wait":
            while not os.path.exists("go"): await asyncio.sleep(0.05)
        case "clean up":
            try: await asyncio.sleep(3600)
            finally:
                await asyncio.to_thread(act, attempt, 1.2)
                await self.add_task("next", attempt)
        case "ignore":
            while True:
                note("acts", 1, attempt)
                try: await asyncio.sleep(0.05)
                except BaseException: pass

class Jobs(warrener.Worker):
    type = "jobs"
    time_limit = float(os.environ.get("TIME_LIMIT", 0.5))
    retry = warrener.RetryPolicy(attempts=int(os.environ.get("ATTEMPTS", 2)))
    cpu_bound = os.environ["KIND"] == "process"

    async def setup(self):
        note("setup")

    def on_success(self, message, value):
        if value == "hook": act(message.attempt)

    async def on_failure(self, message, error):
        note("failed", json.loads(message.body)["n"], message.attempt)

    if os.environ["KIND"] == "loop":
        async def handle(self, job):
            note("began", job["n"], self.message.attempt)
            await work_on_loop(self, job["do"], self.message.attempt)
            note("done", job["n"])
    else:
        def handle(self, job):
            note("began", job["n"], self.message.attempt)
            work(self, job["do"], self.message.attempt)
            note("done", job["n"])
            return job["do"]
"""


@pytest.fixture(autouse=True)
def worker_source(scene):
    scene.fleet.add_worker("jobs", WORKER)


def history(scene):
    """The events of task 1 in order, without repeats."""
    events = [(e["event"], e["attempt"]) for e in scene.events(None, 1)]
    return [event for n, event in enumerate(events) if n == 0 or event != events[n - 1]]


def assert_attempts_do_not_overlap(scene):
    order = [each for each in history(scene) if each[0] != "done"]
    ranks = {"began": 0, "acts": 1, "failed": 2}
    assert order == sorted(order, key=lambda each: (each[1], ranks[each[0]]))
    assert [each for each in order if each[0] == "failed"] == [("failed", 1), ("failed", 2)]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("kind", "do"),
    [
        *(("thread", do) for do in ("loop", "shell", "redis", "hook", "clean up")),
        *(("loop", do) for do in ("to_thread", "own pool", "give up", "shell", "clean up")),
        *(("loop", do) for do in ("gather", "process pool", "give up on shell")),
        *(("process", do) for do in ("shell", "orphan")),
    ],
)
async def test_nothing_follows_an_attempt_while_it_can_act(scene, redis_url, kind, do):
    await scene.send([1], do)
    scene.start(KIND=kind, REDIS_URL=redis_url)

    await scene.stashed(1, timeout=90)
    await scene.send([2])
    await scene.until_done([2])

    if do == "hook":  # A hook that fails is not reported to another.
        acts = [attempt for event, attempt in history(scene) if event in ("began", "acts")]
        assert acts == [1, 1, 2, 2]
    else:
        assert_attempts_do_not_overlap(scene)
    assert await scene.count("next") == (2 if do in ("clean up", "gather") else 0)


@pytest.mark.parametrize(
    ("kind", "do", "options"),
    [
        ("thread", "sleep", ()),
        ("thread", "sleep", ("--processes", "1")),
        pytest.param("thread", "ignore", (), marks=pytest.mark.slow),
        pytest.param("loop", "ignore", (), marks=pytest.mark.slow),
    ],
)
async def test_a_worker_restarts_itself_to_end_an_attempt(scene, kind, do, options):
    await scene.send([1], do)
    scene.names += options
    worker = scene.start(KIND=kind)

    [stashed] = await scene.stashed(1, timeout=90)
    await eventually(lambda: len(scene.events("setup")) == 3, 60)
    await scene.send([2])
    await scene.until_done([2])

    assert stashed.headers["warrener-reason"] == "the handler passed its time limit of 0.5 s"
    assert_attempts_do_not_overlap(scene)
    assert len({each["pid"] for each in scene.events("setup")}) == 1
    assert worker.stop() == 0


async def test_a_time_limit_does_not_break_a_process_pool_for_later_tasks(scene):
    await scene.send([1], "process pool")
    await scene.send([2], "use process pool")
    scene.start(KIND="thread", TIME_LIMIT=2, ATTEMPTS=1)

    await eventually(lambda: scene.events("pooled"), 90)

    assert history(scene)[-1] == ("failed", 1)


async def test_a_keys_next_task_waits_for_an_attempt_that_will_not_end(scene, mongo_url):
    scene.fleet.add_worker("jobs", WORKER + "Jobs.order_by = 'amount'")
    await scene.send([1], "sleep")
    await scene.send([2])
    scene.start(KIND="thread", MONGO_URL=mongo_url, SIMULTANEOUS_TASKS=2, ATTEMPTS=1)

    await scene.until_done([2], timeout=90)

    events = [(each["event"], each["n"]) for each in scene.events(None)]
    setup = ("setup", None)
    assert events[:5] == [setup, ("began", 1), ("failed", 1), setup, ("began", 2)]


@pytest.mark.slow
async def test_dev_restarts_itself_with_its_servers(scene):
    dev = scene.fleet.start("dev", "--dashboard-port", "0", KIND="thread", ATTEMPTS=1)
    dev.wait_for("consuming", 120)

    for job in ('{"n": 1, "do": "sleep"}', '{"n": 2, "do": "nothing"}'):
        scene.fleet.command("send", TYPE, job, REGISTRY_URL=None)
        await eventually(lambda: len(scene.events("setup")) == 2, 120)

    await scene.until_done([2])
    assert len(scene.events("began", 1)) == 1
    assert dev.stop() == 0


@pytest.mark.slow
async def test_a_task_that_outlasts_the_brokers_timeout_is_stashed_with_the_cure(fleet):
    with RabbitMQ("consumer_timeout = 1500") as rabbit:
        rabbit.ctl("eval", "application:set_env(rabbit, channel_tick_interval, 300).")
        scene = Scene(fleet, rabbit.url)
        await scene.send([1], "wait", amount=3600)
        scene.start(SIMULTANEOUS_TASKS=2)

        [stashed] = await scene.stashed(1, timeout=120)

    assert stashed.headers["warrener-reason"] == (
        "it runs for so long that the broker keeps taking it back; "
        "raise the broker's consumer_timeout, or split the task"
    )
    assert len(scene.events("began")) <= 6


async def test_later_tasks_run_however_many_hang(scene):
    await scene.send(range(1, 301), "sleep")
    await scene.send([0])
    scene.start(KIND="thread", SIMULTANEOUS_TASKS=150, ATTEMPTS=1)

    await scene.until_done([0], timeout=120)

    await scene.until_count(f"stash/{TYPE}", 300, timeout=120)
    assert {each["n"] for each in scene.events("began")} == set(range(301))


@pytest.mark.parametrize("is_signalled", [False, True])
async def test_before_a_restart_other_tasks_finish_and_readiness_says_why(scene, is_signalled):
    scene.fleet.add_worker(
        "other",
        WORKER.replace('"jobs"', '"other"').replace('os.environ["KIND"]', '"loop"')
        + "Jobs.time_limit = 600",
    )
    scene.names += ("other",)
    worker = scene.start(KIND="thread", ATTEMPTS=1, SHUTDOWN_TIMEOUT=600)
    scene.fleet.command("send", "other", '{"n": 2, "do": "wait"}')
    await eventually(lambda: scene.events("began", 2), 60)
    await scene.send([1], "sleep")

    await eventually(lambda: "jobs: an attempt that was cut short" in scene.probe("/readyz")[1], 60)
    assert scene.events("failed") == []
    if is_signalled:
        worker.signal(signal.SIGTERM)
        worker.wait_for("SIGTERM")
    scene.fleet.write("go", "")

    await scene.stashed(1)
    assert len(scene.events("began", 2)) == len(scene.events("done", 2)) == 1
    if is_signalled:
        assert worker.wait() == 0
    else:
        await eventually(lambda: len(scene.events("setup")) == 4, 60)


@pytest.mark.slow
async def test_a_worker_whose_event_loop_hangs_restarts_itself(scene):
    await scene.send([1], "block")
    await scene.send([2])
    worker = scene.start(KIND="loop")

    await scene.until_done([2], timeout=90)

    assert "the event loop is blocked past the time limit" in worker.output


async def test_at_shutdown_a_task_is_given_back_only_when_its_thread_has_ended(scene):
    await scene.send([1], "clean up")
    worker = scene.start(KIND="thread", TIME_LIMIT=600, SHUTDOWN_TIMEOUT=0)
    await eventually(lambda: scene.events("acts"), 60)

    worker.signal(signal.SIGTERM)

    await scene.until_count(TYPE, 1)
    assert await scene.count("next") == 1
    assert worker.wait() == 0


async def test_what_a_cpu_bound_handler_started_dies_with_a_killed_worker(scene):
    await scene.send([1], "shell")
    worker = scene.start(KIND="process", TIME_LIMIT=600)
    await eventually(lambda: scene.events("acts"), 60)
    started = psutil.Process(worker.pid).children(recursive=True)

    os.kill(worker.pid, signal.SIGKILL)

    await eventually(lambda: not any(map(is_running, started)), 30)


@pytest.mark.parametrize("kind", ["thread", "process"])
async def test_a_handlers_processes_inherit_none_of_the_workers_signal_handling(scene, kind):
    worker = scene.start(KIND=kind, TIME_LIMIT=600)

    for n, do in enumerate(["pool", "fork", "nothing"]):
        await scene.send([n], do)
        await scene.until_done([n], timeout=90)

    assert "stopping" not in worker.output
    assert worker.stop() == 0

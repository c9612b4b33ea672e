import asyncio
import json
import urllib.request
import uuid

import pytest
from yarl import URL

from tests.support.ports import LOOPBACK, free_port
from tests.support.rabbitmq import RabbitMQ
from tests.support.waiting import eventually, wait_until
from warrener import Client, NonCriticalError, Worker
from warrener.env import Env
from warrener.options import Every
from warrener.protocol.message import Message
from warrener.status import StatusReader, pause, ping, resume


class Gated(Worker):
    type = "t"

    async def setup(self):
        self.begun, self.done, self.gate = [], [], asyncio.Event()

    async def handle(self, task):
        if task == "bad":
            raise NonCriticalError("bad")
        self.begun.append(task)
        await self.gate.wait()
        self.done.append(task)


@pytest.fixture(params=["memory", "rabbitmq"])
def env(request):
    on_rabbit = request.param == "rabbitmq"
    url = request.getfixturevalue("amqp_url") if on_rabbit else f"memory://{uuid.uuid4()}"
    return Env({"REGISTRY_URL": url, "SHUTDOWN_TIMEOUT": "0.1"})


@pytest.fixture
def rabbit_of_its_own():
    with RabbitMQ() as server:
        yield server


async def shows(reader, states=None, **figures):
    async def condition():
        (worker,) = (await reader.read()).workers
        assert {name: getattr(worker, name) for name in figures} == figures
        assert states in (None, [each.state for each in worker.processes])
        return worker

    return await eventually(condition, timeout=45)


async def test_tasks_are_counted_with_and_without_a_process(env, tmp_path):
    async with Client(env=env) as client, StatusReader(tmp_path, env, ["t"]) as reader:
        for task in ("bad", 1, 2):
            await client.submit("t", task)
        await client.submit("t", 3, delay=5000)
        await client.transport.publish("suspects/t", Message(b"4"))
        await shows(reader, state="no consumer", ready=3, delayed=1, suspects=1)
        async with client.transport.read("suspects/t") as suspects:
            await (await suspects.take()).ack()
            await suspects.flush()
        async with Gated(env) as worker:
            await shows(reader, ["consuming"], state="working", running=1, ready=1, stashed=1)
            worker.gate.set()
            await eventually(lambda: len(worker.done) == 2)
            (process,) = (await shows(reader, ["consuming"], running=0, ready=0)).processes
            assert (process.done, process.stashed) == (2, 1)


async def test_a_status_read_ends_once_the_known_processes_have_answered(
    env, tmp_path, monkeypatch
):
    monkeypatch.setattr(ping, "_QUIET_PERIOD", 60)
    async with Gated(env), Gated(env), StatusReader(tmp_path, env, ["t"]) as reader:
        await shows(reader, ["consuming", "consuming"])
        assert (await reader.read()).warnings == []


async def test_a_process_that_answers_late_is_waited_for_next_time(tmp_path, monkeypatch):
    class Late(Gated):
        type = "late"

    env = Env({"REGISTRY_URL": f"memory://{uuid.uuid4()}"})
    on_reply = ping.Ping._on_reply

    def reply_late(call, body):
        asyncio.get_running_loop().call_later(0.3 * (b'"late"' in body), on_reply, call, body)

    monkeypatch.setattr(ping.Ping, "_on_reply", reply_late)
    async with Gated(env), Late(env), StatusReader(tmp_path, env, ["t"]) as reader:

        async def lists_both():
            return [len(each.processes) for each in (await reader.read()).workers] == [1, 1]

        await eventually(lists_both)
        assert await lists_both()


async def test_a_pause_lets_tasks_finish_holds_none_and_binds_new_replicas(env, tmp_path):
    async with Client(env=env) as client, StatusReader(tmp_path, env, ["t"]) as reader:
        for task in range(5):
            await client.submit("t", task)
        async with Gated(env) as first:
            await eventually(lambda: first.begun)
            await pause(client.transport, "t")
            await shows(reader, ["pausing"], state="paused", running=1)
            first.gate.set()
            await shows(reader, ["paused"], ready=4, consumers=0)
            async with Gated(env) as second:
                second.gate.set()
                await shows(reader, ["paused", "paused"], ready=4)
                assert (first.done, second.begun) == ([0], [])
                assert await resume(client.transport, "t")
                await shows(reader, ["consuming", "consuming"], ready=0, running=0)
                assert sorted(first.begun + second.begun) == [0, 1, 2, 3, 4]


@pytest.mark.slow
async def test_an_ordered_worker_shows_its_line_and_keeps_it_over_a_pause(
    amqp_url, mongo_url, tmp_path
):
    class Ordered(Gated):
        order_by = "key"

    env = Env({"REGISTRY_URL": amqp_url, "MONGO_URL": mongo_url})
    tasks = [{"key": 1, "n": n} for n in range(4)]
    async with Client(env=env) as client, StatusReader(tmp_path, env, ["t"]) as reader:
        for task in tasks:
            await client.submit("t", task)
        async with Ordered(env) as worker:
            await shows(reader, running=1, in_line=3)
            await pause(client.transport, "t")
            await shows(reader, ["pausing"])
            worker.gate.set()
            await shows(reader, ["paused"], waiting=3)
            await resume(client.transport, "t")
            await eventually(lambda: worker.done == tasks, timeout=60)


async def test_a_schedule_shows_its_last_and_next_run(redis_url, tmp_path):
    class Ticking(Worker):
        type, schedule = "t", Every(seconds=1)

        async def handle(self, task):
            pass

    env = Env({"REGISTRY_URL": f"memory://{uuid.uuid4()}", "REDIS_URL": redis_url})
    async with Ticking(env), StatusReader(tmp_path, env, ["t"]) as reader:

        async def has_run():
            schedule = (await shows(reader, ["consuming"])).schedule
            return schedule.last_run and schedule

        schedule = await eventually(has_run, timeout=45)
    assert schedule.text == str(Ticking.schedule)
    assert schedule.next_run == pytest.approx(schedule.last_run, abs=60)


@pytest.mark.slow
async def test_a_user_who_may_touch_only_work_queues_still_works(rabbit, amqp_url, tmp_path):
    user, url, only = uuid.uuid4().hex, URL(amqp_url), r"^(t|due/t|amq\.default)$"
    rabbit.ctl("add_user", user, "secret")
    rabbit.ctl("set_permissions", "-p", url.path[1:], user, only, only, only)
    limited = Env({"REGISTRY_URL": str(url.with_user(user).with_password("secret"))})
    env = Env({"REGISTRY_URL": amqp_url})
    async with Gated(limited) as worker, StatusReader(tmp_path, env, ["t"]) as reader:
        worker.gate.set()
        await reader.transport.publish("t", Message(b"1"))
        await eventually(lambda: worker.done)
        await shows(reader, [], silent=1, state="idle")


@pytest.mark.slow
async def test_under_an_alarm_queues_are_counted_and_a_resumed_worker_drains_them(
    rabbit_of_its_own, tmp_path
):
    with rabbit_of_its_own.isolated_url() as url:
        env = Env({"REGISTRY_URL": url})
        async with StatusReader(tmp_path, env, ["t"]) as reader:
            await reader.transport.publish("t", Message(b"1"))
            await pause(reader.transport, "t")
            async with Gated(env) as worker:
                worker.gate.set()
                await shows(reader, ["paused"])
                rabbit_of_its_own.ctl("set_vm_memory_high_watermark", "0")

                async def has_no_ping():
                    fleet = await reader.read()
                    return fleet.warnings and fleet

                fleet = await eventually(has_no_ping, timeout=60)
                assert (fleet.workers[0].ready, worker.begun) == (1, [])
                assert await resume(reader.transport, "t")
                await eventually(lambda: worker.done, timeout=60)
                await shows(reader, ready=0, consumers=1)


@pytest.mark.slow
def test_the_commands_list_a_worker_that_cannot_be_imported_and_pause_it(fleet, amqp_url):
    source = """
        from warrener import Worker

        class Reports(Worker):
            type = "reports"
            schedule = None

            async def handle(self, task): ...
    """
    fleet.env["REGISTRY_URL"] = amqp_url
    fleet.add_worker("reports", "        import a_package_that_is_not_installed\n" + source)
    fleet.command("send", "reports", "{}")
    assert "reports: 1 task waiting, and no process" in fleet.command("status").stdout
    assert "There are: reports" in fleet.command("pause", "reprots").stderr
    assert fleet.command("pause", "reports").returncode == 0

    fleet.add_worker("reports", source)
    port = free_port()
    fleet.run("reports", PROMETHEUS_METRICS_PORT=str(port)).wait_for("paused", timeout=60)
    with urllib.request.urlopen(f"http://{LOOPBACK}:{port}/metrics") as metrics:
        assert b'warrener_paused{worker="reports"} 1.0' in metrics.read()

    def figures():
        (worker,) = json.loads(fleet.command("status", "--json").stdout)["workers"]
        return worker["paused"], worker["ready"]

    assert figures() == (True, 1)
    assert "Resumed" in fleet.command("resume", "reports").stdout
    wait_until(lambda: figures() == (False, 0), timeout=60)

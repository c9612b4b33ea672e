"""A worker's process has the logging, environment and Sentry scopes that a program expects."""

import json
import re
import urllib.request

import pytest

from tests.support.ports import LOOPBACK
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def queues(fleet, tmp_path):
    fleet.env["REGISTRY_URL"] = f"memory://{tmp_path}/queues"


@pytest.mark.parametrize("cpu_bound", [False, True])
def test_djangos_file_handler_and_extra_fields_are_kept(fleet, cpu_bound):
    fleet.add_worker(
        "a",
        f"""
        import logging, django, warrener
        from django.conf import settings

        settings.configure(LOGGING={{
            "version": 1,
            "handlers": {{"file": {{"class": "logging.FileHandler", "filename": "app.log"}}}},
            "root": {{"handlers": ["file"], "level": "DEBUG"}},
        }})
        django.setup()

        class A(warrener.Worker):
            type, cpu_bound = "a", {cpu_bound}
            def handle(self, task):
                logging.getLogger("shop").debug("detail")
                logging.getLogger("shop").info("paid", extra={{"order": 7, "password": "hunter2"}})
        """,
    )
    fleet.command("send", "a", "1")
    worker = fleet.run("a")
    worker.wait_for('"paid"', timeout=60)

    [line] = [json.loads(each) for each in worker.output.splitlines() if '"shop"' in each]
    assert (line["order"], line["password"]) == (7, "[filtered]")
    assert "detail\npaid\n" in (fleet.directory / "app.log").read_text()


HANDLERS = {
    "loop": "class A(Base, Worker):\n    async def handle(self, task): work(task)",
    "thread": "class A(Base, Worker):\n    def handle(self, task): work(task)",
    "process": "class A(Base, Worker):\n    cpu_bound = True\n    def handle(self, t): work(t)",
    "batch": "class A(Base, BatchWorker):\n    batch_size = 1\n"
    "    def handle_batch(self, tasks): work(tasks[0].payload)",
}
SENTRY = """
import json, sentry_sdk
from warrener import BatchWorker, Worker

def show(event, _hint):
    crumbs = [each["message"] for each in event["breadcrumbs"]["values"]]
    print("event", json.dumps([event.get("user"), event["tags"], crumbs]), flush=True)

sentry_sdk.init("http://key@127.0.0.1:1/1", before_send=show, default_integrations=False)
sentry_sdk.set_tag("service", "shop")

def work(task):
    if task == 1:
        sentry_sdk.set_user({"id": "ann"})
        sentry_sdk.get_current_scope().set_tag("plan", "gold")
        sentry_sdk.add_breadcrumb(message="paid")
    sentry_sdk.capture_message("failed")

class Base:
    type = "a"

"""


@pytest.mark.parametrize("where", HANDLERS)
def test_each_task_has_its_own_sentry_scope(fleet, where):
    fleet.add_worker("a", SENTRY + HANDLERS[where])
    fleet.command("send", "a", "-", input="1\n2\n")
    worker = fleet.run("a")

    def events():
        return [json.loads(each) for each in re.findall(r"event (\[.*\])\n", worker.output)]

    wait_until(lambda: len(events()) == 2, timeout=60)
    assert events() == [
        [{"id": "ann"}, {"service": "shop", "plan": "gold"}, ["paid"]],
        [None, {"service": "shop"}, []],
    ]


def test_settings_are_in_the_environment_at_import_beside_other_workers(fleet):
    fleet.write(".env", "DATABASE_URL=production")
    fleet.write("workers/a/.env", "COLOUR=red\nONLY_A=yes")
    fleet.write("workers/b/.env", "COLOUR=blue")
    for name in "ab":
        fleet.add_worker(
            name,
            f"""
            import os, warrener

            def seen():
                return " ".join(os.getenv(n, "-") for n in ("DATABASE_URL", "COLOUR", "ONLY_A"))

            AT_IMPORT = seen()

            class Reader(warrener.Worker):
                type = "{name}"
                cpu_bound = type == "b"
                def handle(self, task):
                    print(f"{name}: {{AT_IMPORT}}, then {{seen()}}.", flush=True)
            """,
        )
        fleet.command("send", name, "1")

    both = fleet.run("a", "b")

    both.wait_for("a: production red yes, then production - -.", timeout=60)
    both.wait_for("b: production blue -, then production blue -.", timeout=60)
    assert '"settings": ["COLOUR", "ONLY_A"]' in both.output


def test_a_process_that_moves_to_another_port_says_which(fleet, amqp_url):
    fleet.env["REGISTRY_URL"] = amqp_url
    fleet.add_worker(
        "a", "import warrener\nclass A(warrener.Worker):\n  type = 'a'\n  def handle(self, t): ..."
    )

    def start(port):
        worker = fleet.run("a", PROMETHEUS_METRICS_PORT=str(port))
        worker.wait_for('"consuming"', timeout=60)
        return worker, int(re.search(r'"port": (\d+)', worker.output)[1])

    _, taken = start(0)
    second, moved = start(taken)

    assert re.search(rf"PORT {taken} is taken.* uses port {moved}", second.output)
    with urllib.request.urlopen(f"http://{LOOPBACK}:{moved}/healthz") as response:
        assert response.read() == b"alive\n"
    wait_until(
        lambda: (
            set(re.findall(r"probes on port (\d+)", fleet.command("status").stdout))
            == {str(taken), str(moved)}
        ),
        timeout=60,
    )


def test_a_fork_can_log_while_another_thread_is_logging(fleet):
    fleet.add_worker(
        "a",
        """
        import multiprocessing, threading, time, warrener, sys

        class SlowStderr:
            lock, is_writing = threading.Lock(), threading.Event()
            flush, isatty = sys.stderr.flush, sys.stderr.isatty
            def write(self, text):
                with self.lock:
                    if "slow line" in text:
                        self.is_writing.set()
                        time.sleep(0.5)
                    sys.__stderr__.write(text)

        class A(warrener.Worker):
            type = "a"
            def handle(self, task):
                sys.stderr = SlowStderr()
                threading.Thread(target=self.logger.info, args=["slow line"]).start()
                SlowStderr.is_writing.wait()
                fork = multiprocessing.get_context("fork")
                fork.Process(target=self.logger.info, args=["from the fork"]).start()
        """,
    )
    fleet.command("send", "a", "1")

    fleet.run("a").wait_for("from the fork", timeout=60)


def test_a_fork_that_uses_its_workers_connections_gets_an_error(fleet):
    fleet.add_worker(
        "a",
        """
        import multiprocessing, warrener

        class A(warrener.Worker):
            type = "a"
            def handle(self, task):
                fork = multiprocessing.get_context("fork")
                fork.Process(target=lambda: self.add_task("b", 1)).start()
        """,
    )
    fleet.command("send", "a", "1")

    fleet.run("a").wait_for("a forked process cannot use its worker's", timeout=60)


def test_an_interrupted_thread_keeps_no_lock_of_a_logging_handler(fleet):
    fleet.add_worker(
        "a",
        """
        import logging, time, warrener

        class Hangs(logging.Handler):
            def acquire(self):  # The interruption comes just after the lock is taken.
                super().acquire()
                while True: time.sleep(0.01)

        class A(warrener.Worker):
            type, time_limit, handler = "a", 0.5, Hangs()
            def handle(self, task):
                self.handler.acquire()
            async def on_failure(self, message, error):
                self.logger.info(f"lock is free: {self.handler.lock.acquire(blocking=False)}")
        """,
    )
    fleet.command("send", "a", "1")
    worker = fleet.run("a")

    worker.wait_for("lock is free", timeout=60)

    assert "lock is free: True" in worker.output

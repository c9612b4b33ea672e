"""One case, from starting its workers to collecting what they left."""

import asyncio
import contextlib
import json
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import aio_pika

from tests.chaos.combinations import options as sizes
from tests.chaos.combinations.faults import FAULTS
from tests.chaos.combinations.fleet.flow import padded
from tests.chaos.combinations.history import History
from tests.chaos.combinations.promises import MOST_CRASHES
from tests.chaos.combinations.replicas import Replicas
from tests.chaos.combinations.tasks import FIRST_WAVE, MARKED, make_tasks, to_be_stashed
from tests.support.proxy import Proxy
from warrener import BlockingClient

SETTINGS = {"rabbitmq": "REGISTRY_URL", "mongodb": "MONGO_URL", "redis": "REDIS_URL"}
STUCK_AFTER = 120  # seconds in which no task finishes for the first time


class Stuck(Exception):
    pass


class Trial(contextlib.ExitStack):
    """Only the worker under test reaches the servers through the proxies."""

    def __init__(self, case, urls, fleet_class, interrupted):
        super().__init__()
        self._interrupted = interrupted
        self.fault = FAULTS[case.fault]
        self.history = History(case.options, make_tasks(self.fault.acts), case.options)
        self._options, self._urls, self._fleet_class = case.options, urls, fleet_class
        bodies = [
            self._body(task | {"size": sizes.body_size(case.options, task["n"])})
            for task in self.history.tasks
        ]
        self._waves = bodies[: len(FIRST_WAVE)], bodies[len(FIRST_WAVE) :]
        self._has_sent_all = False

    def run(self):
        self._prepare()
        with contextlib.suppress(Stuck):
            self.start_replicas(sizes.REPLICAS)
            self.replicas.measure_idle_memory()
            self._send_first_wave()
            if "hold" in self.fault.acts:
                self.wait("a task holds", lambda: self.history.holding)
            self.fault.strike(self)
            self.send_second_wave()
            self.release(*MARKED)
            self._wait_for_the_end()
        self._collect()

    # What a fault may do

    def start_replicas(self, count):
        routes = {SETTINGS[name]: self.proxies[name].route(url) for name, url in self._urls.items()}
        names = [self.replicas.start(self._settings() | routes) for _ in range(count)]
        self.wait("replicas start", lambda: all(map(self.replicas.is_ready, names)))

    def send_second_wave(self):
        if self._has_sent_all:
            return
        self._has_sent_all = True
        if self._options["step"]:
            self.command("workflow", "signal", "run", "more", "true")
        else:
            self._submit(self._waves[1])

    def release(self, *numbers):
        for n in numbers:
            self.fleet.write(f"release-{n}", "")

    def mark(self, moment):
        self._observe()
        self.history.marks[moment] = self.history.lines

    def command(self, *arguments):
        done = self.fleet.command(*arguments, **self._settings())
        if done.returncode:
            raise RuntimeError(f"warrener {' '.join(arguments[:2])} failed: {done.stderr}")
        return done.stdout

    def status(self):
        workers = json.loads(self.command("status", "--json"))["workers"]
        return next(each for each in workers if each["type"] == "subject")

    def wait(self, what, condition, interval=0):
        """A slow machine gets as long as it needs, provided that tasks keep finishing."""
        history, progress, next_look = self.history, None, 0
        while True:
            self._observe()
            if time.monotonic() >= next_look:
                if condition():
                    return
                next_look = time.monotonic() + interval
            finished = {name for name in history.done if isinstance(name, int)}
            if progress != (progress := (len(finished), history.crashes)):
                deadline = time.monotonic() + STUCK_AFTER
            if time.monotonic() > deadline or len(history.exits) > 2 * MOST_CRASHES:
                history.timeouts.append(what)
                raise Stuck
            if self._interrupted.wait(0.1):
                raise KeyboardInterrupt  # Only the main thread gets the signal.

    # The course of every case

    def _prepare(self):
        self.proxies = {
            name: self.enter_context(Proxy(urlsplit(url).port)) for name, url in self._urls.items()
        }
        directory = self.enter_context(tempfile.TemporaryDirectory(prefix="warrener-"))
        direct = {SETTINGS[name]: url for name, url in self._urls.items()}
        self.fleet = self.enter_context(self._fleet_class(directory, direct))
        self._log, self._unread = self.enter_context(self.fleet.write("history", "").open()), ""
        self.replicas = Replicas(self.fleet, self.history)
        for name in ["subject", "flow"] if self._options["step"] else ["subject"]:
            self.fleet.add_worker(name, (Path(__file__).parent / f"fleet/{name}.py").read_text())
        if self._options["step"]:
            self.replicas.logs["flow"] = self.fleet.run("flow", **self._settings())

    def _settings(self):
        options = self.history.final_options
        subject = {
            "options": options,
            "slots": sizes.SLOTS,
            "batch_size": sizes.batch_size(options),
            "rate": sizes.RATE,
            "tick": sizes.TICK,
            "tick_body": self._body({"key": None, "act": None}),
            "time_limit": self.fault.time_limit,
            "uses_stores": self.fault.uses_stores,
        }
        return {
            "SUBJECT": json.dumps(subject),
            "QUEUE_TYPE": "quorum" if options["quorum"] else "classic",
            "PREFETCH_BYTES": sizes.PREFETCH_BYTES,
            "SHUTDOWN_TIMEOUT": 2,
        }

    def _body(self, task):
        return (
            {"operationName": "perform", "payload": task} if self._options["operations"] else task
        )

    def _send_first_wave(self):
        if self._options["step"]:
            self.command("workflow", "start", "flow", json.dumps(self._waves), "--id", "run")
        else:
            self._submit(self._waves[0])

    def _submit(self, bodies):
        with BlockingClient(self._urls["rabbitmq"]) as client:
            for body in bodies:
                client.submit("subject", padded(body))
                self._observe()

    def _observe(self):
        *lines, self._unread = (self._unread + self._log.read()).split("\n")
        for line in lines:
            self.history.add(line)
        self.replicas.supervise()

    def _wait_for_the_end(self):
        def is_drained():
            status = self.status()
            waiting = any(status[each] for each in ("ready", "delayed", "suspects", "inLine"))
            return not waiting and status["stashed"] >= len(doomed)

        history = self.history
        doomed = to_be_stashed(history.tasks)
        others = {task["n"] for task in history.tasks} - doomed
        self.wait("every task is handled", lambda: others <= set(history.done))
        self.wait("the stash is full", lambda: self._count_stashed() >= len(doomed), interval=1)
        self.mark("end")
        if history.final_options["schedule"]:
            ticks = {each.name for each in history.ticks()}
            self.wait("the next tick", lambda: {each.name for each in history.ticks()} - ticks)
        self.wait("`status` shows nothing waiting", is_drained, interval=2)
        if self._options["step"]:
            history.step_results = json.loads(self.command("workflow", "result", "run"))

    def _collect(self):
        self._observe()
        for name in self.replicas.names():
            self.replicas.stop(name)
        self._observe()
        self.history.output = [json.loads(message.body) for message in self._read("output")]
        ids = [message.headers["warrener-id"] for message in self._read("stash/subject")]
        self.history.stashed = [self.history.names.get(id, id) for id in ids]

    def _count_stashed(self):
        async def count(queue):
            return queue.declaration_result.message_count

        return self._with_queue("stash/subject", count) or 0

    def _read(self, name):
        async def take_all(queue):
            messages = []
            while message := await queue.get(fail=False, timeout=60):
                messages.append(message)
            return messages

        return self._with_queue(name, take_all) or []

    def _with_queue(self, name, action):
        """Return None if there is no such queue."""

        async def connect_and_act():
            async with await aio_pika.connect(self._urls["rabbitmq"]) as connection:
                with contextlib.suppress(aio_pika.exceptions.ChannelNotFoundEntity):
                    return await action(await (await connection.channel()).get_queue(name))

        return asyncio.run(connect_and_act())

"""Servers and workers of the run's own, and the ways to break them."""

import contextlib
import functools
import signal
import time

from tests.support.events import SECRET
from tests.support.fleet import Fleet
from tests.support.mongodb import MongoDB
from tests.support.proxy import Proxy
from tests.support.rabbitmq import RabbitMQ
from tests.support.redis import Redis
from warrener.tracking.writing.lease import LEASE_TIMEOUT

WORKERS = {"default": "default", "grouper 1": "grouper", "grouper 2": "grouper"}


class Harness(contextlib.ExitStack):
    """The workers reach RabbitMQ and MongoDB through proxies, whose connections can be cut."""

    folders = WORKERS

    def start(self):
        self.rabbit = self.enter_context(RabbitMQ())
        self.mongo = self.enter_context(MongoDB())
        self.redis = self.enter_context(Redis())
        self.to_rabbit = self.enter_context(Proxy(self.rabbit.port))
        self.to_mongo = self.enter_context(Proxy(self.mongo.port))
        self.mongo_url = f"{self.mongo.url}/chaos"
        settings = {
            "REGISTRY_URL": self.to_rabbit.route(self.rabbit.url),
            "MONGO_URL": self.to_mongo.route(self.mongo_url),
            "REDIS_URL": self.redis.url,
            "EVENT_SECRET": SECRET,
        }
        self._fleet = self.enter_context(self.fleet(settings))
        self.workers = {name: self._fleet.run(folder) for name, folder in self.folders.items()}
        for process in self.workers.values():
            process.wait_for("consuming", timeout=60)

    def fleet(self, settings):
        return Fleet(env=settings)

    def faults(self):
        """By name. Each returns once what it broke has been started again."""
        partial = functools.partial
        return {
            **{f"kill {name}": partial(self._kill_worker, name) for name in self.folders},
            "pause grouper 1 past its lease": partial(self._pause_worker, "grouper 1"),
            "restart RabbitMQ": self.rabbit.restart,
            "kill MongoDB": partial(_kill_server, self.mongo),
            "restart MongoDB": self.mongo.restart,
            "kill Redis": partial(_kill_server, self.redis),
            "cut the links to RabbitMQ": self.to_rabbit.cut,
            "cut the links to MongoDB": self.to_mongo.cut,
        }

    def queue_lengths(self):
        """Unacknowledged messages count too."""
        rows = self.rabbit.list("queues", "name", "messages")
        return {row["name"]: row["messages"] for row in rows}

    def check_workers(self):
        for name, process in self.workers.items():
            if not process.running:
                raise RuntimeError(f"{name} ended by itself:\n{process.output[-4000:]}")

    def _kill_worker(self, name):
        self.workers[name].kill()
        self.workers[name] = self._fleet.run(self.folders[name])

    def _pause_worker(self, name):
        self.workers[name].signal(signal.SIGSTOP)
        time.sleep(LEASE_TIMEOUT + 1)
        self.workers[name].signal(signal.SIGCONT)


def _kill_server(server):
    server.kill()
    server.start()

"""A real worker process that does what each task tells it to, and writes down what it did."""

import asyncio
import contextlib
import json
import urllib.error
import urllib.request

import aio_pika

from tests.support.ports import free_port
from tests.support.waiting import eventually
from warrener import Client
from warrener.client.stash import Selection, StashQueue
from warrener.env import Env
from warrener.transports import open_transport

TYPE = "jobs"
NEXT = "next-stage"

WORKER = """
import asyncio, gc, json, os, time
import msgspec
import warrener

RECORD = os.open("record", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

class Job(msgspec.Struct):
    n: int
    do: str = "nothing"
    amount: float = 0

def note(event, job, message):
    line = {"event": event, "n": job.n, "id": message.id, "attempt": message.attempt}
    os.write(RECORD, json.dumps(line | {"time": time.time()}).encode() + b"\\n")

async def obey(self, job, message, parent=None):
    note("began", job, message)
    match job.do:
        case "wait": await asyncio.sleep(job.amount)
        case "wait once": await asyncio.sleep(0 if os.path.exists("go") else 3600)
        case "block": time.sleep(job.amount)
        case "die": os._exit(1)
        case "fail": raise KeyError("missing")
        case "fail once" if message.attempt == 1: raise warrener.CriticalError(delay=job.amount)
        case "fail critically": raise warrener.CriticalError("still down")
        case "refuse": raise warrener.NonCriticalError(f"cannot do {job.n % 2}")
        case "collect": gc.collect()
        case "cache": await self.cache.set(str(job.n), "x" * 100)
        case "mongo": await self.db.jobs.replace_one({"_id": job.n}, {}, upsert=True)
        case "redis": await self.redis.sadd("jobs", job.n)
        case "forward":
            payload = {"n": job.n, "padding": "x" * int(job.amount)}
            await self.add_task("next-stage", payload, parent=parent)
    note("done", job, message)

if os.environ.get("KIND") == "batch":
    class Jobs(warrener.BatchWorker[Job]):
        async def handle_batch(self, tasks):
            for task in tasks:
                await obey(self, task.payload, task.message, task)
elif os.environ.get("KIND") == "thread":
    class Jobs(warrener.Worker[Job]):
        def handle(self, job):
            note("began", job, self.message)
            time.sleep(job.amount)
            note("done", job, self.message)
else:
    class Jobs(warrener.Worker[Job]):
        async def handle(self, job):
            await obey(self, job, self.message)

Jobs.type = "jobs"
Jobs.time_limit = float(os.environ.get("TIME_LIMIT", 600))
"""


class Scene:
    def __init__(self, fleet, url, **env):
        self.fleet, self.url = fleet, url
        self.settings = {"REGISTRY_URL": url, **env}
        self.names = ("jobs",)
        self.probe_port = free_port()
        fleet.env |= self.settings
        fleet.add_worker("jobs", WORKER)
        self._record = fleet.write("record", "")

    def start(self, wait=True, **env):
        worker = self.fleet.run(*self.names, PROMETHEUS_METRICS_PORT=self.probe_port, **env)
        if wait:
            worker.wait_for('"consuming"')
        return worker

    async def send(self, numbers, do="nothing", amount=0, delay=0):
        async with Client(env=Env(self.settings), timeout=120) as client:
            jobs = ({"n": n, "do": do, "amount": amount} for n in numbers)
            await asyncio.gather(
                *(client.submit(TYPE, job, id=f"job-{job['n']}", delay=delay) for job in jobs)
            )

    @contextlib.asynccontextmanager
    async def channel(self):
        """For what an operator, or a producer in another language, would do."""
        async with await aio_pika.connect(self.url) as connection:
            yield await (await connection.channel()).get_underlay_channel()

    async def declare(self, queue, **arguments):
        arguments = {name.replace("_", "-"): value for name, value in arguments.items()}
        async with self.channel() as channel:
            await channel.queue_declare(queue, durable=True, arguments=arguments)

    async def delete(self, queue):
        async with self.channel() as channel:
            await channel.queue_delete(queue)

    def events(self, event, n=None):
        lines = map(json.loads, self._record.read_text().rpartition("\n")[0].splitlines())
        return [line for line in lines if event in (None, line["event"]) and n in (None, line["n"])]

    def done(self):
        return {line["n"] for line in self.events("done")}

    async def until_done(self, numbers, timeout=40):
        def nothing_is_missing():
            missing = set(numbers) - self.done()
            assert not missing, f"{len(missing)} are not done, such as {min(missing)}"
            return True

        await eventually(nothing_is_missing, timeout, interval=0.1)

    @contextlib.asynccontextmanager
    async def transport(self):
        transport = open_transport(Env(self.settings))
        try:
            yield transport
        finally:
            await transport.close()

    async def count(self, queue):
        async with self.transport() as transport:
            return await transport.count(queue)

    async def until_count(self, queue, count, timeout=30):
        async def counted():
            assert await self.count(queue) == count
            return True

        await eventually(counted, timeout, interval=0.1)

    async def messages(self, queue=f"stash/{TYPE}"):
        found = []
        async with self.transport() as transport:
            await StashQueue(transport, "any", queue).browse(Selection(), found.append)
        return found

    async def stashed(self, count, timeout=30):
        await self.until_count(f"stash/{TYPE}", count, timeout)
        return await self.messages()

    def probe(self, path, port=None):
        """The status and the text."""
        url = f"http://127.0.0.1:{port or self.probe_port}{path}"
        try:
            with urllib.request.urlopen(url, timeout=10) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as answer:
            return answer.code, answer.read().decode()

    async def until_ready(self, ready=True, timeout=30):
        await eventually(lambda: (self.probe("/readyz")[0] == 200) is ready, timeout)

    def metric(self, name):
        lines = self.probe("/metrics")[1].splitlines()
        return next(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))

"""The worker under test. Its options are in the variable SUBJECT, and it logs all that it does."""

import asyncio
import contextlib
import inspect
import json
import os
import time
import uuid
from pathlib import Path

import warrener
from warrener import Every, NonCriticalError, RateLimit, operation

CONFIG = json.loads(os.environ["SUBJECT"])
OPTIONS = CONFIG["options"]
BLOCKS = OPTIONS["executor"] != "loop"
LOG = os.open("history", os.O_WRONLY | os.O_APPEND)


class Call:
    """One call of the handler. It is written once, as coroutines that block if BLOCKS is set."""

    def __init__(self, worker, tasks):
        self.worker, self.id = worker, uuid.uuid4().hex
        started = [{"name": name_of(t, m), "key": t["key"], "id": m.id} for t, m in tasks]
        self.log("start", tasks=started, replica=os.environ["REPLICA"])

    def log(self, event, **fields):
        line = json.dumps({"event": event, "call": self.id, "time": time.time(), **fields})
        os.write(LOG, f"{line}\n".encode())

    async def perform(self, task, message, **parent):
        name = name_of(task, message)
        match task["act"]:
            case "fail once" if is_first_time(f"fail-{name}"):
                self.log("alive")
                raise ValueError("as planned")
            case "refuse":
                raise NonCriticalError("as planned")
            case "hold":
                self.log("holding", name=name)
                while not Path(f"release-{name}").exists():
                    await self.work()
            case "crash":
                self.log("crash")
                os._exit(1)
            case "hang":
                await self.hang(ignore=(BaseException,) if is_first_time("hang") else ())
        await self.work()
        if CONFIG["uses_stores"]:
            await resolve(self.worker.db.seen.find_one({"_id": name}))
            await resolve(self.worker.redis.get(f"seen:{name}"))
        await resolve(self.worker.add_task("output", name, **parent))
        self.log("done", name=name)
        return name

    async def hang(self, ignore):
        while True:
            with contextlib.suppress(*ignore):
                await self.work()

    async def work(self):
        await resolve((time.sleep if BLOCKS else asyncio.sleep)(0.1))
        self.log("alive")


def name_of(task, message):
    """A tick has no number, so it goes by its id."""
    return task.get("n", message.id)


def is_first_time(what):
    try:
        Path(what).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


async def resolve(value):
    return await value if inspect.isawaitable(value) else value


async def handle(self, task):
    return await Call(self, [(task, self.message)]).perform(task, self.message)


async def handle_batch(self, tasks):
    call = Call(self, [(task.payload, task.message) for task in tasks])
    for task in tasks:
        try:
            task.value = await call.perform(task.payload, task.message, parent=task)
        except Exception as error:
            task.fail(error)


def as_handler(function):
    def blocking(self, task):
        try:
            function(self, task).send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("a blocking handler had to await something")

    return blocking if BLOCKS else function


def base_class():
    if OPTIONS["operations"]:
        return warrener.OperationsWorker
    return warrener.BatchWorker if OPTIONS["batch"] else warrener.Worker


class Subject(base_class()):
    type = "subject"
    simultaneous_tasks = CONFIG["slots"]
    time_limit = CONFIG["time_limit"]
    cpu_bound = OPTIONS["executor"] == "process"

    if OPTIONS["operations"]:
        perform = operation("perform")(as_handler(handle))
    elif OPTIONS["batch"]:
        batch_size = CONFIG["batch_size"]
        handle_batch = as_handler(handle_batch)
    else:
        handle = as_handler(handle)

    if OPTIONS["order"]:

        def order_by(self, task):
            return (task.payload if OPTIONS["operations"] else task)["key"]

    if OPTIONS["rate"]:
        rate_limit = RateLimit(CONFIG["rate"])

    if OPTIONS["schedule"]:
        schedule = Every(seconds=CONFIG["tick"], payload=CONFIG["tick_body"])

"""A task has the same outcome wherever its handler runs."""

import json

from tests.support.waiting import wait_until

WORKER = """
import dataclasses, json, os, threading
import redis, warrener

class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code

class Prefixed(Declined):
    def __init__(self, text):
        Exception.__init__(self, f"prefix: {text}")

@dataclasses.dataclass
class Locked(Declined):
    lock: object
    def __str__(self):
        return f"locked: {self.lock.locked()}"

class Missing(OSError):
    def __init__(self, *, name):
        super().__init__(2, "missing", name)

class Jobs(warrener.Worker):
    type = os.environ["KIND"]
    cpu_bound = type == "process"
    retry = warrener.RetryPolicy(delay=600, max_delay=600)
    retry_on = {Declined: warrener.RetryPolicy(attempts=1)}

    def handle(self, task):
        class Local(Declined): ...
        match task:
            case "keywords": raise Declined(code=51)
            case "reformatted": raise Prefixed("once")
            case "attribute": raise Locked(threading.Lock())
            case "local": raise Local(code=52)
            case "os": raise Missing(name="a.txt")
            case "group": raise ExceptionGroup("both", [Declined(code=53), Local(code=54)])
            case "cause": raise Declined(code=55) from redis.ConnectionError("down")
            case "value": return threading.Lock()
            case "verdict":
                self.send_to_stash("the first")
                raise KeyError("the second")

    async def on_handled(self, message, outcome):
        error = getattr(outcome, "error", None)
        row = [json.loads(message.body), type(outcome).__name__]
        row += [type(error).__name__, str(error), getattr(error, "code", None)]
        with open(self.type, "a") as record:
            print(json.dumps(row), file=record)
"""
TASKS = [
    "keywords",
    "reformatted",
    "attribute",
    "local",
    "os",
    "group",
    "cause",
    "value",
    "verdict",
]


def test_an_error_has_the_same_outcome_in_a_child_process_as_in_a_thread(fleet):
    fleet.add_worker("jobs", WORKER)

    def outcomes(kind):
        fleet.env["REGISTRY_URL"] = f"memory://{fleet.directory}/{kind}.db"
        record = fleet.write(kind, "")
        fleet.command("send", kind, "-", input="\n".join(map(json.dumps, TASKS)))
        with fleet.run("jobs", KIND=kind):
            wait_until(lambda: record.read_text().count("\n") >= len(TASKS), 90)
        return {task: rest for task, *rest in map(json.loads, record.read_text().splitlines())}

    in_a_thread = outcomes("thread")

    assert in_a_thread["keywords"] == ["Stash", "Declined", "declined with 51", 51]
    assert outcomes("process") == in_a_thread

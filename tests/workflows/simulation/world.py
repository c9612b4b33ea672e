"""A broker, a worker and a client around the real engine, on a clock that skips every wait."""

import heapq
import itertools
import json
import random
from dataclasses import dataclass, field
from unittest.mock import Mock, patch

from tests.workflows.simulation.database import Database
from warrener import NonCriticalError
from warrener.env import Env
from warrener.protocol.outcome import Done
from warrener.runtime.failures import stash
from warrener.task import Task
from warrener.workflows import events
from warrener.workflows.blobs import pack
from warrener.workflows.engine import messages
from warrener.workflows.engine.engine import Engine
from warrener.workflows.steps.protocol import report

START = 1_800_000_000
LONGEST = 200_000  # seconds that a step or a timer takes
SHORTEST = 300


@dataclass
class Faults:
    evicts: bool = False
    """Every run leaves memory after every event."""
    kills: bool = False
    """Every event's process dies once, after its write and before some of its sends."""
    garbles: bool = False
    """Messages are doubled and delayed, two replicas share them, and a backlog is shuffled."""
    outages: list = field(default_factory=list)
    """The times at which the engine goes away and comes back."""


class World:
    def __init__(self, program, timing, faults):
        self.now = START
        self.happenings = []
        """When each signal, result and timer was due."""
        self.sends = []
        """When the engine sent a step, or a message to another run."""
        self._key = f"{program.seed} {timing}"
        self._program, self._faults = program, faults
        self._chance = random.Random(self._key)
        self._agenda, self._order = [], itertools.count()
        self._inbox, self._killed, self._steps = [], set(), set()
        self._is_dying = False
        self._db = Database()
        flow = program.workflow(self._duration)
        flow.db, flow.logger = self._db, Mock(spec=["error", "warning"])
        self._flow = flow(Env({}))

    async def run(self):
        """Play the program to its end, and return what its runs did."""
        with patch("time.time", lambda: self.now):
            self._engines = [Engine(self._flow, self) for _ in range(1 + self._faults.garbles)]
            self._plan_requests()
            for _, end in self._faults.outages:
                self._at(end, self._deliver)
            for _ in range(20_000):
                if not self._agenda:
                    break
                self.now, _, action, arguments = heapq.heappop(self._agenda)
                await action(*arguments)
            assert not self._agenda, "the messages never end"
            for engine in self._engines:
                await engine.close()
        return self._outcome()

    async def publish(self, queue, message, delay=0):
        if self._is_dying and self._chance.random() < 0.7:
            return
        if delay > SHORTEST / 2:
            self.happenings.append(self.now + delay)
        elif b'"wakeup"' not in message.body:
            self.sends.append(self.now)
        if queue == "flow":
            self._send(message, delay)
        elif message.id not in self._steps:
            self._steps.add(message.id)
            label = json.loads(message.body)["label"]
            self.happenings.append(end := self.now + self._duration(f"step {label}"))
            self._at(end, self._finish_step, message, label)

    def _duration(self, label):
        return random.Random(f"{self._key} {label}").randint(SHORTEST, LONGEST)

    def _at(self, when, action, *arguments):
        heapq.heappush(self._agenda, (when, next(self._order), action, arguments))

    def _plan_requests(self):
        chance, style = random.Random(f"{self._key} client"), self._program.style
        limit = chance.randint(LONGEST, 6 * LONGEST) if chance.random() < 0.2 else None
        self._at(START, self._request, events.Started(pack({"path": "main"}, {}), limit))
        if style == "steps in turn":
            return
        times = sorted(START + chance.randint(SHORTEST, 5 * LONGEST) for _ in range(8))
        for n, when in enumerate(times):
            after = str(n - 1) if n else None
            signal = events.Signalled(str(n), chance.choice("xy"), pack(n, {}), after)
            self._at(when, self._request, signal)
            if self._faults.garbles:  # Its sender had no confirmation, and tries again.
                self._at(when + self._chance.randint(1, LONGEST), self._request, signal, True)
        if chance.random() < 0.25:
            times.append(START + chance.randint(SHORTEST, 4 * LONGEST))
            self._at(times[-1], self._request, events.Cancelled())
        self.happenings += times

    async def _request(self, event, is_repeat=False):
        self._send(messages.for_run("flow", "r", event, at=self.now).message)
        if isinstance(event, events.Signalled) and not is_repeat:
            self._db["workflowRequests"]["r"] = {"_id": "r", "signal": event.id}

    async def _finish_step(self, step, label):
        outcome = stash(step, NonCriticalError("no")) if "fails" in label else Done(label)
        self._send(await report(step, outcome, None))

    def _send(self, message, delay=0):
        delays = [0]
        if self._faults.garbles:
            delays = [self._chance.random(), self._chance.random() * self._chance.choice([1, 5000])]
        for extra in delays:
            self._at(self.now + delay + extra, self._deliver, message)

    async def _deliver(self, *arrived):
        self._inbox += arrived
        if any(start <= self.now < end for start, end in self._faults.outages):
            return
        if self._faults.garbles:
            self._chance.shuffle(self._inbox)
        while self._inbox:
            size = self._chance.randint(1, 3)
            batch, self._inbox = self._inbox[:size], self._inbox[size:]
            engine = self._chance.choice(self._engines)
            if self._faults.kills:
                self._is_dying = True
                await self._handle(engine, batch)
                self._is_dying = False
                engine.cache.close()
            for task in await self._handle(engine, batch):
                if task.error:
                    assert "there is no run" in str(task.error), task.error
                    self._send(task.message, 1)
            if self._faults.evicts:
                engine.cache.close()

    async def _handle(self, engine, batch):
        tasks = [Task(None, message) for message in batch]
        await engine.handle(tasks)
        for task in tasks:
            await task.confirmed()
        return tasks

    def _outcome(self):
        steps, states = [], {}
        for entry in self._db["workflowJournal"].values():
            for transition in json.loads(entry["moves"]):
                for command in transition.get("commands", ()):
                    if command["is"] == "task":
                        steps.append([command["input"]["json"][key] for key in ("label", "after")])
            if "state" in entry:
                states[entry["run"]] = [entry["state"], entry.get("error"), entry.get("result")]
        return {
            "main": states.pop("r"),
            "children": sorted(states.values(), key=str),
            "steps": sorted(steps),
        }

"""What happened in one case. The handlers append to one file, which puts their events in order."""

import json
from dataclasses import dataclass, field

from tests.chaos.combinations.tasks import SECOND_WAVE


@dataclass
class Call:
    """Its `first` and `last` are line numbers. It acted until the last, however it ended."""

    replica: str
    time: float
    first: int
    last: int


@dataclass
class Attempt:
    name: int | str
    """The task's number, or a tick's id."""
    key: int | None
    call: Call


@dataclass
class History:
    options: dict
    tasks: list
    final_options: dict
    """They differ from `options` after a deploy."""

    # From the handlers' log
    attempts: list = field(default_factory=list)
    names: dict = field(default_factory=dict)
    """By id."""
    done: list = field(default_factory=list)
    holding: list = field(default_factory=list)
    crashes: int = 0

    # From outside the workers
    marks: dict = field(default_factory=dict)
    """The line that the log had reached at moments such as "deploy"."""
    stashed: list = field(default_factory=list)
    output: list = field(default_factory=list)
    step_results: list | None = None
    exits: list = field(default_factory=list)
    """The statuses of processes that ended without being told to, or that stopped badly."""
    memory_growth: int = 0
    timeouts: list = field(default_factory=list)
    """What was waited for in vain."""

    lines: int = 0
    _calls: dict = field(default_factory=dict)

    def add(self, line):
        record = json.loads(line)
        self.lines += 1
        if record["event"] == "start":
            call = Call(record["replica"], record["time"], self.lines, self.lines)
            self._calls[record["call"]] = call
            self.attempts += [Attempt(task["name"], task["key"], call) for task in record["tasks"]]
            self.names |= {task["id"]: task["name"] for task in record["tasks"]}
        call = self._calls[record["call"]]
        call.last = self.lines
        match record["event"]:
            case "done":
                self.done.append(record["name"])
            case "holding":
                self.holding.append(call)
            case "crash":
                self.crashes += 1

    def under(self, option):
        """The attempts for which an option's promise holds. During a deploy, replicas differ."""
        match bool(self.options[option]), bool(self.final_options[option]):
            case True, True:
                return self.attempts
            case True, False:
                return [each for each in self.attempts if each.call.first <= self.marks["deploy"]]
            case False, True:
                return [each for each in self.attempts if each.name in SECOND_WAVE]
        return []

    def ticks(self):
        return [each for each in self.attempts if isinstance(each.name, str)]

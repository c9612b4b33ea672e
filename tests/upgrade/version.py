"""One side of an upgrade, driven as a user would drive it."""

import json
import sys
import textwrap

from tests.support.process import run
from tests.support.waiting import wait_until

PATIENCE = 60  # seconds

# Workers import this. Their notes go to a file, so that no version's storage is trusted with them.
NOTES = """
    import json

    OLD = {old!r}

    def note(topic, value):
        with open({path!r}, "a") as file:
            file.write(json.dumps([topic, value]) + "\\n")
"""

SCRIPT = """
import asyncio, json
from warrener import Client
from warrener.workflows import Graph, GraphTask, WorkflowClient

async def script(client, workflows):
{body}

async def main():
    async with Client() as client, WorkflowClient() as workflows, asyncio.timeout({timeout}):
        print(json.dumps(await script(client, workflows)))

asyncio.run(main())
"""


class Version:
    def __init__(self, name, fleet, scratch, python=sys.executable):
        self.name = name
        self.fleet = fleet
        self._python = python
        self._notes = scratch / f"{name}.jsonl"
        self._notes.touch()
        fleet.write("notes.py", NOTES.format(old=name == "old", path=str(self._notes)))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.fleet.__exit__(*error)
        for process in self.fleet.processes:
            print(f"--- {self.name}: {' '.join(process.command[2:])}\n{process.output[-6000:]}")

    def add_workers(self, **sources):
        for name, source in sources.items():
            self.fleet.add_worker(name, source)

    def run(self, *names):
        return self.fleet.run(*names)

    def do(self, *arguments):
        """Run a command that must succeed, and return what it printed."""
        done = self.fleet.command(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask(self, *arguments):
        return json.loads(self.do(*arguments, "--json"))

    def script(self, body):
        """Run the body of an async function that has `client` and `workflows`; give its result."""
        body = textwrap.indent(textwrap.dedent(body), "    ")
        command = [self._python, "-c", SCRIPT.format(body=body, timeout=PATIENCE)]
        done = run(command, cwd=self.fleet.directory, env=self.fleet.env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def notes(self, topic):
        """What this version's workers have passed to `note`, in order."""
        whole_lines = self._notes.read_text().split("\n")[:-1]
        return [value for about, value in map(json.loads, whole_lines) if about == topic]

    def backlog(self, *types):
        """Where tasks are, by `warrener status`: {type: {place: count}}, without the zeros."""
        places = ("ready", "running", "delayed", "suspects", "inLine", "stashed")
        return {
            worker["type"]: counts
            for worker in self.ask("status", *types)["workers"]
            if (counts := {place: worker[place] for place in places if worker[place] != 0})
        }


def wait_for(read, expected):
    """Block until `read()` gives `expected`."""
    __tracebackhide__ = True
    seen = []
    try:
        wait_until(lambda: seen.append(read()) or seen[-1] == expected, PATIENCE, interval=0.1)
    except AssertionError as error:
        raise AssertionError(f"expected {expected!r}\nlast saw {seen[-1:]!r}") from error


def assert_kept(before, after):
    """Rows of JSON are as they were. They may have gained fields."""
    __tracebackhide__ = True
    assert before, "there is nothing to compare"
    assert [{name: row.get(name) for name in before[0]} for row in after] == before

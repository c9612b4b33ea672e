"""What a workflow offers its author, to mypy and at start."""

import re
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest

from tests.workflows.stage import workflow
from warrener import RateLimit, RetryPolicy
from warrener.errors import DefinitionError
from warrener.runtime.validation import check_definition

PROGRAM = """
from dataclasses import dataclass
from warrener import Client, Worker
from warrener.testing import Sandbox
from warrener.workflows import Workflow, WorkflowClient
from warrener.workflows.swf import SwfClient

@dataclass
class Order:
    id: int

class Ship(Worker[Order]):
    type = "ship"

class Untyped(Workflow):  # type: ignore[type-arg]
    type = "untyped"

class Orders(Workflow[Order]):
    type = "orders"

    async def run(self, order: Order) -> None: ...

    async def use(self, runs: WorkflowClient, swf: SwfClient, client: Client, box: Sandbox) -> None:
"""
RIGHT = [
    "await self.task(Ship, Order(1))",
    "await self.task('ship', {'any': 'payload'})",
    "await self.task('ship')",
    "await self.child(Orders, Order(1), time_limit=5)",
    "await self.child(Untyped, [1])",
    "await runs.start(Orders, Order(1), id='a')",
    "await runs.start('orders', 1)",
    "await swf.start(Orders, Order(1))",
    "await client.submit(Orders, Order(1))",
    "await box.run(Orders, Ship)",
    "print(self.env, self.logger, self.schedule, self.run_time_limit, self.setup)",
]
WRONG = [
    "await self.task(Ship, 'text')",
    "await self.task(Ship, None)",
    "await self.child(Orders, {'id': 1})",
    "await self.child(Ship, Order(1))",
    "await runs.start(Orders, 1)",
    "await runs.start(Ship, Order(1))",
    "await swf.start(Orders, 1)",
    "await client.submit(Orders, 1)",
    *(f"print(self.{name})" for name in ("order_by", "retry", "time_limit", "batch_size")),
    *(f"print(self.{name})" for name in ("handle", "requeue", "message", "on_failure")),
]


@pytest.mark.slow
def test_mypy_refuses_wrong_payloads_and_a_workers_members_and_nothing_else(tmp_path):
    source = PROGRAM + indent("\n".join(RIGHT + WRONG), " " * 8)
    (program := tmp_path / "program.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    command += ["--cache-dir", tmp_path / "cache"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    numbers = {int(each) for each in re.findall(r"program\.py:(\d+): error", done.stdout)}
    refused = [source.splitlines()[number - 1].strip() for number in sorted(numbers)]
    assert refused == WRONG, done.stdout + done.stderr


async def run(self, input):
    return input


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("order_by", "id"),
        ("cpu_bound", True),
        ("time_limit", 30),
        ("simultaneous_tasks", 10),
        ("retry", RetryPolicy(attempts=2)),
        ("rate_limit", RateLimit(1, per=1)),
        ("handle", run),
        ("on_failure", run),
    ],
)
async def test_a_workers_option_on_a_workflow_is_refused_at_start(option, value):
    flow = workflow(run, **{option: value})({"REGISTRY_URL": "memory://unused"})
    with pytest.raises(DefinitionError, match=rf"^Flow\.{option} has no meaning for a workflow"):
        await flow.start()


def test_a_workflow_may_have_lifecycle_hooks_and_its_own_attributes():
    async def setup(self):
        pass

    allowed = workflow(run, setup=setup, defaults={"A": "1"}, run_time_limit=5, message="hello")
    check_definition(allowed)
    with pytest.raises(DefinitionError, match="or limit a whole run with run_time_limit"):
        check_definition(type("Limited", (allowed,), {"time_limit": 5}))

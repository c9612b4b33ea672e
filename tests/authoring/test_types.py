"""Mypy reads small programs, and must complain of exactly the lines that are marked."""

import os
import re
import subprocess
import sys

from tests.support.environment import ROOT

SHARED = """
from typing import Any, assert_type
import asyncio
import msgspec
from redis.asyncio import Redis
from warrener import BatchWorker, BlockingClient, Client, OperationsWorker, Task, Worker, operation
from warrener.cache import Cache
from warrener.db import Mongo

class Invoice(msgspec.Struct):
    id: int

class Invoices(Worker[Invoice]):
    type = "invoices"

class Mail(OperationsWorker):
    type = "mail"

    @operation()
    async def remind(self, task: Invoice) -> None: ...
"""

BLOCKING = """
class Blocks({base}[Invoice]):
    async def setup(self) -> None:
        await self.db.invoices.create_index("id")
        await self.redis.ping()
        assert_type(await self.add_task(Invoices, Invoice(1)), str)

    def {handler} -> {returns}:
        found: dict[str, int] | None = self.db.invoices.find_one()
        for row in self.db.invoices.find():
            self.redis.set("count", self.redis.incr("count") + 1)
        self.cache.set("key", self.cache.get("key", lambda: 1) + 1)
        self.add_task("any/type", found, delay=5)
        self.add_task(Invoices, "seven")  # wrong
        return self.add_task(Invoices, Invoice(7)).upper()
"""

ASYNC = """
class Awaits({base}[Invoice]):
    async def {handler} -> {returns}:
        assert_type(self.db, Mongo)
        assert_type(self.redis, Redis)
        assert_type(self.cache, Cache)
        self.add_task(Invoices, Invoice(7), id="not awaited")
        asyncio.create_task(self.add_task(Mail.remind, Invoice(7)))
        self.add_task(Invoices, Invoice(7)).upper()  # wrong
        self.add_task(Invoices, Invoice(7), countdown=5)  # wrong
        await self.add_task(Invoices, "seven")  # wrong
        await self.add_task(Mail.remind, "seven")  # wrong
        return await self.add_task(Invoices, Invoice(7))
"""

CLIENT = """
async def send(client: {client}) -> None:
    {wait}client.submit("any/type", 7)
    {wait}client.submit(Invoices, Invoice(7))
    {wait}client.submit(Invoices, "seven")  # wrong
    {wait}client.submit(Mail.remind, "seven")  # wrong
    {wait}client.call(Invoices, "seven")  # wrong
    {wait}client.submit_all(Invoices, [Invoice(7)])
    {wait}client.submit_all([(Invoices, Invoice(7)), ("any/type", 7)])
    {wait}client.submit_all(Invoices, ["seven"])  # wrong
    {wait}client.submit_all(Mail.remind, (str(n) for n in range(7)))  # wrong
"""

HANDLERS = {
    "Worker": "handle(self, task: Invoice)",
    "BatchWorker": "handle_batch(self, tasks: list[Task[Invoice]])",
}
PROGRAMS = [
    CLIENT.format(client="Client", wait="await "),
    CLIENT.format(client="BlockingClient", wait=""),
    *(
        program.format(base=base, handler=handler, returns=returns)
        for program in (BLOCKING, ASYNC)
        for base, handler in HANDLERS.items()
        for returns in ("str", "Any")
    ),
]


def test_documented_use_passes_strict_mypy_and_a_wrong_payload_does_not(tmp_path):
    expected = set()
    for index, program in enumerate(PROGRAMS):
        (tmp_path / f"program{index}.py").write_text(source := SHARED + program)
        lines = enumerate(source.splitlines(), 1)
        expected |= {f"program{index}.py:{n}" for n, line in lines if line.endswith("# wrong")}

    cache = f"--cache-dir={ROOT / '.mypy_cache/programs'}"
    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", cache, "."],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(ROOT / "lib")},
        capture_output=True,
        text=True,
    )

    assert set(re.findall(r"(\S+:\d+): error", mypy.stdout)) == expected, mypy.stdout + mypy.stderr

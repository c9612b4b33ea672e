"""Real exceptions go from Sentry's SDK to stored groups, and one of them to an alert."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

from aiohttp import test_utils, web

from warrener import WarrenerError
from warrener.db import Mongo
from warrener.embedded import embedded_servers
from warrener.env import Env
from warrener.log import configure_logging
from warrener.runtime.discovery import Fleet
from warrener.tracking.admin.browse import list_groups
from warrener.tracking.admin.groups import Group, read_occurrence
from warrener.tracking.admin.projects import create_project
from warrener.tracking.admin.rules import add_rule
from warrener.tracking.collector import collecting
from warrener.tracking.projects import Project
from warrener.tracking.tokens import dsn_of

WORKERS = ("sentry", "default", "grouper", "notifier", "webhook")
LOOPBACK = "127.0.0.1"
THRESHOLD = 20
TIMEOUT = 90  # seconds


async def demonstrate(root: Path) -> None:
    configure_logging({"LOG_LEVEL": "error"})
    async with AsyncExitStack() as stack:
        print("Starting the embedded servers, in a temporary directory.")
        servers = await stack.enter_async_context(embedded_servers(root))
        settings = Env(
            servers.settings | {"EVENT_SECRET": token_hex(32), "WEBHOOK_ALLOWED_HOSTS": LOOPBACK}
        )
        db = await stack.enter_async_context(Mongo(settings))
        receiver, alerts = await stack.enter_async_context(_webhook_receiver())

        print(f"Starting the collector and the workers: {', '.join(WORKERS)}.")
        collector = await stack.enter_async_context(collecting(settings, LOOPBACK, 0))
        for name in WORKERS:
            await stack.enter_async_context(Fleet(root).load_class(name)(env=settings))

        print(f"Making a project that alerts when an error is seen {THRESHOLD} times in an hour.")
        project = await create_project(db, "shop")
        await add_rule(db, project, {"webhook": receiver}, threshold=THRESHOLD)
        try:
            async with asyncio.timeout(TIMEOUT):
                sent = await _run_shop(str(dsn_of(project.document["token"], collector)))
                print(f"A shop reported {sent} exceptions with sentry-sdk. They form these groups:")
                await _print_groups(db, await _wait_for_groups(db, project, sent))
                _print_alert(receiver, await alerts.get())
        except TimeoutError:
            raise WarrenerError(f"the demo has not finished in {TIMEOUT} s") from None


@asynccontextmanager
async def _webhook_receiver() -> AsyncIterator[tuple[str, asyncio.Queue[Any]]]:
    """Serve a webhook, and yield its URL and a queue of what is posted to it."""
    alerts: asyncio.Queue[Any] = asyncio.Queue()

    async def receive(request: web.BaseRequest) -> web.Response:
        alerts.put_nowait(await request.json())
        return web.Response()

    async with test_utils.RawTestServer(receive, host=LOOPBACK) as server:
        yield str(server.make_url("/alerts")), alerts


async def _run_shop(dsn: str) -> int:
    """Run the shop as a process of its own, and return how many exceptions it raised."""
    from warrener.demo import shop

    environment = os.environ | {"SENTRY_DSN": dsn, "no_proxy": LOOPBACK}
    process = await asyncio.create_subprocess_exec(sys.executable, shop.__file__, env=environment)
    if await process.wait():
        raise WarrenerError("the shop failed")
    return sum(times for _, times, _ in shop.BUGS)


async def _wait_for_groups(db: Mongo, project: Project, expected: int) -> list[Group]:
    while True:
        groups = await list_groups(db, [project])
        if sum(group.count for group in groups) == expected:
            return sorted(groups, key=lambda group: -group.count)
        await asyncio.sleep(0.1)


async def _print_groups(db: Mongo, groups: list[Group]) -> None:
    print("\n  Events  Users  Error")
    for group in groups:
        frame = (await read_occurrence(db, group))["backtrace"][0]
        print(f"  {group.count:>6}  {group.users:>5}  {group.title}")
        print(f"{'':17}in {frame['function']}, {frame['file']}:{frame['line']}")


def _print_alert(receiver: str, alert: Any) -> None:
    project, (entry,) = alert["payload"]["project"], alert["payload"]["events"]
    print(f"\nAn alert was delivered to {receiver}:\n")
    print(f"  {project['name']}: {entry['event']['title']}")

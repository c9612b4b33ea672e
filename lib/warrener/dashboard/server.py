"""The dashboard's HTTP server."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from yarl import URL

from warrener.dashboard import fleet, stash, workflows
from warrener.dashboard.access import AccessControl
from warrener.dashboard.backend import BACKEND, Backend
from warrener.dashboard.responses import add_headers, explain_failures
from warrener.dashboard.tracker import errors, unsubscribe
from warrener.env import Env
from warrener.errors import SettingError
from warrener.log import configure_logging, get_logger


async def serve(root: Path, env: Env, host: str, port: int) -> None:
    """Run until SIGINT or SIGTERM."""
    configure_logging(env)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(root, env, host, port) as url:
        get_logger().info("the dashboard is listening", url=url)
        await stop.wait()


@asynccontextmanager
async def serving(root: Path, env: Env, host: str, port: int) -> AsyncIterator[str]:
    """Run a dashboard, and yield its URL. Port 0 picks a free one. The stores may still be down."""
    access = AccessControl(env, host)
    async with Backend(root, env) as backend:
        app = web.Application(middlewares=[access.check_request, explain_failures])
        app[BACKEND] = backend
        app.on_response_prepare.append(add_headers)
        app.router.add_route("*", "/login", access.log_in)
        app.router.add_post("/logout", access.log_out)
        app.router.add_static("/static", Path(__file__).with_name("static"))
        for section in (fleet, stash, workflows, errors, unsubscribe):
            app.add_routes(section.routes)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise SettingError(
                    f"the dashboard cannot listen on {host}:{port}: {error.strerror}. "
                    "Choose another port"
                ) from None
            yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
        finally:
            await runner.cleanup()

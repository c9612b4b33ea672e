"""Starting the collector, and stopping it without dropping a request."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from warrener import WarrenerError
from warrener._util.background import Background
from warrener.db import Mongo
from warrener.env import Env
from warrener.log import configure_logging, get_logger
from warrener.stores.redis import open_redis
from warrener.tracking.collector.connections import READ_SIZE, Connections, count_as_answered
from warrener.tracking.collector.hawk import HawkEndpoints
from warrener.tracking.collector.project_cache import ProjectCache
from warrener.tracking.collector.publisher import Publisher
from warrener.tracking.collector.quotas import Quotas
from warrener.tracking.collector.refusals import Unavailable
from warrener.tracking.collector.releases import ReleaseEndpoint
from warrener.tracking.collector.replies import Handler, preflight, reply
from warrener.tracking.collector.sentry import SentryEndpoints
from warrener.tracking.collector.sentry_api import SentryApi
from warrener.tracking.storage import ACCOUNTS_DATABASE

_DRAIN_TIMEOUT = 20  # seconds
_REDIS_TIMEOUT = 1


async def serve(env: Env, host: str, port: int) -> None:
    """Run until SIGINT or SIGTERM, then answer the requests under way."""
    configure_logging(env)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with collecting(env, host, port):
        gc.freeze()
        await stop.wait()
        get_logger().info("stopping")


@asynccontextmanager
async def collecting(env: Env, host: str, port: int) -> AsyncIterator[str]:
    """Run a collector and yield its URL. Port 0 picks a free one. Other servers may be down."""
    server_logger = logging.getLogger("warrener.collector")
    server_logger.addFilter(_is_server_error)
    async with Mongo(env) as db, _publisher(env, db) as publisher:
        hawk, requests = HawkEndpoints(publisher), _InFlight()
        runner = web.AppRunner(
            _application(publisher, db, hawk, requests),
            access_log=None,  # a URL may hold a key
            logger=server_logger,
            auto_decompress=False,  # aiohttp would go on unpacking a body that we have refused
            read_bufsize=READ_SIZE,
            shutdown_timeout=1,
        )
        await runner.setup()
        try:
            server = await _listen(runner, host, port)
            url = str(URL.build(scheme="http", host=host, port=server.sockets[0].getsockname()[1]))
            get_logger().info("the collector is listening", url=url)
            try:
                yield url
            finally:
                # aiohttp's own shutdown stops reading, which would cut off uploads.
                server.close()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DRAIN_TIMEOUT):
                        await asyncio.gather(requests.drain(), hawk.close_sockets())
        finally:
            await runner.cleanup()


@asynccontextmanager
async def _publisher(env: Env, db: Mongo) -> AsyncIterator[Publisher]:
    async with AsyncExitStack() as stack:
        redis = open_redis(env)
        stack.push_async_callback(redis.aclose)
        projects, quotas = ProjectCache(db.database(ACCOUNTS_DATABASE)), Quotas(redis)
        publisher = Publisher(env, projects, quotas)
        stack.push_async_callback(publisher.close)
        stack.push_async_callback(_try_sync, quotas)
        background = Background()
        stack.push_async_callback(background.finish)

        background.start(projects.keep_reloading())
        with suppress(Unavailable):
            await projects.wait_for_reload()
        await _try_sync(quotas)
        await publisher.probe()
        background.start(quotas.keep_syncing())
        background.start(publisher.keep_probing())
        yield publisher


async def _try_sync(quotas: Quotas) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(quotas.sync(), _REDIS_TIMEOUT)


class _InFlight:
    """Counts the requests in flight, so that shutdown can wait for them."""

    def __init__(self) -> None:
        self._count = 0
        self._draining = False
        self._drained = asyncio.Event()

    def counted(self, handler: Handler) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            self._count += 1
            try:
                response = await handler(request)
            finally:
                self._count -= 1
                if self._draining and not self._count:
                    self._drained.set()
            if self._draining:
                response.force_close()
            return response

        return handle

    async def drain(self) -> None:
        self._draining = True
        if self._count:
            await self._drained.wait()


def _application(
    publisher: Publisher, db: Mongo, hawk: HawkEndpoints, requests: _InFlight
) -> web.Application:
    sentry = SentryEndpoints(publisher)
    app = web.Application(middlewares=[count_as_answered])
    for path, handler in {
        "/": hawk.event,
        "/release": ReleaseEndpoint(publisher, db).post,
        "/api/{project:[0-9]+}/envelope{slash:/?}": sentry.envelope,
        "/api/{project:[0-9]+}/store{slash:/?}": sentry.store,
    }.items():
        resource = app.router.add_resource(path)
        resource.add_route("POST", requests.counted(handler))
        resource.add_route("OPTIONS", preflight)
    for method, path, endpoint in SentryApi(publisher, db).routes():
        app.router.add_route(method, path, requests.counted(endpoint))
    app.router.add_get("/ws", hawk.socket)
    app.router.add_get("/health", partial(_health, publisher))
    return app


async def _health(publisher: Publisher, _request: web.Request) -> web.Response:
    """200 for as long as events can be accepted, so that a balancer keeps sending them."""
    statuses = {
        "broker_status": publisher.health.up,
        "mongo_db_status": publisher.projects.health.up,
        "redis_status": publisher.quotas.health.up,
    }
    accepting = publisher.health.up and publisher.projects.loaded
    return reply(msgspec.json.encode(statuses), 200 if accepting else 503)


async def _listen(runner: web.AppRunner, host: str, port: int) -> asyncio.Server:
    assert runner.server is not None
    connections = Connections(runner.server)
    try:
        return await asyncio.get_running_loop().create_server(connections, host, port, backlog=1024)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise WarrenerError(
            f"the collector cannot listen on {host}:{port}: {reason}. Change --host or --port."
        ) from None


def _is_server_error(record: logging.LogRecord) -> bool:
    """aiohttp logs a request that it cannot parse, with any key in it, so those are dropped."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)

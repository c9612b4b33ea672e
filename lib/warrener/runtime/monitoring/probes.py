"""`/healthz`, `/readyz` and Prometheus metrics, served from a thread of their own."""

import asyncio
import errno
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from warrener.env import Env
from warrener.errors import SettingError
from warrener.log import get_logger
from warrener.runtime.pipeline import Pipeline
from warrener.runtime.stats import DURATION_BOUNDS

Response = tuple[int, bytes]
Workers = Sequence[tuple[str, list[Pipeline]]]
"""Each worker's type and pipelines. It has none until its setup is done."""

_PORTS_TO_TRY = 100
_LOOP_TIMEOUT = 5  # seconds for the event loop to answer


@asynccontextmanager
async def serving_probes(workers: Workers, env: Env) -> AsyncIterator[int]:
    """Gives the port that it listens on."""
    loop = asyncio.get_running_loop()
    pages: dict[str, Callable[[], Response]] = {
        "/healthz": partial(_run_on_loop, loop, lambda: (200, b"alive\n")),
        "/readyz": partial(_run_on_loop, loop, partial(_readiness, workers)),
        env.get("PROMETHEUS_METRICS_PATH") or "/metrics": lambda: (200, generate_latest()),
    }
    server = _listen(env, partial(_Request, pages))
    metrics = _Metrics(workers)
    REGISTRY.register(metrics)  # Workers may register metrics of their own too.
    threading.Thread(target=server.serve_forever, args=[0.1], name="probes", daemon=True).start()
    get_logger().info("serving probes", host=server.server_address[0], port=server.server_port)
    try:
        yield server.server_port
    finally:
        REGISTRY.unregister(metrics)
        await asyncio.to_thread(server.shutdown)
        server.server_close()


def _listen(env: Env, handler: Callable[..., BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    """Processes on one host share the setting, so each takes the first free port from there."""
    host = env.get("PROMETHEUS_METRICS_HOST") or "127.0.0.1"
    first = env.integer("PROMETHEUS_METRICS_PORT", 0, minimum=0)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A client that hangs up is not worth a log line."""

    problem = f"the {_PORTS_TO_TRY} ports from there are all taken"
    for port in range(first, first + _PORTS_TO_TRY):
        try:
            server = Server((host, port), handler)
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                problem = str(error)
                break
        else:
            if port != first:
                get_logger().warning(
                    f"PROMETHEUS_METRICS_PORT {first} is taken, so a probe of it does not reach "
                    f"this process, which uses port {port}"
                )
            return server
    raise SettingError(f"cannot listen on {host}:{first} (PROMETHEUS_METRICS_PORT): {problem}")


def _run_on_loop(loop: asyncio.AbstractEventLoop, page: Callable[[], Response]) -> Response:
    response: Future[Response] = Future()
    loop.call_soon_threadsafe(lambda: response.set_result(page()))
    try:
        return response.result(_LOOP_TIMEOUT)
    except TimeoutError:
        return 503, b"the event loop is blocked\n"


def _readiness(workers: Workers) -> Response:
    reasons = [(type, _not_ready_reason(pipelines)) for type, pipelines in workers]
    lines = "".join(f"{type}: {reason or 'ready'}\n" for type, reason in reasons)
    return 503 if any(reason for _, reason in reasons) else 200, lines.encode()


def _not_ready_reason(pipelines: list[Pipeline]) -> str | None:
    reasons = [pipeline.not_ready_reason for pipeline in pipelines] or ["setting up"]
    return next(filter(None, reasons), None)


class _Request(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(self, pages: dict[str, Callable[[], Response]], *args: Any) -> None:
        self._pages = pages
        super().__init__(*args)

    def do_GET(self) -> None:
        page = self._pages.get(self.path.partition("?")[0])
        status, body = page() if page else (404, f"try {', '.join(self._pages)}\n".encode())
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_LATEST)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Probes come every few seconds, so they are not logged."""


class _Metrics(Collector):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def collect(self) -> Iterator[Metric]:
        by = ["worker"]
        tasks = CounterMetricFamily("warrener_tasks", "Tasks by outcome", labels=[*by, "outcome"])
        duration = HistogramMetricFamily("warrener_handler_seconds", "Handler calls", labels=by)
        in_flight = GaugeMetricFamily("warrener_tasks_in_flight", "Tasks being handled", labels=by)
        reconnects = CounterMetricFamily("warrener_reconnects", "Consumer restarts", labels=by)
        ready = GaugeMetricFamily("warrener_ready", "1 while really consuming", labels=by)
        for pipeline in (pipeline for _, pipelines in self._workers for pipeline in pipelines):
            worker, stats = [pipeline.type], pipeline.settler.stats
            for outcome, times in stats.outcomes.items():
                tasks.add_metric([*worker, outcome.__name__.lower()], times)
            bounds = (*map(str, DURATION_BOUNDS), "+Inf")
            buckets = list(zip(bounds, accumulate(stats.durations), strict=True))
            duration.add_metric(worker, buckets, stats.seconds)
            in_flight.add_metric(worker, pipeline.dispatcher.in_flight)
            reconnects.add_metric(worker, sum(each.reconnects for each in pipeline.consumers))
            ready.add_metric(worker, pipeline.not_ready_reason is None)
        yield from (tasks, duration, in_flight, reconnects, ready)

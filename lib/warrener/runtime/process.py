"""A process that runs workers until it is told to stop."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from warrener.env import Env
from warrener.log import configure_logging, get_logger
from warrener.runtime.runner import WorkerRunner
from warrener.worker import Worker

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_TIME_TO_EXIT = 2  # seconds


async def serve(workers: Sequence[Worker[Any]], env: Env) -> None:
    """Run until SIGINT or SIGTERM, then drain. A second SIGINT cuts the drain short."""
    if len(workers) == 1:
        env = workers[0].env
        env.export()
    configure_logging(env)
    services = [WorkerRunner(worker) for worker in workers]
    stop = asyncio.Event()

    def on_signal(number: int) -> None:
        if not stop.is_set():
            get_logger().info("stopping", signal=signal.Signals(number).name)
            stop.set()
        elif number == signal.SIGINT:
            for service in services:
                service.hurry.set()

    async with AsyncExitStack() as undo:
        loop = asyncio.get_running_loop()
        for number in _SIGNALS:
            loop.add_signal_handler(number, on_signal, number)
            undo.callback(loop.remove_signal_handler, number)
        if env.get("PROMETHEUS_METRICS_PORT"):
            from warrener.runtime.monitoring.probes import serving_probes

            await undo.enter_async_context(serving_probes(services, env))
        undo.push_async_callback(_stop_all, services)
        _tune_garbage_collector()  # before the start, which a backlog of large tasks draws out
        await _start_all(services, unless=stop)
        gc.freeze()  # what the start imported and built
        await stop.wait()


def exit_soon(status: int) -> None:
    """Python waits at exit for a handler that hangs. Its task has gone back to the queue."""

    def leave() -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)

    timer = threading.Timer(_TIME_TO_EXIT, leave)
    timer.daemon = True
    timer.start()


async def _start_all(services: list[WorkerRunner], unless: asyncio.Event) -> None:
    starts = [asyncio.create_task(service.start()) for service in services]
    all_started: asyncio.Future[Any] = asyncio.gather(*starts)
    told_to_stop: asyncio.Future[Any] = asyncio.create_task(unless.wait())
    try:
        await asyncio.wait([all_started, told_to_stop], return_when=asyncio.FIRST_COMPLETED)
        if all_started.done():
            all_started.result()
    finally:
        for task in (*starts, told_to_stop):
            task.cancel()
        await asyncio.gather(*starts, all_started, told_to_stop, return_exceptions=True)


async def _stop_all(services: list[WorkerRunner]) -> None:
    stops = await asyncio.gather(*(each.stop() for each in services), return_exceptions=True)
    for failure in filter(None, stops):
        raise failure


def _tune_garbage_collector() -> None:
    """Tasks in flight are many small objects, which the default would scan over and over."""
    gc.freeze()
    gc.set_threshold(20_000, 1, 1)  # the older generations no rarer than by default, or they swell

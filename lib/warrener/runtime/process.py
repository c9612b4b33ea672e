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
    runners = [WorkerRunner(worker) for worker in workers]
    stop = asyncio.Event()

    def on_signal(number: int) -> None:
        if not stop.is_set():
            get_logger().info("stopping", signal=signal.Signals(number).name)
            stop.set()
        elif number == signal.SIGINT:
            for runner in runners:
                runner.force_stop.set()

    async with AsyncExitStack() as cleanup:
        loop = asyncio.get_running_loop()
        for number in _SIGNALS:
            loop.add_signal_handler(number, on_signal, number)
            cleanup.callback(loop.remove_signal_handler, number)
        if env.get("PROMETHEUS_METRICS_PORT"):
            from warrener.runtime.monitoring.probes import serving_probes

            probed = [(runner.worker.type, runner.pipelines) for runner in runners]
            port = await cleanup.enter_async_context(serving_probes(probed, env))
            for runner in runners:
                runner.probes_port = port
        cleanup.push_async_callback(_stop_all, runners)
        _tune_garbage_collector()  # A backlog can make the start slow, so this comes first.
        await _start_all(runners, unless=stop)
        gc.freeze()  # What the start imported and built will never be garbage.
        await stop.wait()


def exit_soon(status: int) -> None:
    """Exit even if a handler's thread hangs. Its task has already gone back to the queue."""

    def leave() -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)

    timer = threading.Timer(_TIME_TO_EXIT, leave)
    timer.daemon = True
    timer.start()


async def _start_all(runners: list[WorkerRunner], unless: asyncio.Event) -> None:
    starts = [asyncio.create_task(runner.start()) for runner in runners]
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


async def _stop_all(runners: list[WorkerRunner]) -> None:
    stops = await asyncio.gather(*(each.stop() for each in runners), return_exceptions=True)
    for failure in filter(None, stops):
        raise failure


def _tune_garbage_collector() -> None:
    """Tasks in flight are many small objects, which the default would scan over and over."""
    gc.freeze()
    gc.set_threshold(20_000, 1, 1)  # Older generations are collected as often as by default.

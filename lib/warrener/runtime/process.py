"""A process that runs workers until it is told to stop."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from time import monotonic
from typing import Any

from warrener.env import Env
from warrener.log import configure_logging, get_logger
from warrener.runtime.interruption.restart import Restarter
from warrener.runtime.interruption.watchdog import watching_loop
from warrener.runtime.memory import reclaim_memory, tune_garbage_collector
from warrener.runtime.runner import WorkerRunner
from warrener.runtime.signals import STOP_SIGNALS, reset_signals_in_forks
from warrener.worker import Worker

_TIME_TO_EXIT = 2  # seconds
_TIME_TO_SETTLE = 10  # seconds for the last tasks, once stuck attempts are frozen


async def serve(workers: Sequence[Worker[Any]], env: Env, restarter: Restarter) -> None:
    """Run until SIGINT or SIGTERM, or until an attempt is stuck, and then drain.

    A second SIGINT cuts the drain short.
    """
    if len(workers) == 1:
        env = workers[0].env
        env.export()
    configure_logging(env)
    runners = [WorkerRunner(worker) for worker in workers]
    stop = asyncio.Event()

    def on_signal(number: int) -> None:
        if not stop.is_set() or restarter.is_wanted:
            get_logger().info("stopping", signal=signal.Signals(number).name)
            restarter.is_wanted = False
            stop.set()
        elif number == signal.SIGINT:
            for runner in runners:
                runner.force_stop.set()

    def on_stuck() -> None:
        restarter.has_stuck_work = True
        if not stop.is_set():
            get_logger().warning("restarting once the other running tasks have finished")
            restarter.is_wanted = True
            stop.set()

    def on_hang() -> None:
        restarter.has_stuck_work = True
        restarter.is_wanted |= not stop.is_set()
        restarter.finish_within(_TIME_TO_EXIT, 1)  # The loop may be holding the log's lock.
        get_logger().error("the event loop is blocked past the time limit; the process has to end")
        restarter.finish(1)

    for runner in runners:
        runner.on_stuck = on_stuck
    reset_signals_in_forks()
    async with AsyncExitStack() as cleanup:
        cleanup.enter_context(watching_loop(partial(_is_past_every_limit, runners), on_hang))
        loop = asyncio.get_running_loop()
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, on_signal, number)
            cleanup.callback(loop.remove_signal_handler, number)
        if env.get("PROMETHEUS_METRICS_PORT"):
            from warrener.runtime.monitoring.probes import serving_probes

            probed = [(runner.worker.type, runner.pipelines) for runner in runners]
            port = await cleanup.enter_async_context(serving_probes(probed, env))
            for runner in runners:
                runner.probes_port = port
        cleanup.callback(asyncio.create_task(reclaim_memory()).cancel)
        cleanup.push_async_callback(_stop_all, runners, restarter)
        tune_garbage_collector()  # A backlog can make the start slow, so this comes first.
        await _start_all(runners, stop)
        gc.freeze()  # What the start imported and built will never be garbage.
        await stop.wait()


async def exit_after(serving: Awaitable[None], restarter: Restarter) -> None:
    """Once `serving` ends, make sure that the process ends or restarts, even if a thread hangs."""
    try:
        await serving
    except BaseException:
        if restarter.is_wanted:
            get_logger().exception("the worker did not stop cleanly")
            restarter.finish(1)
        restarter.finish_within(_TIME_TO_EXIT, 1)
        raise
    if restarter.has_stuck_work:
        restarter.finish(0)
    restarter.finish_within(_TIME_TO_EXIT, 0)


def _is_past_every_limit(runners: Sequence[WorkerRunner], blocked_since: float) -> bool:
    """Any running call may be the one that blocks. If there is none, it is a hook."""
    if not all(runner.pipelines for runner in runners):
        return False  # `setup` has no time limit.
    pipelines = [pipeline for runner in runners for pipeline in runner.pipelines]
    deadlines = [call.deadline or 0 for each in pipelines for call in tuple(each.dispatcher.calls)]
    for_a_hook = max(max(each.config.time_limit, each.config.shutdown_timeout) for each in runners)
    return monotonic() > max(deadlines, default=blocked_since + for_a_hook)


async def _start_all(runners: list[WorkerRunner], stop: asyncio.Event) -> None:
    """Return early if `stop` is set."""
    starts = [asyncio.create_task(runner.start()) for runner in runners]
    all_started: asyncio.Future[Any] = asyncio.gather(*starts)
    told_to_stop: asyncio.Future[Any] = asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([all_started, told_to_stop], return_when=asyncio.FIRST_COMPLETED)
        if all_started.done():
            all_started.result()
    finally:
        for task in (*starts, told_to_stop):
            task.cancel()
        await asyncio.gather(*starts, all_started, told_to_stop, return_exceptions=True)


async def _stop_all(runners: list[WorkerRunner], restarter: Restarter) -> None:
    stops = await asyncio.gather(*(each.stop() for each in runners), return_exceptions=True)
    if restarter.has_stuck_work:
        # A frozen thread may hold a lock that the rest of the stop needs.
        for_hooks = 2 * max(each.config.shutdown_timeout for each in runners)
        restarter.finish_within(_TIME_TO_SETTLE + for_hooks, 1)
        last_stops = (each.stop_for_good() for each in runners)
        stops = await asyncio.gather(*last_stops, return_exceptions=True)
    for failure in filter(None, stops):
        raise failure

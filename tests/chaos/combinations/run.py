"""Running cases side by side. They share servers, but no virtual host or database."""

import contextlib
import shutil
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.chaos.combinations.promises import PROMISES, broken
from tests.chaos.combinations.trial import Trial
from tests.support.fleet import Fleet
from tests.support.mongodb import shared_mongodb
from tests.support.rabbitmq import RabbitMQ
from tests.support.redis import Redis
from tests.support.released import ReleasedFleet

UNFINISHED = "ran to its end"
_EXAMPLES = 3


def run(cases, jobs, released, say):
    """Return `{promise: (cases, cases in which it held)}`."""
    started, allotting, interrupted = time.monotonic(), threading.Lock(), threading.Event()
    fleet_class = ReleasedFleet if released else Fleet

    def run_case(case):
        with contextlib.ExitStack() as stack:
            with allotting:
                urls = {name: stack.enter_context(s.isolated_url()) for name, s in servers.items()}
            trial = stack.enter_context(Trial(case, urls, fleet_class, interrupted))
            return _run_and_report(case, trial, say)

    with RabbitMQ() as rabbit, shared_mongodb() as mongo, Redis() as redis:
        servers = {"rabbitmq": rabbit, "mongodb": mongo, "redis": redis}
        pool = ThreadPoolExecutor(jobs)
        try:
            results = list(pool.map(run_case, cases))
        finally:
            interrupted.set()
            pool.shutdown(cancel_futures=True)
    say(f"{len(cases)} cases, {sum(map(bool, results))} failed, {time.monotonic() - started:.0f} s")
    return {
        name: (len(cases), sum(name not in each for each in results))
        for name in (*PROMISES, UNFINISHED)
    }


def _run_and_report(case, trial, say):
    began = time.monotonic()
    try:
        trial.run()
        breaches = broken(trial.history, trial.fault)
    except Exception:
        breaches = {UNFINISHED: [traceback.format_exc()]}
    seconds, growth = time.monotonic() - began, trial.history.memory_growth >> 20
    lines = [f"{'WRONG' if breaches else 'ok':5} {seconds:4.0f} s {growth:+4} MiB  {case}"]
    for name, found in breaches.items():
        more = f"; and {len(found) - _EXAMPLES} more" if len(found) > _EXAMPLES else ""
        lines.append(f"      {name}: {'; '.join(found[:_EXAMPLES])}{more}")
    if breaches:
        lines.append(f"      logs: {_keep_logs(trial)}")
    say("\n".join(lines))
    return breaches


def _keep_logs(trial):
    directory = Path(tempfile.mkdtemp(prefix="warrener-case-"))
    shutil.copy(trial.fleet.directory / "history", directory)
    for name, process in trial.replicas.logs.items():
        (directory / f"{name}.log").write_text(process.output)
    return directory

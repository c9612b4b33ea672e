"""How long a new interpreter takes to import Warrener or list its workers, beside Celery."""

import functools
import statistics
import tempfile
import time

from bench._contenders import OURS, THEIRS, install_peers
from tests.support.environment import ROOT
from tests.support.process import run as run_command

CELERY = "import celery.app.base"
COMMANDS = {
    "import warrener": [OURS, "-c", "import warrener"],
    "runner.py --list": [OURS, "runner.py", "--list"],
    CELERY: [THEIRS, "-c", CELERY],
}


def run(bench):
    install_peers()
    with tempfile.TemporaryDirectory() as cache:
        # All get cached bytecode, whichever installer put them there.
        env = {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": None}
        measure_one = functools.partial(measure, bench.size(15, 3), env)
        results = bench.compare(
            "Start-up", {name: functools.partial(measure_one, name) for name in COMMANDS}, repeats=3
        )
    ratio = results["import warrener"]["ms"] / results[CELERY]["ms"]
    bench.target("import warrener: times Celery's import", ratio, at_most=1)


def measure(times, env, name):
    def once():
        began = time.perf_counter()
        run_command(COMMANDS[name], cwd=ROOT, env=env).check_returncode()
        return (time.perf_counter() - began) * 1000

    once()
    return {"ms": statistics.median(once() for _ in range(times))}

"""The faults. Each strikes a `Trial` whose first wave is under way."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.chaos.combinations.options import REPLICAS, changed
from tests.chaos.combinations.tasks import MARKED, SECOND_WAVE

OUTAGE = 12  # seconds; longer than any lease, and than the drivers' timeouts
TIME_TO_GO_WRONG = 3  # seconds in which a task that must not start would do so


@dataclass(frozen=True)
class Fault:
    strike: Callable = lambda trial: None
    acts: tuple = ("hold", "hold")
    """What the marked tasks do. One that holds runs until it is released."""
    time_limit: int = 600
    uses_stores: bool = False
    """Whether the handler itself needs MongoDB and Redis."""
    interrupts: bool = False
    """Whether it may come between a task's work and its acknowledgement."""
    disconnects: bool = False
    """Whether a process lives on without its connection to the broker."""


def kill(trial):
    """Twice, kill a process in the middle of a task."""
    for _ in range(2):
        victim = trial.history.holding[-1].replica
        trial.replicas.kill(victim)
        trial.wait("the killed task runs again", lambda v=victim: _holds_without(trial, v))


def _holds_without(trial, victim):
    return trial.history.holding[-1].replica != victim


def outage(*servers):
    def strike(trial):
        """One task ends during the outage, and the other outlasts it."""
        for server in servers:
            trial.proxies[server].stop()
        time.sleep(OUTAGE / 2)
        trial.release(MARKED[0])
        trial.send_second_wave()
        time.sleep(OUTAGE / 2)
        for server in servers:
            trial.proxies[server].start()
        time.sleep(2 * TIME_TO_GO_WRONG)  # Workers try to reconnect every 5 s.

    return strike


def pause(trial):
    def all_have_paused():
        paused = [each["state"] in ("pausing", "paused") for each in trial.status()["processes"]]
        return sum(paused) == REPLICAS

    def work_goes_on():
        return any(each.name in SECOND_WAVE for each in trial.history.attempts)

    trial.command("pause", "subject")
    trial.wait("every process has paused", all_have_paused, interval=1)
    trial.send_second_wave()
    time.sleep(TIME_TO_GO_WRONG)
    trial.mark("resume")
    trial.command("resume", "subject")
    if not trial.history.options["batch"]:  # A batch that holds may fill the worker's memory.
        trial.wait("work resumes beside a long task", work_goes_on)


def deploy(change):
    def strike(trial):
        """Replace the replicas one by one. Tasks that hold are cut short."""
        trial.mark("deploy")
        trial.history.final_options = change(trial.history.options)
        for name in trial.replicas.names():
            trial.start_replicas(1)
            trial.replicas.stop(name)

    return strike


FAULTS = {
    "kill": Fault(kill, interrupts=True),
    "crash": Fault(acts=("crash",), interrupts=True),
    "hang": Fault(acts=("hang",), time_limit=5, interrupts=True),
    "rabbitmq": Fault(outage("rabbitmq"), interrupts=True, disconnects=True),
    "mongodb": Fault(outage("mongodb"), uses_stores=True),
    "redis": Fault(outage("redis"), uses_stores=True),
    "partition": Fault(
        outage("rabbitmq", "mongodb", "redis"), uses_stores=True, interrupts=True, disconnects=True
    ),
    "pause": Fault(pause),
    "restart": Fault(deploy(dict), interrupts=True),
    "deploy": Fault(deploy(changed), interrupts=True),
}

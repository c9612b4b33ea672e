"""The processes of the worker under test, restarted as a supervisor would, and measured."""

import contextlib
import itertools
import signal

import psutil


class Replicas:
    def __init__(self, fleet, history):
        self.logs = {}
        """Every process that there has been, by name."""
        self._fleet, self._history = fleet, history
        self._names = (f"replica-{n}" for n in itertools.count(1))
        self._running = {}
        self._idle_memory = None

    def names(self):
        return list(self._running)

    def start(self, settings):
        name = next(self._names)
        self.logs[name] = self._fleet.run("subject", REPLICA=name, **settings)
        self._running[name] = settings
        return name

    def is_ready(self, name):
        return name not in self._running or "consuming" in self.logs[name].output

    def kill(self, name):
        self.logs[name].kill()
        self.start(self._running.pop(name))

    def stop(self, name):
        del self._running[name]
        # One that is still starting has no handler for the signal yet.
        if (status := self.logs[name].stop(timeout=120)) not in (0, -signal.SIGTERM):
            self._history.exits.append(status)

    def measure_idle_memory(self):
        self._idle_memory = self._memory()

    def supervise(self):
        for name in self.names():
            if (status := self.logs[name].returncode) is not None:
                self._history.exits.append(status)
                self.kill(name)
        if self._idle_memory:
            growth = self._memory() - self._idle_memory
            self._history.memory_growth = max(self._history.memory_growth, growth)

    def _memory(self):
        sizes = [0]
        for name in self._running:
            with contextlib.suppress(psutil.Error):
                sizes.append(psutil.Process(self.logs[name].pid).memory_info().rss)
        return max(sizes)

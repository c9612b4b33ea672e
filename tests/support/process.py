"""A child process whose output is kept, and which never outlives us."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from signal import SIGKILL, SIGTERM

from tests.support.waiting import wait_until


class Process:
    """Starts at once. `env` is laid over our environment; a value of None removes a variable."""

    def __init__(self, command, *, cwd=None, env=None):
        self.command = [str(word) for word in command]
        descriptor, name = tempfile.mkstemp(prefix="warrener-", suffix=".log")
        self._log = Path(name)
        self._last_output = None
        with os.fdopen(descriptor, "wb") as log:
            self._child = subprocess.Popen(
                self.command,
                cwd=cwd,
                env=environment_with(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._child.pid
        # The guard's input closes when we die, however we die. It then kills the child.
        self._guard = subprocess.Popen(
            ["sh", "-c", f"read _; kill -s KILL -- -{self.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        """Standard output and error so far."""
        if self._last_output is not None:
            return self._last_output
        return self._log.read_text(errors="replace")

    @property
    def returncode(self):
        return self._child.poll()

    @property
    def running(self):
        return self.returncode is None

    def signal(self, number):
        self._child.send_signal(number)

    def wait(self, timeout=60):
        """The exit code, once the process has ended."""
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s:\n{self.output}") from None

    def wait_for(self, text, timeout=30):
        """Block until `text` appears in the output."""
        with contextlib.suppress(AssertionError):
            wait_until(lambda: text in self.output or not self.running, timeout)
        assert text in self.output, f"{text!r} never appeared in:\n{self.output}"

    def stop(self, number=SIGTERM, timeout=60):
        """Ask the process to end, and return its exit code."""
        self.signal(number)
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        """SIGKILL the process and its children. Harmless on one that has ended."""
        if self._last_output is not None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, SIGKILL)
        self._child.wait()
        self._guard.kill()
        self._guard.communicate()
        self._last_output = self.output
        self._log.unlink()

    def execute(self, command, env=None):
        """Run another command where this one runs."""
        return run(command, env=env)


def run(command, *, cwd=None, env=None, input="", timeout=120):
    """Run a command to its end, and return the CompletedProcess with its output as text."""
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment_with(env),
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def environment_with(changes):
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}

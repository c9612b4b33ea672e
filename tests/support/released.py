"""The last release, installed from this repository's history, to upgrade from or compare with."""

import fcntl
import functools
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.environment import ROOT, SERVERS
from tests.support.fleet import Fleet
from tests.support.process import Process, run

COMMIT = "5d84ddb"
EXTRAS = "tracker,dashboard"


class HistoryMissing(RuntimeError):
    """This copy is an export or a shallow clone."""


@dataclass(frozen=True)
class Release:
    python: Path
    """In an environment with the release, at the versions that it pinned, and nothing of ours."""
    source: Path
    """The repository's files at that commit."""


@functools.cache
def released():
    """The release, on the Python that runs us. It is installed once, beside the servers."""
    version = ".".join(map(str, sys.version_info[:3]))
    home = SERVERS.parents[1] / "releases" / f"{COMMIT}-python{version}"
    release = Release(home / "venv/bin/python", home / "source")
    installed = home / "installed.txt"
    home.parent.mkdir(parents=True, exist_ok=True)
    with (home.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests in other processes may want it too.
        if not (release.python.exists() and installed.exists() and installed.read_text() == EXTRAS):
            _install(release, home)
            installed.write_text(EXTRAS)
    return release


class ReleasedFleet(Fleet):
    """A `Fleet` whose processes run the release."""

    def __init__(self, directory=None, env=None):
        self.python = released().python
        # PYTHONPATH could put this checkout's package ahead of the installed one.
        super().__init__(directory, {"PYTHONPATH": None, **(env or {})})
        if directory is None:
            (self.directory / "migrations").unlink()
            (self.directory / "migrations").symlink_to(released().source / "migrations")

    def start(self, *arguments, **env):
        command = [self.python, "-m", "warrener", *arguments]
        self.processes.append(Process(command, cwd=self.directory, env=self.env | env))
        return self.processes[-1]

    def command(self, *arguments, input="", **env):
        command = [self.python, "-m", "warrener", *arguments]
        return run(command, cwd=self.directory, env=self.env | env, input=input)


def _install(release, home):
    git = ["git", "-C", ROOT]
    if not shutil.which("git") or run([*git, "cat-file", "-e", f"{COMMIT}^{{commit}}"]).returncode:
        raise HistoryMissing(f"commit {COMMIT} is not in this copy: use a full git clone")
    shutil.rmtree(home, ignore_errors=True)
    release.source.mkdir(parents=True)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    pip_install = [*uv, "pip", "install", "--python", release.python, "--compile-bytecode"]
    for command in (
        [*git, "archive", "--output", home / "source.tar", COMMIT],
        ["tar", "-xf", home / "source.tar"],
        [*uv, "venv", "--python", sys.executable, home / "venv"],
        [*pip_install, "--constraints", "requirements-dev.txt", f".[{EXTRAS}]"],
    ):
        done = run(command, cwd=release.source, timeout=600)
        if done.returncode:
            raise RuntimeError(f"could not install commit {COMMIT}:\n{done.stderr}")

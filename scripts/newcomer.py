"""Run the README's `make demo` and `make test` as a newcomer gets them.

That is in a fresh clone of HEAD, with no mongod and no way to get one, on the newest Python here.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# `make test` would install a mongod with any of the last three.
HIDDEN_PROGRAMS = {"mongod", "micromamba", "mamba", "conda"}
HIDDEN_VARIABLES = re.compile(r"CI|WARRENER_\w+|VIRTUAL_ENV|PYTHONPATH|MAKEFLAGS|ARGS")

# Debian's Python may lack ensurepip, and then cannot make an environment.
PRINT_VERSION = """
import ensurepip, sys
assert sys.version_info.releaselevel == "final"
print(*sys.version_info[:3], sys.executable)
"""


def main():
    parser = argparse.ArgumentParser("python -m scripts.newcomer", description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in a new DIR, and keep it")
    parser.add_argument("pytest", nargs="*", help="arguments for the tests, after --")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True)
        return follow_readme(options.keep.resolve(), options.pytest)
    with tempfile.TemporaryDirectory(prefix="warrener-newcomer-") as scratch:
        return follow_readme(Path(scratch), options.pytest)


def follow_readme(scratch, pytest_arguments):
    """Return the exit status of the first command that fails, or 0."""
    clone = scratch / "warrener"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    env = {name: text for name, text in os.environ.items() if not HIDDEN_VARIABLES.fullmatch(name)}
    env |= {
        "HOME": str(home_without_servers(scratch / "home")),
        "PATH": path_without_mongod(scratch / "path"),
        "PYTHON": newest_python(),
        "WARRENER_TEST_DOCKER": "0",  # Docker would supply a mongod too.
    }
    arguments = [f"ARGS={shlex.join(pytest_arguments)}"] if pytest_arguments else []
    for command in (["make", "demo"], ["make", "test", *arguments]):
        print(f"As a newcomer, on {env['PYTHON']}: {shlex.join(command)}", flush=True)
        if status := subprocess.run(command, cwd=clone, env=env).returncode:
            return status
    return 0


def home_without_servers(home):
    """Installed servers live in the home folder. The rest stays, for pip's and npm's settings."""
    link_contents(Path.home(), home, but={".cache"})
    link_contents(Path.home() / ".cache", home / ".cache", but={"warrener"})
    return home


def path_without_mongod(scratch):
    folders = []
    for number, folder in enumerate(map(Path, os.get_exec_path())):
        if any(shutil.which(name, path=folder) for name in HIDDEN_PROGRAMS):
            folder = link_contents(folder, scratch / str(number), but=HIDDEN_PROGRAMS)
        folders.append(str(folder))
    return os.pathsep.join(folders)


def link_contents(original, copy, but):
    copy.mkdir(parents=True)
    for entry in original.glob("*"):
        if entry.name not in but:
            (copy / entry.name).symlink_to(entry.absolute())
    return copy


def newest_python():
    """Of those on PATH and those that pyenv has installed."""
    folders = [Path(folder) for folder in os.get_exec_path()]
    if shutil.which("pyenv"):
        root = subprocess.check_output(["pyenv", "root"], text=True).strip()
        folders += Path(root).glob("versions/*/bin")
    programs = {
        program
        for folder in folders
        for program in folder.glob("python3*")
        if re.fullmatch(r"python3(\.\d+)?", program.name) and os.access(program, os.X_OK)
    }
    return max(filter(None, map(version_and_path, {sys.executable, *programs})))[1]


def version_and_path(program):
    """None if it is of no use, as is pyenv's shim for a version that is not selected."""
    done = subprocess.run([program, "-c", PRINT_VERSION], capture_output=True, text=True)
    if done.returncode:
        return None
    *version, path = done.stdout.strip().split(maxsplit=3)
    return tuple(map(int, version)), path


if __name__ == "__main__":
    sys.exit(main())

"""Builds the zip that Lambda runs: a worker, its fleet's code and their dependencies."""

import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from importlib.metadata import requires
from pathlib import Path

import warrener
from warrener.errors import WarrenerError
from warrener.runtime.discovery import BUNDLED, Fleet

HANDLER = "lambda_function.handler"
RUNTIME = f"python{sys.version_info.major}.{sys.version_info.minor}"
PROCESSORS = {"x86_64": "x86_64", "arm64": "aarch64"}

_MAX_UNPACKED = 250 * 2**20
_EXCLUDED = ("__pycache__", "tests")
_ENTRY = """from pathlib import Path

from warrener.serverless import Function

handler = Function.of(Path(__file__).parent, {name!r})
"""


def package(
    fleet: Fleet, name: str, target: Path, architecture: str, *, dependencies: bool = True
) -> None:
    """Write the zip. Hidden files are left out, so it never contains a `.env`."""
    source = fleet.source_of(name)
    with tempfile.TemporaryDirectory() as scratch:
        if dependencies:
            _install(_requirements(source), architecture, Path(scratch))
        files = {
            path.relative_to(scratch): path for path in Path(scratch).rglob("*") if path.is_file()
        }
        files.update(_own_code(fleet, source))
        if (size := sum(path.stat().st_size for path in files.values())) > _MAX_UNPACKED:
            raise WarrenerError(f"it unpacks to {size:,} bytes; Lambda takes {_MAX_UNPACKED:,}")
        with zipfile.ZipFile(target, "w") as archive:
            _add(archive, "lambda_function.py", _ENTRY.format(name=name).encode())
            for place, path in sorted(files.items()):
                _add(archive, place.as_posix(), path.read_bytes())


def _own_code(fleet: Fleet, source: Path) -> Iterator[tuple[Path, Path]]:
    library = Path(warrener.__file__).parent
    # All the fleet's workers, since one may import another to send it tasks.
    for folder, place in (
        (library, "warrener"),
        (fleet.root / "lib", "lib"),
        (fleet.root / "workers", "workers"),
        (source, f"workers/{source.name}"),
    ):
        for path in folder.rglob("*"):
            inside = path.relative_to(folder)
            excluded = any(part.startswith(".") or part in _EXCLUDED for part in inside.parts)
            if path.is_file() and not excluded and (place != "lib" or library not in path.parents):
                yield place / inside, path


def _requirements(source: Path) -> list[str]:
    wanted = _dependencies(["aws", "tracker"] if source.parent == BUNDLED else ["aws"])
    if (own := source / "requirements.txt").is_file():
        wanted += ["--requirement", str(own)]
    return wanted


def _dependencies(extras: list[str]) -> list[str]:
    """Return Warrener's dependencies. In a checkout, pyproject.toml is the fresher source."""
    if (manifest := BUNDLED.with_name("pyproject.toml")).is_file():
        project = tomllib.loads(manifest.read_text())["project"]
        optional = project["optional-dependencies"]
        return [*project["dependencies"], *(each for extra in extras for each in optional[extra])]
    wanted = []
    for requirement in requires("warrener") or ():
        extra = re.search(r"extra == .([\w-]+)", requirement)
        if extra is None or extra[1] in extras:
            wanted.append(requirement.partition(";")[0])
    return wanted


def _install(requirements: list[str], architecture: str, target: Path) -> None:
    glibc = 26 if RUNTIME == "python3.11" else 34  # Amazon Linux 2, and 2023
    systems = [*(f"manylinux_2_{minor}" for minor in range(glibc, 16, -1)), "manylinux2014"]
    platforms = [f"--platform={system}_{PROCESSORS[architecture]}" for system in systems]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    options = ["--only-binary=:all:", "--no-warn-conflicts", f"--target={target}", *platforms]
    done = subprocess.run([*pip, *options, *requirements], capture_output=True, text=True)
    if done.returncode:
        raise WarrenerError(
            f"pip could not get wheels for Lambda's {RUNTIME} on {architecture}:\n"
            + done.stderr.strip()[-2000:]
        )


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    entry = zipfile.ZipInfo(name)  # undated, so that the same files give the same zip
    entry.external_attr = 0o100755 << 16  # Lambda runs as another user
    archive.writestr(entry, content, zipfile.ZIP_DEFLATED)

"""The running Warrener, packed as a wheel for a new fleet to keep.

Warrener is not on PyPI, so anyone could publish under its name there. A path to a checkout would
not work on a colleague's machine or in a Docker build.
"""

import csv
import io
import os
from base64 import urlsafe_b64encode
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import warrener
from warrener.runtime.discovery import BUNDLED

_FORMAT = b"Wheel-Version: 1.0\nGenerator: warrener\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pack() -> tuple[str, bytes]:
    """Return the wheel's file name and its content."""
    installed = distribution("warrener")
    name = f"warrener-{installed.version}"
    info = f"{name}.dist-info"
    files = _files_in(Path(warrener.__file__).parent, "warrener")
    files |= _files_in(BUNDLED, "warrener/bundled")
    files[f"{info}/WHEEL"] = _FORMAT
    for each in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{each}"] = (installed.read_text(each) or "").encode()
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for path, data in files.items():
            archive.writestr(ZipInfo(path), data, ZIP_DEFLATED)  # A ZipInfo has a fixed date.
    return f"{name}-py3-none-any.whl", content.getvalue()


def _files_in(source: Path, prefix: str) -> dict[str, bytes]:
    files = {}
    for folder, folders, names in os.walk(source, followlinks=True):
        folders[:] = sorted(each for each in folders if _is_packed(each))
        for path in (Path(folder, each) for each in sorted(names) if _is_packed(each)):
            files[f"{prefix}/{path.relative_to(source)}"] = path.read_bytes()
    return files


def _is_packed(name: str) -> bool:
    """Leave out tests, caches and hidden files. A `.env` may hold a developer's secrets."""
    hidden = name.startswith(".") and name != ".env.example"
    return not hidden and name not in ("tests", "__pycache__")


def _record(files: dict[str, bytes], own_path: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for path, data in files.items():
        digest = urlsafe_b64encode(sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([path, f"sha256={digest}", len(data)])
    rows.writerow([own_path, "", ""])
    return text.getvalue().encode()

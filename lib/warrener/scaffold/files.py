"""Filling in templates, and writing files without overwriting any."""

import os
from collections.abc import Mapping
from pathlib import Path
from string import Template

from warrener.errors import WarrenerError

HERE = Path(__file__).parent


def render(folder: str, /, **values: str) -> dict[str, str]:
    """Fill in a folder of templates, and return each text by its file name."""
    return {
        path.stem.replace("dot-", "."): Template(path.read_text("utf-8")).substitute(values)
        for path in sorted((HERE / "templates" / folder).glob("*.in"))
    }


def write_new(root: Path, files: Mapping[str, str | bytes]) -> None:
    if taken := [name for name in files if os.path.lexists(root / name)]:
        raise WarrenerError(
            f"{root} already has {', '.join(taken)}. Nothing was written. "
            "Move those away, or choose a new directory."
        )
    try:
        for name, content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600 if path.name == ".env" else 0o666, exist_ok=False)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise WarrenerError(f"cannot write {error.filename}: {error.strerror}") from None

"""A new worker's folder."""

import keyword
import re
from pathlib import Path

from warrener.errors import WarrenerError
from warrener.runtime.discovery import not_a_fleet_message
from warrener.scaffold.files import render, write_new


def create_worker(root: Path, name: str) -> str:
    """Write the worker's files, and return its folder's name, which is a valid module name."""
    folder = name.replace("-", "_")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", folder) or keyword.iskeyword(folder):
        raise WarrenerError(
            f"{name!r:.80} cannot name a worker. Use up to 60 small letters, digits, - and _, "
            "starting with a letter, and no Python keyword."
        )
    workers = root / "workers"
    if not workers.is_dir():
        raise WarrenerError(not_a_fleet_message(root))
    for existing in workers.iterdir():
        if existing.name.replace("-", "_") == folder:
            raise WarrenerError(f"{existing} is already there. Choose another name.")
    class_name = folder.title().replace("_", "") + "Worker"
    files = render("worker", type=name, folder=folder, class_name=class_name)
    files[f"tests/test_{folder}.py"] = files.pop("test.py")
    write_new(workers / folder, files)
    return folder

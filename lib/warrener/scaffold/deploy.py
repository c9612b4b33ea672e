"""Adding a worker to the files that list a fleet's processes. Text is only ever inserted."""

import re
from collections.abc import Callable
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from warrener.errors import WarrenerError

_YAML_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


class DeployFileError(WarrenerError):
    """A worker cannot safely be added to a deploy file, so the file was left unchanged."""


class _Insertion(NamedTuple):
    entry: str
    offset: int | None
    """Where to insert the entry. None if the file has no safe place for it."""
    name_is_taken: bool


def _to_compose(text: str, name: str) -> _Insertion:
    key = f'"{name}"' if name in _YAML_KEYWORDS else name
    entry = (
        f"\n  {key}:\n"
        "    <<: *worker\n"
        f"    command: run {name}\n"
        f"    env_file: [{{ path: workers/{name}/.env, required: false }}, *root-env]\n"
    )
    # From `services:`, if indented by two, to the last indented line before the next section.
    services = re.search(r"(?m)^services: *\n( *(#.*)?\n)*  \w.*\n(((#.*)?\n)* .*\n)*", text)
    if services is None:
        return _Insertion(entry, None, False)
    before = text[: services.end()]
    anchored = all(re.search(rf"(?m)^[^#\n]*&{each}\s", before) for each in ("worker", "root-env"))
    taken = re.search(rf"""(?m)^  ["']?{name}["']?:""", services[0])
    return _Insertion(entry, services.end() if anchored else None, bool(taken))


def _to_pm2(text: str, name: str) -> _Insertion:
    apps = re.search(r"(?m)^const worker = (.*\n)+? *apps: \[\n(    \w+\(.*\),\n)*", text)
    taken = re.search(rf"""(?m)^ *(\w+\(|.*\bname: *)["']{name}["']""", text)
    return _Insertion(f'    worker("{name}"),\n', apps and apps.end(), bool(taken))


def _to_supervisor(text: str, name: str) -> _Insertion:
    entry = (
        f"\n[program:{name}]\n"
        f"command = warrener run {name}\n"
        "autorestart = true\n"
        "startretries = 1000000\n"
        "stopwaitsecs = 40\n"
        "redirect_stderr = true\n"
    )
    return _Insertion(entry, len(text), bool(re.search(rf"(?m)^\[program:{name}\]", text)))


DEPLOY_FILES: dict[str, Callable[[str, str], _Insertion]] = {
    "docker-compose.dev.yml": _to_compose,
    "docker-compose.prod.yml": _to_compose,
    "ecosystem.config.js": _to_pm2,
    "supervisord.conf": _to_supervisor,
}


def add_worker_to(path: Path, name: str) -> bool:
    """Add a worker to a deploy file. Return False if the file does not exist."""
    try:
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            text = file.read().removesuffix("\n") + "\n"
            newline = "\r\n" if file.newlines == "\r\n" else "\n"
        entry, offset, name_is_taken = DEPLOY_FILES[path.name](text, name)
        if name_is_taken:
            raise DeployFileError(f"it already has an entry named {name}. Check what that runs.")
        if offset is None:
            by_hand = indent(entry.strip("\n"), "  ")
            raise DeployFileError(f"its layout has been changed. Add something like:\n{by_hand}")
        path.write_text(text[:offset] + entry + text[offset:], "utf-8", "surrogateescape", newline)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise DeployFileError(error.strerror) from None
    return True

"""Creating a fleet from Warrener's own deploy files, with or without the tracker's parts."""

import re
import secrets
from pathlib import Path

from warrener.runtime.discovery import BUNDLED
from warrener.scaffold import wheel
from warrener.scaffold.files import HERE, render, write_new

_CHECKOUT = HERE / "checkout"

_CORE_SERVICES = "rabbitmq:|mongodb:|redis:|migrate:"
_IN_SERVICES = r"(?![\s\S]*^services:)"

Edits = dict[str, list[tuple[str, str]]]
"""For each pattern of file names, regular expressions and what replaces their matches."""

_FOR_ANY_FLEET: Edits = {
    "Dockerfile": [
        (r"--constraint \S+ \S+", "--requirement requirements.txt"),
        (r"^(COPY .*)workers workers\n", r"\g<0>\1lib lib\n"),
    ],
    "docker-compose.*.yml": [(r", or run make \.env|make \.env && ", "")],
    "env.example": [
        (r"\A.*", "# Copy this file to .env, and give each empty value a long random secret."),
    ],
}
_WITHOUT_TRACKER: Edits = {
    "docker-compose.[dp]*.yml": [
        (rf"\n(  #.*\n)*  (?!{_CORE_SERVICES})[\w-]+:\n(    .*\n)+{_IN_SERVICES}", ""),
        (r"^  (EVENT_SECRET|MONGO_\w+_URI):.*\n", ""),
        (r" Only the collector's .*", ""),
    ],
    "ecosystem.config.js": [(r"^    (service|worker)\(.*\n", "")],
    "supervisord.conf": [(r"\n(;.*\n)*\[program:.*\n(.+\n)+", "")],
    "env.example": [
        (r"^# .*\n(# )?(EVENT_SECRET|JWT_SECRET|COLLECTOR_\w+)=.*\n", ""),
        (r"^# .*\n(# MONGO_\w+_URI=.*\n)+", ""),
        (r"\n{3,}", "\n\n"),
    ],
}


def create_fleet(root: Path, *, tracker: bool) -> None:
    name = re.sub(r"[^a-z0-9]+", "-", root.resolve().name.lower()).strip("-")[:40] or "fleet"
    wheel_name, wheel_content = wheel.pack()
    deployed = _deploy_files(name, tracker)
    files: dict[str, str | bytes] = {
        **deployed,
        **render(
            "fleet",
            name=name,
            wheel=f"./vendor/{wheel_name}",
            extras="[tracker]" if tracker else "",
            dev_extras="[tracker,embedded]" if tracker else "[embedded]",
        ),
        ".env": _with_secrets(deployed[".env.example"].partition("\n")[2]),
        f"vendor/{wheel_name}": wheel_content,
        **{f"{folder}/.gitkeep": "" for folder in ("workers", "lib", "migrations")},
    }
    if tracker:
        files |= _tracker_files()
    write_new(root, files)


def _deploy_files(name: str, tracker: bool) -> dict[str, str]:
    naming: Edits = {"*": [(r"^name: warrener(.*)", rf'name: "{name}\1"'), (r"hawk-dev", name)]}
    edits = [_FOR_ANY_FLEET, naming, *(() if tracker else [_WITHOUT_TRACKER])]
    files = {}
    for path in sorted(filter(Path.is_file, _CHECKOUT.iterdir())):
        text = path.read_text("utf-8")
        for names, changes in (item for each in edits for item in each.items()):
            for pattern, replacement in changes if path.match(names) else ():
                text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        files[path.name.replace("env.example", ".env.example")] = text
    return files


def _tracker_files() -> dict[str, str]:
    """A folder with only a `.env` puts the bundled worker of its name in the fleet."""
    files = {
        f"migrations/{path.name}": path.read_text("utf-8")
        for path in (_CHECKOUT / "migrations").glob("*.py")
    }
    for worker in (path.parent for path in BUNDLED.glob("*/__init__.py")):
        files[f"workers/{worker.name}/.env"] = f"# Settings of the bundled {worker.name} worker.\n"
        if (example := worker / ".env.example").is_file():
            files[f"workers/{worker.name}/.env.example"] = example.read_text("utf-8")
    return files


def _with_secrets(example: str) -> str:
    # Hex, so that a password needs no escaping in a URL.
    return re.sub(r"(?m)^\w+=$", lambda empty: empty[0] + secrets.token_hex(24), example)

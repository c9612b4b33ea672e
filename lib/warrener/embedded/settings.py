"""What `warrener dev` adds to a fleet's settings, and how other commands learn of it."""

import fcntl
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from warrener.env import DEV_SETTINGS, Env, read_env_file

SECRETS = ("EVENT_SECRET", "JWT_SECRET")


def generated_secrets(root: Path) -> dict[str, str]:
    """Return the secrets that the fleet lacks. They are saved, since grouping depends on them."""
    path = root / DEV_SETTINGS.with_name("secrets.env")
    if not path.exists():
        with _write_locked(path, {name: secrets.token_hex(32) for name in SECRETS}):
            pass
    layers = [Env.load(root), *map(read_env_file, root.glob("workers/*/.env"))]
    return {
        name: value
        for name, value in read_env_file(path).items()
        if not any(layer.get(name) for layer in layers)
    }


@contextmanager
def publish_settings(root: Path, settings: Mapping[str, str]) -> Iterator[None]:
    """Make `settings` a layer of every `Env.load(root)`, for as long as this process lives."""
    path = root / DEV_SETTINGS
    with _write_locked(path, settings):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _write_locked(path: Path, settings: Mapping[str, str]) -> Iterator[None]:
    """Write a settings file atomically, and hold its lock from before it appears."""
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        file.writelines(f"{name}={_quoted(value)}\n" for name, value in settings.items())
        file.flush()
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.replace(path)
        yield


def _quoted(value: str) -> str:
    """A directory's name may hold spaces, quotes and #."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"

"""Settings: the layers that they come from, and typed ways to read them."""

import fcntl
import io
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Self, TypeVar

from dotenv.parser import parse_stream

from warrener.errors import SettingError
from warrener.masking import mask

__all__ = ["Env"]

Number = TypeVar("Number", int, float)

DEFAULTS: Mapping[str, str] = MappingProxyType(
    {
        "REGISTRY_URL": "amqp://localhost",
        "LOG_LEVEL": "info",
        "MONGO_URL": "mongodb://localhost:27017/hawk-dev",
        "REDIS_URL": "redis://localhost:6379",
    }
)

# Where `warrener dev` lists its servers, below a fleet's root. It keeps the file locked.
DEV_SETTINGS = Path(".data/dev.env")

_EMPTY: Mapping[str, str] = MappingProxyType({})
_YES = ("true", "yes", "on", "1")
_NO = ("false", "no", "off", "0")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
# An @ that follows the end of the host: a password held one of / ? # and was cut there.
_SPLIT_PASSWORD = re.compile(r"[^/?#]*/[^?]*@|[^#]*#.*@|[^@]*\?.*@")


class Env(Mapping[str, str]):
    """Read-only settings. An empty value counts as unset, and a bad one raises SettingError."""

    def __init__(self, values: Mapping[str, str], defaults: Mapping[str, str] = _EMPTY) -> None:
        self._values = dict(values)
        for name, default in {**DEFAULTS, **defaults}.items():
            self._values[name] = self._values.get(name) or default

    @classmethod
    def load(
        cls, root: Path, folder: Path | None = None, defaults: Mapping[str, str] = _EMPTY
    ) -> Self:
        """Read the settings of the fleet in `root`, as the worker in `folder` sees them."""
        layers = (
            read_env_file(folder / ".env") if folder else {},
            read_env_file(_root_file(root)),
            _running_dev_settings(root),
            os.environ,
        )
        return cls({name: value for layer in layers for name, value in layer.items()}, defaults)

    def export(self) -> None:
        """Copy the settings to `os.environ`. Only for a process that runs a single worker."""
        os.environ.update(self._values)

    @contextmanager
    def exported(self) -> Iterator[None]:
        """Add the settings to `os.environ` for a while. What the block itself sets there stays."""
        added = {name: value for name, value in self.items() if name not in os.environ}
        os.environ.update(added)
        try:
            yield
        finally:
            for name, value in added.items():
                if os.environ.get(name) == value:
                    del os.environ[name]

    def require(self, name: str) -> str:
        if not self._text(name):
            raise SettingError(f"{name} is not set. Set it in the environment or in .env.")
        return self[name]

    def integer(self, name: str, default: int, *, minimum: int | None = None) -> int:
        return self._numeric(name, int, "a whole number", default, minimum)

    def number(self, name: str, default: float, *, minimum: float | None = None) -> float:
        return self._numeric(name, _finite_float, "a number such as 2 or 0.5", default, minimum)

    def flag(self, name: str, default: bool = False) -> bool:
        return self.choice(name, _YES + _NO, "true" if default else "false") in _YES

    def choice(self, name: str, options: Collection[str], default: str) -> str:
        """Return the option that the setting names, whatever its case."""
        if not (text := self._text(name)):
            return default
        for option in options:
            if option.lower() == text.lower():
                return option
        raise self._invalid(name, f"one of {', '.join(options)}")

    def url(self, name: str, schemes: Collection[str]) -> str:
        """Return a required URL. No error quotes it, since it may hold a password."""
        url = self.require(name).strip()
        scheme, _, rest = url.partition("://")
        if scheme not in schemes or not rest:
            starts = " or ".join(f"{scheme}://" for scheme in schemes)
            raise SettingError(f"{name} must be a URL that starts with {starts}")
        if _SPLIT_PASSWORD.match(rest):
            raise invalid_url(name)
        return url

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Env of {len(self)} settings>"

    def _text(self, name: str) -> str:
        return self.get(name, "").strip()

    def _numeric(
        self,
        name: str,
        parse: Callable[[str], Number],
        kind: str,
        default: Number,
        minimum: Number | None,
    ) -> Number:
        if not (text := self._text(name)):
            return default
        try:
            value = parse(text)
        except ValueError:
            raise self._invalid(name, kind) from None
        if minimum is not None and value < minimum:
            raise self._invalid(name, f"at least {minimum}")
        return value

    def _invalid(self, name: str, expected: str) -> SettingError:
        shown = mask({name: self[name]})[name]
        return SettingError(f"{name} must be {expected}, not {shown!r}.")


def invalid_url(name: str) -> SettingError:
    """The error for a bad URL. A driver's own message would quote pieces of the password."""
    return SettingError(
        f"{name} is not a valid URL. Check its host, port and options, and percent-encode the "
        "user name and password: @ as %40, : as %3A, / as %2F, ? as %3F, # as %23, % as %25."
    )


def read_env_file(path: Path) -> dict[str, str]:
    """Parse a .env file, leaving `$` as it is. A missing file holds no settings."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):  # a virtualenv is sometimes called .env
        return {}
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    return _parse(content, path)


def _parse(content: bytes, path: Path) -> dict[str, str]:
    # Errors name the line but never quote it: it may hold a secret.
    text = content.decode("utf-8-sig", errors="surrogateescape")
    settings = {}
    for name, value, original, malformed in parse_stream(io.StringIO(text, newline=None)):
        source = original.string
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        place = f"{path}, line {original.line + blank_lines}"
        if name is None and not malformed:
            continue
        if re.search("[\0\udc80-\udcff]", source):
            raise SettingError(f"{place} is not UTF-8 text. Save the file as UTF-8.")
        if name is None or value is None or not _NAME.fullmatch(name):
            raise SettingError(
                f"{place} is not NAME=value. Close any quote, and start a comment with #."
            )
        settings[name] = value
    return settings


def _root_file(root: Path) -> Path:
    if not (chosen := os.environ.get("WARRENER_ENV_FILE")):
        return root / ".env"
    path = root / chosen
    if path.is_dir() or not path.exists():
        raise SettingError(f"WARRENER_ENV_FILE names {path}, which is not a file.")
    return path


def _running_dev_settings(root: Path) -> dict[str, str]:
    path = root / DEV_SETTINGS
    try:
        with path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return _parse(file.read(), path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass  # no dev runs here, or it is another user's
    return {}  # a lock dies with its process, so an unlocked file is stale


def _finite_float(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value

"""What to tell someone who lacks one of Warrener's optional packages."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from warrener.errors import SettingError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import in this block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing(str(error.name), extra) from None


def missing(module: str, extra: str) -> SettingError:
    return SettingError(f"{module} is not installed. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """List the extra's own packages, because `warrener` on PyPI is not this project."""
    from importlib.metadata import requires

    listed = (each.partition(";") for each in requires("warrener") or ())
    packages = [name.strip() for name, _, marker in listed if re.search(rf"\b{extra}\b", marker)]
    return f"For Warrener's `{extra}` extra, run: pip install {shlex.join(packages)}"

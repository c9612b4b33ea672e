"""Importing a fleet's own code, such as workers and migrations."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def add_import_paths(root: Path) -> None:
    """Let a fleet's code import from its root and from its `lib/`."""
    sys.path += [path for path in map(str, (root, root / "lib")) if path not in sys.path]


def import_file(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module

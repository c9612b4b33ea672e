"""Finding workers by their folders' names, and loading them."""

import difflib
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import warrener
from warrener._util.imports import add_import_paths, import_file
from warrener.env import DEFAULTS, Env
from warrener.errors import DefinitionError, SettingError
from warrener.extras import how_to_install
from warrener.log import adopt_settings, get_logger
from warrener.runtime.validation import check_definition
from warrener.worker import Worker

_PACKAGE = Path(warrener.__file__).parent
# A wheel carries them inside the package; a checkout keeps them at its root.
BUNDLED = next(
    (path for path in (_PACKAGE / "bundled", _PACKAGE.parents[1] / "workers") if path.is_dir()),
    _PACKAGE / "bundled",
)
_NOT_EXPORTED = "beside other workers, these are in self.env but not in os.environ after the import"


class Fleet:
    """A directory with a `workers/` folder. Listing its workers imports none of them."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._folders = _folders_in(self.root / "workers")
        self._bundled = {
            name: path for name, path in _folders_in(BUNDLED).items() if _is_package(path)
        }

    def names(self) -> list[str]:
        """List the fleet's own workers, and the bundled ones that it has a `.env` for."""
        return [
            folder.name
            for name, folder in self._folders.items()
            if _is_package(folder) or (name in self._bundled and (folder / ".env").is_file())
        ]

    def bundled_names(self) -> list[str]:
        """List the bundled workers that `names` leaves out."""
        own = {_module_name(name) for name in self.names()}
        return [folder.name for name, folder in self._bundled.items() if name not in own]

    def source_of(self, name: str) -> Path:
        for candidate in (_module_name(name), _module_name(name).removeprefix("hawk_worker_")):
            own = self._folders.get(candidate)
            if own and _is_package(own):
                return own
            if own and any(own.glob("*.py")):
                raise DefinitionError(f"{own} has no __init__.py, so it is not a worker yet")
            if candidate in self._bundled:
                return self._bundled[candidate]
        raise DefinitionError(self._unknown_worker_message(name))

    def no_workers_message(self) -> str:
        """Explain why `names` is empty, and what to do about it."""
        if (self.root / "workers").is_dir():
            return f"there are no workers in {self.root / 'workers'}. Add one: warrener new NAME"
        return not_a_fleet_message(self.root)

    def load_all(self, names: list[str]) -> list[Worker[Any]]:
        """Make a process's workers. The settings that they all share stay in `os.environ`."""
        envs = [self._env_of(name) for name in names]
        shared = {
            setting: value
            for env in envs[:1]
            for setting, value in env.items()
            if all(other.get(setting) == value for other in envs)
        }
        os.environ.update(shared)
        workers = [self.load(name) for name in names]
        for name, env in zip(names, envs, strict=True):
            own = sorted(env.keys() - shared.keys() - DEFAULTS.keys())
            if own and self.source_of(name).parent != BUNDLED:
                adopt_settings(env)
                get_logger(worker=name).info(_NOT_EXPORTED, settings=own)
        return workers

    def load(self, name: str, *, export: bool = False) -> Worker[Any]:
        """Make the worker. With `export`, its settings stay in `os.environ` afterwards."""
        source, env = self.source_of(name), self._env_of(name)
        if export:
            env.export()
        worker_class = self.load_class(name)
        try:
            with env.exported():
                return instantiate(worker_class, env)
        except SettingError:
            raise
        except Exception as error:
            raise _load_error(f"cannot make {worker_class.__name__}()", source, error) from None

    def load_class(self, name: str) -> type[Worker[Any]]:
        """Import the worker, with its settings in `os.environ` meanwhile."""
        source, env = self.source_of(name), self._env_of(name)
        add_import_paths(self.root)
        try:
            with env.exported():
                module = import_folder(source)
        except (Exception, SystemExit) as error:
            raise _load_error(f"cannot import the worker {source.name!r}", source, error) from None
        worker_class = _worker_in(module, source)
        check_definition(worker_class)
        return worker_class

    def _env_of(self, name: str) -> Env:
        return Env.load(self.root, self._folders.get(_module_name(self.source_of(name).name)))

    def _unknown_worker_message(self, name: str) -> str:
        known = self.names() + self.bundled_names()
        # People often give a path or a type, such as workers/mail or billing/invoices.
        close = difflib.get_close_matches(Path(name).name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(known)}."
        if (self.root / "workers").is_dir():
            return f"there is no worker {name!r} in {self.root / 'workers'}. {hint}"
        return f"no bundled worker is called {name!r}, and {not_a_fleet_message(self.root)}"


def not_a_fleet_message(directory: Path) -> str:
    above = next((each for each in directory.parents if (each / "workers").is_dir()), None)
    advice = f"Run this in {above}" if above else "Go to your fleet, or make one: warrener init DIR"
    return f"{directory} has no workers/ folder. {advice}"


def instantiate(worker_class: type[Worker[Any]], env: Env) -> Worker[Any]:
    """Set `env` before `__init__` runs, so that one that takes no arguments can read it."""
    worker = worker_class.__new__(worker_class)
    worker.env = Env(env, worker_class.defaults)
    worker.__init__()  # type: ignore[misc]
    return worker


def _folders_in(directory: Path) -> dict[str, Path]:
    folders = sorted(path for path in directory.glob("[!._]*") if path.is_dir())
    return {_module_name(folder.name): folder for folder in folders}


def _module_name(name: str) -> str:
    return name.replace("-", "_")


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def import_folder(source: Path) -> ModuleType:
    """Import a folder as `workers.<name>`, the name that the fleet's tests and producers use."""
    name, file = f"workers.{_module_name(source.name)}", source / "__init__.py"
    if name in sys.modules and sys.modules[name].__file__ == str(file):
        return sys.modules[name]
    for stale in [each for each in sys.modules if each.startswith(f"{name}.")]:
        del sys.modules[stale]
    try:
        parent = import_module("workers")
    except ModuleNotFoundError:
        parent = sys.modules["workers"] = ModuleType("workers")
        parent.__path__ = []
    module = import_file(name, file)
    setattr(parent, _module_name(source.name), module)
    return module


def _worker_in(module: ModuleType, source: Path) -> type[Worker[Any]]:
    classes = {
        each
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, Worker)
    }
    # Skip base classes, and workers that the module imports only to send tasks to.
    leaves = {each for each in classes if not any(each in other.__mro__[1:] for other in classes)}
    own = {each for each in leaves if f"{each.__module__}.".startswith(f"{module.__name__}.")}
    found = own or {each for each in leaves if hasattr(each, "type")}
    if len(found) == 1:
        return found.pop()
    if not found:
        raise DefinitionError(f"{source / '__init__.py'} has no subclass of warrener.Worker")
    names = ", ".join(sorted(each.__name__ for each in found))
    raise DefinitionError(f"{source} has several workers ({names}); give each its own folder")


def _load_error(what: str, source: Path, error: BaseException) -> DefinitionError:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(source)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    advice = ""
    if isinstance(error, ModuleNotFoundError):
        if (source / "requirements.txt").is_file():
            advice = f". Run: pip install -r {source / 'requirements.txt'}"
        elif source.parent == BUNDLED:
            advice = f". {how_to_install('tracker')}"
    return DefinitionError(f"{what}: {type(error).__name__}: {error}{place}{advice}")

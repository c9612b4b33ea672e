"""The types that a fleet's folders declare, so that a worker is listed with no process alive.

Types are parsed from the source. A worker is imported only if that is not enough.
"""

import ast
from contextlib import suppress
from pathlib import Path

import msgspec

from warrener.errors import WarrenerError
from warrener.options import Schedule
from warrener.runtime.discovery import Fleet


class DeclaredWorker(msgspec.Struct):
    type: str
    ordered: bool = False
    schedule: Schedule | None = None
    expected: bool = True
    """False for a bundled worker that the fleet may never have run."""


def declared_workers(root: Path) -> tuple[dict[str, DeclaredWorker], list[str]]:
    """Return the workers by type, and a warning for each folder whose type is unknown."""
    fleet, workers, warnings = Fleet(root), {}, []
    own = fleet.names()
    for name in (*fleet.bundled_names(), *own):
        try:
            for declared in _declared_by(fleet, name):
                declared.expected = name in own
                workers[declared.type] = declared
        except WarrenerError as error:
            if name in own:
                warnings.append(f"{name} is listed only while it runs: {error}")
    return workers, warnings


def _declared_by(fleet: Fleet, name: str) -> list[DeclaredWorker]:
    members = _class_members(fleet.source_of(name))
    types = [
        node.value
        for node in members.get("type", ())
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    literal = [DeclaredWorker(types[0], "order_by" in members)] if len(types) == 1 else []
    if literal and not members.keys() & {"schedule", "queues"}:
        return literal
    try:
        worker = fleet.load_class(name)
    except WarrenerError:
        if literal:
            return literal
        raise
    ordered = worker.order_by is not None
    return [
        DeclaredWorker(type, ordered, worker.schedule if type == worker.type else None)
        for type in worker.queues()
    ]


def _class_members(folder: Path) -> dict[str, list[ast.AST | None]]:
    """Return what the folder's worker classes define, by name."""
    members: dict[str, list[ast.AST | None]] = {}
    for file in folder.glob("*.py"):
        with suppress(SyntaxError, ValueError, OSError):
            for node in filter(_is_worker_class, ast.parse(file.read_bytes()).body):
                for member in ast.iter_child_nodes(node):
                    match member:
                        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                            members.setdefault(name, []).append(member.value)
                        case ast.FunctionDef(name):
                            members.setdefault(name, []).append(None)
    return members


def _is_worker_class(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ClassDef):
        return False
    names = " ".join((node.name, *map(ast.unparse, node.bases)))
    return any(word in names for word in ("Worker", "Sender"))

"""Finds the lines at which the order of a set would get into a workflow's steps or values."""

import ast
import linecache
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from inspect import getattr_static
from types import FrameType, MemberDescriptorType
from typing import Any

from warrener.workflows.replay.loop import OrderedSet, has_stable_hash

_KEEP_ORDER = {"list", "tuple", "enumerate", "zip", "map", "iter", "join"}
_IGNORE_ORDER = {"sorted", "set", "frozenset", "sum", "min", "max", "any", "all", "len", "Counter"}
_OUTPUT = {"print", "debug", "info", "warning", "error", "exception", "critical", "log", "warn"}
_COLLECTIONS = (list, tuple, set, frozenset, dict, str)
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.Sub: operator.sub,
}


def unordered_set_at(frame: FrameType) -> bool:
    """Whether the line that is about to run goes through a set whose order is not stable."""
    for expression in loops_in(frame.f_code.co_filename).get(frame.f_lineno, ()):
        with suppress(LookupError, TypeError, AttributeError):
            items = _value_of(expression, frame)
            is_plain_set = isinstance(items, set | frozenset) and not isinstance(items, OrderedSet)
            if is_plain_set and len(items) > 1 and not all(map(has_stable_hash, items)):
                return True
    return False


@cache
def loops_in(file: str) -> dict[int, list[ast.expr]]:
    """By line, the expressions that are iterated in a way that keeps their order."""
    found: dict[int, list[ast.expr]] = {}
    source = "".join(linecache.getlines(file))
    with suppress(SyntaxError, ValueError):
        for expression in _iterated(ast.parse(source)):
            found.setdefault(expression.lineno, []).append(expression)
    return found


def _iterated(module: ast.Module) -> Iterator[ast.expr]:
    for node in _in_order(module):
        match node:
            case ast.For() if _may_take_steps(node.body):
                yield node.iter
            case ast.Call() if _name_of(node) in _KEEP_ORDER:
                yield from node.args
            case ast.ListComp() | ast.GeneratorExp():
                yield from (each.iter for each in node.generators)
            case ast.DictComp() | ast.SetComp() if _may_take_steps([node]):
                yield from (each.iter for each in node.generators)


def _in_order(node: ast.AST, ordered: set[str] | None = None) -> Iterator[ast.AST]:
    """The nodes whose order may matter. In a function, `ordered` has the variables of that kind."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            ordered = _ordered_variables(node)
        case ast.For() if not _may_take_steps(node.body):
            children.remove(node.iter)
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if ordered is not None:
            if name not in ordered and not _may_take_steps([node]):
                return
        case ast.Call() if _name_of(node) in _IGNORE_ORDER | _OUTPUT:
            if not _may_take_steps([node]):
                return
        case ast.If(ast.Name()) | ast.IfExp(ast.Name()) | ast.While(ast.Name()):
            children.remove(node.test)
        case ast.Compare(ops=[ast.In() | ast.NotIn()]) if not _may_take_steps([node]):
            children = [node.left]
        case ast.Raise() | ast.UnaryOp(ast.Not(), ast.Name()):
            return
    yield node
    for child in children:
        yield from _in_order(child, ordered)


def _ordered_variables(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    read, sorted_in_place = set(), set()
    for node in (each for statement in function.body for each in _in_order(statement)):
        match node:
            case ast.Name(name, ast.Load()):
                read.add(name)
            case ast.Attribute(ast.Name(name), "sort"):
                sorted_in_place.add(name)
    return read - sorted_in_place


def _may_take_steps(nodes: list[Any]) -> bool:
    return any(
        isinstance(each, ast.Await)
        or (isinstance(each, ast.Call) and _name_of(each) in ("task", "child", "create_task"))
        for node in nodes
        for each in ast.walk(node)
    )


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def _value_of(node: ast.expr, frame: FrameType) -> Any:
    """Evaluate an expression if that runs none of the user's code. Otherwise give None."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return frame.f_locals[name] if name in frame.f_locals else frame.f_globals[name]
        case ast.Attribute(owner, name):
            found = getattr_static(target := _value_of(owner, frame), name)
            return getattr(target, name) if isinstance(found, MemberDescriptorType) else found
        case ast.Subscript(owner, key) if type(target := _value_of(owner, frame)) in _COLLECTIONS:
            return target[_value_of(key, frame)]
        case ast.Set(items) | ast.List(items) | ast.Tuple(items):
            values = [_value_of(item, frame) for item in items]
            return set(values) if isinstance(node, ast.Set) else values
        case ast.Call(ast.Name("set" | "frozenset"), [argument]):
            items = _value_of(argument, frame)
            return set(items) if type(items) in _COLLECTIONS else None
        case ast.Call(ast.Attribute(owner, "keys"), []):
            items = _value_of(owner, frame)
            return items.keys() if type(items) is dict else None
        case ast.BinOp(left, symbol, right):
            sides = _value_of(left, frame), _value_of(right, frame)
            if all(type(side) in (set, frozenset, type({}.keys())) for side in sides):
                return _OPERATORS[type(symbol)](*sides)
    return None

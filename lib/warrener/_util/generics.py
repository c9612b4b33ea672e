"""Finding the payload type in a worker's generic bases."""

from typing import Any, TypeVar, get_args, get_origin


def payload_type_of(worker: type, root: type) -> Any:
    """The `T` that `worker` gives to `root[T]`, through any generic bases in between."""
    found = _argument_of(worker, root)
    return Any if isinstance(found, TypeVar) else found


def _argument_of(cls: Any, root: type) -> Any:
    if cls is root:
        return vars(cls)["__parameters__"][0]
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin: Any = get_origin(base) or base
        if not (isinstance(origin, type) and issubclass(origin, root)):
            continue
        found = _argument_of(origin, root)
        given = dict(zip(vars(origin).get("__parameters__", ()), get_args(base), strict=False))
        if isinstance(found, TypeVar):
            return given.get(found, Any)
        if unbound := get_origin(found) and getattr(found, "__parameters__", ()):
            return found[tuple(given.get(variable, Any) for variable in unbound)]
        if found is not Any:
            return found
    return Any

"""The difference between two payloads, in the format of `@n1ru4l/json-patch-plus` 0.2.

[v]           add v                 {key: change}              change an object
[null, v]     replace with v        {"_t": "a", index: change} change a list, where
[null, 0, 0]  delete                                           "_3" is the old index 3
"""

from typing import Any

from msgspec.json import encode

_ABSENT = object()
_DELETE = (None, 0, 0)
_MOVED = 3


def diff(old: Any, new: Any) -> Any:
    """Return the delta that turns one JSON value into another, or None if they are the same."""
    kind = type(new)
    if kind is not type(old):
        return [None, new]
    if kind is not dict and kind is not list:
        return None if old == new else [None, new]
    if old == new and encode(old) == encode(new):  # Python takes [1] and [True] for equal
        return None
    return _diff_objects(old, new) if kind is dict else _diff_lists(old, new)


def _diff_objects(old: dict[str, Any], new: dict[str, Any]) -> Any:
    changes: dict[str, Any] = {}
    added = 0
    for key, value in new.items():
        before = old.get(key, _ABSENT)
        if value is before or (type(value) is str and value == before):
            continue  # the commonest cases, handled without a call
        if before is _ABSENT:
            changes[key] = [value]
            added += 1
        elif (change := diff(before, value)) is not None:
            changes[key] = change
    if len(old) + added > len(new):
        changes |= dict.fromkeys(old.keys() - new.keys(), _DELETE)
    # The patcher takes `_t` for the mark of a list, and JavaScript will not assign `__proto__`.
    if "_t" in changes or "__proto__" in changes:
        return [None, new]
    return changes or None  # an empty object would erase the value


def _diff_lists(old: list[Any], new: list[Any]) -> Any:
    changes: dict[str, Any] = {"_t": "a"}
    for index, change in enumerate(map(diff, old, new)):
        if change is not None:
            changes[str(index)] = change
    if len(old) != len(new):
        changes |= {str(index): [new[index]] for index in range(len(old), len(new))}
        changes |= {f"_{index}": _DELETE for index in range(len(new), len(old))}
    return changes if len(changes) > 1 else None


def patch(old: Any, delta: Any) -> Any:
    """Return `old` with a delta of ours or of Hawk's applied. `old` itself is left alone.

    Raises ValueError if the delta does not fit.
    """
    try:
        return _patch(old, delta)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("the delta does not fit the payload") from error


def _patch(old: Any, delta: Any) -> Any:
    if delta is None:
        return old
    if not isinstance(delta, dict):
        return None if _removes(delta) else delta[-1]
    if delta.get("_t") == "a":
        return _patch_list(list(old), delta)
    new = {**old}
    for key, change in delta.items():
        if _removes(change):
            new.pop(key, None)
        else:
            new[key] = _patch(old.get(key), change)
    return new


def _patch_list(items: list[Any], delta: dict[str, Any]) -> list[Any]:
    by_old_index = {int(key[1:]): delta[key] for key in delta if key[0] == "_" and key != "_t"}
    by_new_index = {int(key): delta[key] for key in delta if key[0] != "_"}
    inserted = {
        index: change[0]
        for index, change in by_new_index.items()
        if isinstance(change, list) and len(change) == 1
    }
    changed = by_new_index.keys() - inserted.keys()
    for index in sorted(by_old_index, reverse=True):
        item, (_, destination, action) = items.pop(index), by_old_index[index]
        if action == _MOVED:
            inserted[destination] = item
    for index in sorted(inserted):
        items.insert(index, inserted[index])
    for index in changed:
        items[index] = _patch(items[index], by_new_index[index])
    return items


def _removes(change: Any) -> bool:
    return not isinstance(change, dict) and len(change) == 3

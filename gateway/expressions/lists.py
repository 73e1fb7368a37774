"""Filters over lists. Each gives a list, never an iterator, so its result can go straight into a body."""

import decimal
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

from gateway.expressions.comparing import TESTS, exact, in_order
from gateway.expressions.numbers import Number, add, number, padding
from gateway.expressions.values import (
    MISSING,
    Absent,
    Refused,
    dig,
    holds,
    items,
    joined,
    text,
    text_or_items,
    wrong,
)
from gateway.model.elements import Annotated, as_value
from gateway.model.repeats import UnexpectedRepeat

_ANY_SIZE = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


def reader(attribute: Any, default: Any = MISSING, *, needed: bool = True) -> Callable[[Any], Any]:
    """Reads a dotted path, such as `price.net`, from an item."""
    if attribute is None:
        return as_value
    keys = [int(key) if key.isdecimal() else key for key in text(attribute).strip().split(".")]

    def read(value: Any) -> Any:
        if (found := dig(value, *keys)) is not MISSING:
            return found if type(found) is not Annotated else as_value(found, text(attribute))
        if default is MISSING and needed:
            raise Absent("an item lacks the attribute")
        return default

    return read


def length(value: Any) -> int:
    if not isinstance(value, str | list | dict | tuple | bytes):
        raise wrong(value, "a list, an object or text")
    return len(value)


def to_list(value: Any) -> list[Any]:
    """A list as it is, nothing for null, and any other value as a list of one."""
    if isinstance(value, list | tuple | UnexpectedRepeat):
        return list(items(value))
    return [] if value is None else [value]


def end(value: Any, index: int) -> Any:
    if not (found := list(value.values()) if type(value) is _Group else text_or_items(value)):
        raise Absent("an empty list or text where an item is needed")
    return found[index]


def join(value: Any, d: Any = "", attribute: Any = None) -> str:
    return joined(map(text, map(reader(attribute), items(value))), text(d))


def sum_(value: Any, attribute: Any = None, start: Any = 0) -> Number:
    total = number(start)
    for each in map(reader(attribute), items(value)):
        total = add(total, each)
    return total


def flatten(value: Any, levels: int = -1) -> list[Any]:
    flat: list[Any] = []
    deeper = levels - 1
    for each in items(value):
        flat += (
            flatten(each, deeper) if levels and isinstance(each, list | tuple | UnexpectedRepeat) else [each]
        )
    return flat


def sort(value: Any, reverse: bool = False, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    found = items(value)
    names = attribute.split(",") if isinstance(attribute, str) else [attribute]
    columns = [_sort_keys(list(map(reader(name), found)), case_sensitive) for name in names]
    keys = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    try:
        return [found[at] for at in sorted(range(len(found)), key=keys.__getitem__, reverse=reverse)]
    except TypeError:
        raise Refused("values of different kinds cannot be sorted") from None


def _sort_keys(keys: list[Any], case_sensitive: bool) -> Sequence[Any]:
    kinds = set(map(type, keys))
    if type(None) in kinds:
        raise Absent("null where a value to sort by is needed")
    if not any(issubclass(kind, str | date) for kind in kinds):
        return list(map(exact, keys)) if float in kinds else keys
    ordered = in_order(keys)
    return [key.lower() for key in keys] if ordered is keys and not case_sensitive else ordered


def _groups(value: Any, read: Callable[[Any], Any], case_sensitive: bool) -> list[list[Any]]:
    groups: dict[object, list[Any]] = {}
    for each in items(value):
        key = _group_key(read(each))
        groups.setdefault(key if case_sensitive or not isinstance(key, str) else key.lower(), []).append(each)
    return list(groups.values())


def _group_key(value: Any) -> object:
    """A number goes by its digits: its own hash is predictable, so a message could make them all collide."""
    if isinstance(value, dict | list):
        raise wrong(value, "text or a number")
    if type(value) in (int, decimal.Decimal, float):
        return "number", str(_ANY_SIZE.normalize(number(value) or 0))
    return value


def unique(value: Any, *, case_sensitive: bool = True, attribute: Any = None) -> list[Any]:
    return [group[0] for group in _groups(value, reader(attribute), case_sensitive)]


class _Group(dict[str, Any]):
    """An object, which can also be read by position, as Jinja's pair is."""

    def __missing__(self, key: object) -> Any:
        return self[{"0": "grouper", "1": "list"}[str(key)]]


def groupby(value: Any, attribute: Any, default: Any = MISSING, case_sensitive: bool = True) -> list[Any]:
    read = reader(attribute, default)
    groups = [_Group(grouper=read(group[0]), list=group) for group in _groups(value, read, case_sensitive)]
    return sort(groups, attribute="grouper")


def batch(value: Any, size: int, fill_with: Any = None) -> list[Any]:
    if size < 1:
        raise Refused("a batch holds at least one item")
    found = list(items(value))
    if fill_with is not None:
        found += [fill_with] * (-len(found) % padding(size))
    return [found[start : start + size] for start in range(0, len(found), size)]


def select(value: Any, *test: Any) -> list[Any]:
    return _choose(value, None, test, True)


def reject(value: Any, *test: Any) -> list[Any]:
    return _choose(value, None, test, False)


def selectattr(value: Any, attribute: Any, *test: Any) -> list[Any]:
    return _choose(value, attribute, test, True)


def rejectattr(value: Any, attribute: Any, *test: Any) -> list[Any]:
    return _choose(value, attribute, test, False)


def _choose(value: Any, attribute: Any, test: tuple[Any, ...], wanted: bool) -> list[Any]:
    """As in a `when`, an item that lacks the attribute does not pass the test."""
    read = reader(attribute, needed=False)
    name, *args = test or (None,)

    def passes(found: Any) -> bool:
        if found is MISSING:
            return bool(name == "undefined")
        try:
            return TESTS[name](found, *args) if name else holds(found)
        except Absent:
            return False

    return [each for each in items(value) if passes(read(each)) is wanted]

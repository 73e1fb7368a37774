"""Filters over lists. Each gives a list, never an iterator, so its result can go straight into a body."""

import decimal
from collections.abc import Callable
from typing import Any

from gateway.expressions.comparing import TESTS, exact, reading_of
from gateway.expressions.numbers import Number, add, number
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
from gateway.model.repeats import UnexpectedRepeat

_ANY_SIZE = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


def reader(attribute: Any, default: Any = MISSING, *, needed: bool = True) -> Callable[[Any], Any]:
    """Reads a dotted path, such as `price.net`, from an item."""
    if attribute is None:
        return lambda value: value
    keys = [int(key) if key.isdecimal() else key for key in text(attribute).split(".")]

    def read(value: Any) -> Any:
        if (found := dig(value, *keys)) is not MISSING:
            return found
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
    if not (found := text_or_items(value)):
        raise Absent("an empty list or text where an item is needed")
    return found[index]


def join(value: Any, d: Any = "", attribute: Any = None) -> str:
    return joined(map(text, map(reader(attribute), items(value))), text(d))


def sum_(value: Any, attribute: Any = None, start: Any = 0) -> Number:
    total = number(start)
    for each in map(reader(attribute), items(value)):
        total = add(total, each)
    return total


def sort(value: Any, reverse: bool = False, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    read = reader(attribute)
    keys = list(map(read, items(value)))
    if all(isinstance(found, str) for found in keys) and (reading := reading_of(keys)):
        return sorted(items(value), key=lambda each: reading(read(each)), reverse=reverse)

    def key(each: Any) -> Any:
        if (found := read(each)) is None:
            raise Absent("null where a value to sort by is needed")
        return found.lower() if isinstance(found, str) and not case_sensitive else exact(found)

    try:
        return sorted(items(value), key=key, reverse=reverse)
    except TypeError:
        raise Refused("values of different kinds cannot be sorted") from None


def _groups(value: Any, read: Callable[[Any], Any]) -> list[list[Any]]:
    groups: dict[object, list[Any]] = {}
    for each in items(value):
        groups.setdefault(_group_key(read(each)), []).append(each)
    return list(groups.values())


def _group_key(value: Any) -> object:
    """A number goes by its digits: its own hash is predictable, so a message could make them all collide."""
    if isinstance(value, dict | list):
        raise wrong(value, "text or a number")
    if type(value) in (int, decimal.Decimal, float):
        return "number", str(_ANY_SIZE.normalize(number(value) or 0))
    return value


def unique(value: Any, *, attribute: Any = None) -> list[Any]:
    return [group[0] for group in _groups(value, reader(attribute))]


def groupby(value: Any, attribute: Any, default: Any = MISSING) -> list[Any]:
    read = reader(attribute, default)
    groups = [{"grouper": read(group[0]), "list": group} for group in _groups(value, read)]
    return sort(groups, attribute="grouper")


def batch(value: Any, size: int) -> list[Any]:
    if size < 1:
        raise Refused("a batch holds at least one item")
    found = list(items(value))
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

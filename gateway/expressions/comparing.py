"""Comparisons, and the tests that follow `is`."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from gateway.expressions.dates import instant, looks_like_instant, to_datetime
from gateway.expressions.numbers import looks_numeric, number, remainder
from gateway.expressions.values import MISSING, text, wrong
from gateway.model.repeats import UnexpectedRepeat


def reading_of(texts: Sequence[str]) -> Callable[[str], Any] | None:
    """How to read texts that do not sort by their letters: "10" is after "9", and offsets differ."""
    if all(map(looks_numeric, texts)):
        return number
    return instant if all(map(looks_like_instant, texts)) else None


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Both sides as dates if one is a date, as numbers if they can be, or else as text."""
    if isinstance(left, str) and isinstance(right, str):
        read = reading_of((left, right))
        return (read(left), read(right)) if read else (left, right)
    if isinstance(left, date) or isinstance(right, date):
        aware = any(isinstance(side, datetime) and side.tzinfo for side in (left, right))
        return (instant(left), instant(right)) if aware else (to_datetime(left), to_datetime(right))
    return number(left), number(right)


def less(left: Any, right: Any) -> bool:
    left, right = _alike(left, right)
    return bool(left < right)


def at_most(left: Any, right: Any) -> bool:
    left, right = _alike(left, right)
    return bool(left <= right)


def greater(left: Any, right: Any) -> bool:
    return less(right, left)


def at_least(left: Any, right: Any) -> bool:
    return at_most(right, left)


def exact(value: Any) -> Any:
    """A header's float 0.1 is the 0.1 that was written, not its binary neighbour."""
    return Decimal(repr(value)) if type(value) is float else value


def equal(left: Any, right: Any) -> bool:
    """The "3" of an XML element equals 3, and its "true" true. Of two texts, "007" is not "7"."""
    if isinstance(right, str):
        left, right = right, left
    if isinstance(left, str) and isinstance(right, bool):
        return left.strip().lower() == text(right)
    if isinstance(left, str) and type(right) in (int, Decimal, float) and looks_numeric(left):
        left = number(left)
    elif isinstance(left, str) and isinstance(right, date) and left[:4].isdigit():
        left, right = _alike(left, right)
    return bool(exact(left) == exact(right))


def unequal(left: Any, right: Any) -> bool:
    return not equal(left, right)


def within(value: Any, container: Any) -> bool:
    if isinstance(container, str):
        return text(value) in container
    if isinstance(container, dict):
        return value in container or (type(value) is int and str(value) in container)
    if isinstance(container, list | tuple):
        return value in container or any(equal(value, each) for each in container)
    raise wrong(container, "a list, an object or text")


def outside(value: Any, container: Any) -> bool:
    return not within(value, container)


TESTS: dict[str, Callable[..., bool]] = {
    "defined": lambda value: value is not MISSING,
    "undefined": lambda value: value is MISSING,
    "none": lambda value: value is None,
    "null": lambda value: value is None,
    "true": lambda value: value is True,
    "false": lambda value: value is False,
    "boolean": lambda value: isinstance(value, bool),
    "string": lambda value: isinstance(value, str),
    "number": lambda value: type(value) in (int, Decimal, float),
    "integer": lambda value: type(value) is int,
    "float": lambda value: type(value) in (Decimal, float),
    "iterable": lambda value: isinstance(value, list | tuple | UnexpectedRepeat | dict | str),
    "mapping": lambda value: isinstance(value, dict),
    "sequence": lambda value: isinstance(value, list | tuple | UnexpectedRepeat),
    "even": lambda value: remainder(value, 2) == 0,
    "odd": lambda value: remainder(value, 2) == 1,
    "divisibleby": lambda value, num: remainder(value, num) == 0,
    "in": within,
    **dict.fromkeys(("eq", "equalto", "=="), equal),
    **dict.fromkeys(("ne", "!="), unequal),
    **dict.fromkeys(("lt", "lessthan", "<"), less),
    **dict.fromkeys(("le", "<="), at_most),
    **dict.fromkeys(("gt", "greaterthan", ">"), greater),
    **dict.fromkeys(("ge", ">="), at_least),
}

"""Message values as the text of SQL parameters, and result columns as message values.

A parameter is bound as text and read by PostgreSQL itself, which refuses `19.99` for an integer
where the driver would store 19. Only what PostgreSQL would guess at is settled here.
"""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from gateway.model import jsontext
from gateway.util import isotime

# Takes any value but null; raises ValueError, TypeError or ArithmeticError for one that does not fit.
Writer = Callable[[Any], str]


def _text(value: Any) -> str:
    if isinstance(value, str):
        if "\0" in value:
            raise ValueError("PostgreSQL cannot store NUL in text")
        if not value.isascii():
            value.encode()
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, dict | list | tuple):
        return _json(value)
    if isinstance(value, bytes):
        return _text(value.decode())
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _json(value: Any) -> str:
    return jsontext.dumps(value).decode()


def _number(value: Any) -> str:
    if type(value) is int:
        return str(value)
    # PostgreSQL would take the text `NaN` or `Infinity` for an amount.
    if isinstance(value, bool) or not (number := Decimal(str(value))).is_finite():
        raise ValueError("not a number")
    return str(number)


def _integer(value: Any) -> str:
    if type(value) is int:
        return str(value)
    number = Decimal(_number(value))
    if (number and number.adjusted() > 20) or number != number.to_integral_value():
        raise ValueError("not a whole number of that size")
    return str(int(number))


def unrounded(write: Writer, places: int) -> Writer:
    """For a number, or a list of them, of which only so many decimal places are kept."""

    def checked(value: Any) -> str:
        written = write(value)
        for number in re.findall(r'"([^"]+)"', written) if written.startswith("{") else [written]:
            _, digits, exponent = Decimal(number).as_tuple()
            if (lost := -int(exponent) - places) > 0 and any(digits[-lost:]):
                raise ValueError(
                    f"it would be rounded to {places} places; to allow that, use `| round({places})`"
                )
        return written

    return checked


def _moment(value: Any) -> datetime:
    """From ISO 8601 only: PostgreSQL would also take `today`, and guess at `01/02/2025`."""
    return value if isinstance(value, datetime) else isotime.parse(_text(value).strip())


def _timestamp(value: Any) -> str:
    # In UTC. PostgreSQL would drop an offset for `timestamp`, and fill in its own zone for `timestamptz`.
    moment = _moment(value)
    return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()


def _date(value: Any) -> str:
    moment = _moment(value)
    if moment.time() != time():
        raise ValueError("a date has no time of day")
    return moment.date().isoformat()


def _time(value: Any) -> str:
    clock = time.fromisoformat(_text(value))
    if clock.tzinfo:
        raise ValueError("this column has no time zone")
    return clock.isoformat()


def _bytea(value: Any) -> str:
    return "\\x" + (value if isinstance(value, bytes) else _text(value).encode()).hex()


_WRITERS: dict[str, Writer] = {
    **dict.fromkeys(("int2", "int4", "int8"), _integer),
    **dict.fromkeys(("numeric", "float4", "float8"), _number),
    **dict.fromkeys(("json", "jsonb"), _json),
    **dict.fromkeys(("timestamp", "timestamptz"), _timestamp),
    "date": _date,
    "time": _time,
    "bytea": _bytea,
}


def writer_for(type_name: str, element_type: str | None) -> Writer:
    """By the names in `pg_type`; an array has an element type."""
    if element_type is None:
        return _WRITERS.get(type_name, _text)
    write = _WRITERS.get(element_type, _text)

    def element(value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, list | tuple) and write is not _json:
            return array(value)
        return '"' + write(value).replace("\\", "\\\\").replace('"', '\\"') + '"'

    def array(values: Any) -> str:
        if not isinstance(values, list | tuple):
            raise TypeError("not a list")
        return "{" + ",".join(map(element, values)) + "}"

    return array


def column_value(value: Any, type_name: str = "") -> Any:
    """As a decoded JSON body would hold it: exact numbers, and dates as ISO text."""
    if isinstance(value, list):
        return [column_value(item, type_name.removesuffix("[]")) for item in value]
    if isinstance(value, str) and type_name in ("json", "jsonb"):
        return jsontext.loads(value)
    if isinstance(value, float | Decimal):
        return number if (number := Decimal(str(value))).is_finite() else str(number)
    if value is None or isinstance(value, str | int | bytes | dict):
        return value
    return _text(value)

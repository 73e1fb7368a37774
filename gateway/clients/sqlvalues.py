"""Message values as the text of SQL parameters, and result columns as message values.

A parameter is bound as text and read by PostgreSQL itself, which refuses `19.99` for an integer
where the driver would store 19. Only what PostgreSQL would guess at is settled here.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from gateway.expressions.dates import to_datetime
from gateway.expressions.values import Refused, text
from gateway.model import jsontext

# Takes any value but null; raises ValueError, TypeError or ArithmeticError for one that does not fit.
Writer = Callable[[Any], str]

_CLOCK = re.compile(r"T?\d\d(:?)\d\d(?:\1\d\d(?:[.,]\d+)?)?(Z|[+-]\d\d(?::?\d\d)?)?", re.ASCII).fullmatch
# PostgreSQL makes something of almost any text. To it, .NET's 1.02:03:04 is 1.02 days and 3:04 hours, and
# the sign in Go's -1h30m is that of the hours alone.
_INTERVAL = re.compile(
    r"""P[-\d.:TYMWDHS]+ | [+-]?\d{1,9}(\.\d+)? | [+-]?\d+-\d\d? | \d+\ \d+:\d\d:\d\d(\.\d+)? | -?infinity
    | (?!-[\d.]+[a-z]+\d) (@\ )? ([+-]?\d++(\.\d+)?\ ?[a-z]++,?\ ?)*
      ([+-]?\d+:\d\d(:\d\d(\.\d+)?)?)? (\ ?ago)?""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
).fullmatch
_DOLLARS = re.compile(
    r"-?\$?[1-9]\d{0,2}(,\d{3})+\.\d+|-?\$(\d+|\d{1,3}(,\d{3})+)(\.\d+)?", re.ASCII
).fullmatch
_BOUND = re.compile(r"(?<=[\[(])[^,]++|(?<=,)[^,\[\]()]++(?=[\])])")
_TIMES = ("date", "time", "timestamp", "timestamptz")
# The driver gives these as they are. It would make 395 days of a year and a month, and 9999 of infinity.
_READ_EXACTLY = frozenset({
    "bool", "bpchar", "bytea", "cidr", "float8", "inet", "int2", "int4", "int8", "json", "jsonb", "name",
    "numeric", "oid", "text", "timetz", "uuid", "varchar", "void", "xid", "xid8",
})  # fmt: skip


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
    return text(value) if isinstance(value, date | time | Decimal) else str(value)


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


def _money(value: Any) -> str:
    return _number(re.sub("[$,]", "", value) if isinstance(value, str) and _DOLLARS(value) else value)


def _moment(value: Any) -> datetime:
    """As expressions read it: PostgreSQL would also take `today`, and guess at `01/02/2025`."""
    try:
        return to_datetime(value if isinstance(value, date | dict) else _text(value))
    except Refused as cause:
        raise ValueError(str(cause)) from None


def _timestamp(value: Any) -> str:
    if value in ("infinity", "-infinity"):
        return str(value)
    # In UTC. PostgreSQL would drop an offset for `timestamp`, and fill in its own zone for `timestamptz`.
    moment = _moment(value)
    return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()


def _date(value: Any) -> str:
    if value in ("infinity", "-infinity"):
        return str(value)
    moment = _moment(value)
    if moment.time() != time():
        raise ValueError("a date has no time of day")
    return moment.date().isoformat()


def _clock(has_zone: bool) -> Writer:
    def write(value: Any) -> str:
        if not isinstance(value, str | time) or not (found := _CLOCK(text(value))):
            raise ValueError("not a time of day, such as 14:30:00")
        if bool(found[2]) is not has_zone:
            raise ValueError("this column needs an offset" if has_zone else "this column has no time zone")
        return found[0].removeprefix("T").replace(",", ".")

    return write


def _interval(value: Any) -> str:
    if not _INTERVAL(written := " ".join(_text(value).split())):
        raise ValueError("a duration that could be misread; write it as `P1DT2H3M4S` or `1 day 02:03:04`")
    return written


def _range(write: Writer) -> Writer:
    """Each bound is read as a value of its own."""
    return lambda value: _BOUND.sub(lambda bound: write(bound[0].strip('" ')), _text(value))


def _bytea(value: Any) -> str:
    return "\\x" + (value if isinstance(value, bytes) else _text(value).encode()).hex()


_WRITERS: dict[str, Writer] = {
    **dict.fromkeys(("int2", "int4", "int8"), _integer),
    **dict.fromkeys(("numeric", "float4", "float8"), _number),
    **dict.fromkeys(("json", "jsonb"), _json),
    **dict.fromkeys(("timestamp", "timestamptz"), _timestamp),
    "date": _date,
    **dict.fromkeys(("tsrange", "tstzrange", "tsmultirange", "tstzmultirange"), _range(_timestamp)),
    **dict.fromkeys(("daterange", "datemultirange"), _range(_date)),
    "time": _clock(has_zone=False),
    "timetz": _clock(has_zone=True),
    "interval": _interval,
    "money": _money,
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


def as_printed(column: str, type_name: str) -> str:
    """The SQL that selects a result column: as text, unless the driver reads its type exactly."""
    if (element := type_name.removesuffix("[]")) in _READ_EXACTLY:
        return column
    # JSON has ISO 8601, whatever the server's DateStyle.
    return f"to_json({column})" if element in _TIMES else f"{column}::text{type_name.removeprefix(element)}"


def column_value(value: Any, type_name: str) -> Any:
    """As a decoded JSON body would hold it: exact numbers, and dates as ISO text."""
    if isinstance(value, list):
        return [column_value(item, type_name.removesuffix("[]")) for item in value]
    if isinstance(value, str):
        if type_name in ("json", "jsonb"):
            return jsontext.loads(value)
        if type_name.removesuffix("[]") in _TIMES:
            return _in_utc(jsontext.loads(value))
    if isinstance(value, float | Decimal) or (type_name == "float4" and value is not None):
        return number if (number := Decimal(str(value))).is_finite() else str(number)
    if value is None or isinstance(value, str | int | bytes | dict):
        return value
    return _text(value)


def _in_utc(printed: Any) -> Any:
    if isinstance(printed, list):
        return list(map(_in_utc, printed))
    with suppress(ValueError, OverflowError):  # `infinity`, and years that Python lacks, stay as printed
        if printed and printed[2] == ":":
            return time.fromisoformat(printed).isoformat()
        if printed and "T" in printed:
            moment = datetime.fromisoformat(printed)
            return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()
    return printed

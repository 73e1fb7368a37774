"""Dates and time zones. A time without an offset is never given one by guessing."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from gateway.expressions.numbers import Number, divide, multiply, number, to_int
from gateway.expressions.values import Refused, text, wrong
from gateway.util import isotime

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS = {"s": 1_000_000, "ms": 1000, "us": 1, "ns": Decimal("0.001")}
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d[\d:.]*(?:[Zz]|[+-]\d\d(?::?\d\d)?)", re.ASCII)


def looks_like_instant(value: str) -> bool:
    return _INSTANT.fullmatch(value) is not None


def zone(name: Any) -> ZoneInfo:
    try:
        return ZoneInfo(text(name))
    except (KeyError, ValueError, OSError):
        raise Refused("an unknown time zone; use an IANA name, such as 'Europe/Prague'") from None


def _unit(unit: str) -> Any:
    if unit not in _MICROSECONDS:
        raise Refused("the unit is one of 's', 'ms', 'us' and 'ns'")
    return _MICROSECONDS[unit]


def from_timestamp(value: Any, unit: str = "s") -> datetime:
    try:
        return _EPOCH + timedelta(microseconds=to_int(multiply(value, _unit(unit))))
    except OverflowError:
        raise Refused("a timestamp out of range; for milliseconds use `from_timestamp('ms')`") from None


def to_datetime(value: Any, format: str | None = None, tz: str | None = None) -> datetime:
    if isinstance(value, datetime):
        moment = value
    elif isinstance(value, date):
        moment = datetime.combine(value, datetime.min.time())
    elif format is not None:
        try:
            moment = datetime.strptime(text(value), format)  # noqa: DTZ007 - `tz` supplies the zone
        except ValueError:
            raise Refused("text that does not fit the date format") from None
    elif isinstance(value, str):
        try:
            moment = isotime.parse(value.strip().upper())
        except ValueError:
            raise Refused(
                "text that is not an ISO 8601 date; give its format, as `datetime('%d.%m.%Y')`"
            ) from None
    elif isinstance(value, int | Decimal | float):
        moment = from_timestamp(value)
    else:
        raise wrong(value, "a date")
    return moment.replace(tzinfo=zone(tz)) if tz is not None and moment.tzinfo is None else moment


def instant(value: Any) -> datetime:
    moment = to_datetime(value)
    if moment.tzinfo is None:
        raise Refused("a time without an offset; say where it is from, as `datetime(tz='Europe/Prague')`")
    return moment


def in_zone(value: Any, tz: Any) -> datetime:
    return instant(value).astimezone(zone(tz))


def to_date(value: Any, format: str | None = None) -> date | str:
    return to_datetime(value).date() if format is None else strftime(value, format)


def strftime(value: Any, format: str) -> str:
    return to_datetime(value).strftime(format)


def isoformat(value: Any, timespec: str = "auto") -> str:
    return value.isoformat() if type(value) is date else to_datetime(value).isoformat(timespec=timespec)


def timestamp(value: Any, unit: str = "s") -> Number:
    count = divide((instant(value) - _EPOCH) // timedelta(microseconds=1), _unit(unit))
    return int(count) if count == int(count) else count


def shift(value: Any, *, days: Any = 0, hours: Any = 0, minutes: Any = 0, seconds: Any = 0) -> date:
    """Days move the calendar, so noon stays noon over a clock change. The rest is time that passes."""
    passed = timedelta(
        hours=float(number(hours)), minutes=float(number(minutes)), seconds=float(number(seconds))
    )
    moment = to_datetime(value) + timedelta(days=float(number(days)))
    if moment.tzinfo is not None:
        return (moment.astimezone(UTC) + passed).astimezone(moment.tzinfo)
    only_a_day = type(value) is date or (isinstance(value, str) and len(value.strip()) <= len("2000-01-01"))
    return moment.date() if only_a_day and not passed else moment + passed


def now() -> datetime:
    return datetime.now(UTC)

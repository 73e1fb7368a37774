"""Reads a time from text, as programs write it. What could mean two moments is refused."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from gateway.expressions.values import Refused

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DIGITS = (
    "digits that may count seconds or milliseconds, or spell a date; "
    "say which, as `from_timestamp('ms')`, `from_timestamp('s')` or `datetime('%Y%m%d%H%M')`"
)

# Only this much is left to `fromisoformat`, which takes any character for the `T`, and `10.5` for 10:00:00.5.
_PLAIN = re.compile(
    r"\d\d\d\d-\d\d-\d\d(?:[T ](?!24)\d\d:\d\d:[0-5]\d(?:\.\d+|)(?:Z|[+-]\d\d:[0-5]\d|)|)", re.ASCII
).fullmatch
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?"
_FLAGS = re.ASCII | re.IGNORECASE
# As in HTTP and e-mail; in JavaScript and Gson; and in C, Java and Go, where the year comes last.
_NAMED = [
    re.compile(_WEEKDAY + form, _FLAGS).fullmatch
    for form in (
        rf"(?P<day>\d\d?)[ -](?P<month>{_MONTH})[ -](?P<year>\d{{4}}),?(?P<rest>| .*)",
        rf"(?P<month>{_MONTH}) (?P<day>\d\d?),? (?P<year>\d{{4}}),?(?P<rest>| .*)",
        rf"(?P<month>{_MONTH}) (?P<day>\d\d?)(?P<clock> .*) (?P<year>\d{{4}})(?P<rest>| .*)",
    )
]
_OFFSET = r"[+-](?:\d\d(?::?[0-5]\d){0,2}|\d(?::[0-5]\d)?)"
_NAME = r"[a-z][\w/+:-]*"
_FULL = re.compile(
    rf"""(?P<day> \d{{4}}(?:[-/]\d\d[-/]\d\d | \d{{4}} | -?W\d\d(?:-?\d)?) )
    (?: (?:[T_\ ] | (?<=^(?:19|20|21)\d{{6}})(?=\d{{6}}))
        (?P<hour>\d\d|\d(?=:)) (?: :?(?P<minute>\d\d) (?: :?(?P<second>\d\d) (?:[.,](?P<part>\d+))? )? )?
        (?:\ ?(?P<half>[AP]M))?
      | (?= $ | Z$ | [+-]\d\d:\d\d$ ) )
    (?: \ ?(?:GMT|UTC)?(?P<offset>{_OFFSET})
        (?:\ (?!BC$|[AP]M$){_NAME} | \ [+-]\d+ | \ \(.*\))?   # Go and JavaScript add the zone's name
      | \ ?(?P<name>{_NAME}) )?
    (?: \[!?(?P<region>[\w/+:-]+)\] | \ m=[+-][\d.]+ )?   # Java's zone, and Go's monotonic clock""",
    _FLAGS | re.VERBOSE,
).fullmatch
_MICROSOFT = re.compile(rf"\\?/Date\((-?\d{{1,15}})({_OFFSET})?\)\\?/", re.ASCII).fullmatch
# Those with one meaning. CST, IST, BST and PST, among others, have several.
_ABBREVIATIONS = {
    name: timezone(timedelta(hours=hours))
    for hours, names in {
        -7: "MST PDT", -6: "MDT", -5: "EST", -4: "EDT", 0: "Z UT UTC GMT WET", 1: "CET WEST", 2: "CEST EET",
        3: "EEST", 8: "HKT SGT", 9: "JST KST", 10: "AEST", 11: "AEDT", 12: "NZST", 13: "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip

# Text that is meant for a time, whether or not it can be read.
looks_like_time = re.compile(
    rf"""(?!0000)\d{{4}}-\d\d-\d\d
      (?: $ | [T\ ]\d\d:[\d:.,]+ (?: Z?(?:$|\[) | \ ?[+-]\d | \ (?-i:[A-Z]{{1,5}})$ ) )
    | \\?/Date\( | {_WEEKDAY} (?: \d\d?[\ -](?:{_MONTH})[\ -] | (?:{_MONTH})\ +\d\d?,?\  )
      (?: \d{{4}}$ | (?:\d{{4}},?\ )?\d\d?:\d\d )""",
    _FLAGS | re.VERBOSE,
).match


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Refused("an unknown time zone; use an IANA name, such as 'Europe/Prague'") from None


def read_time(text: str, home: tzinfo | None = None) -> datetime:
    """Without an offset if the text has none. `home` settles what an abbreviation such as CST means."""
    try:
        if _PLAIN(text):
            return datetime.fromisoformat(text)
        # Java and .NET put a narrow space before AM.
        return _read(" ".join(text.split(maxsplit=20)), home)
    except (ValueError, OverflowError):
        if re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", text):
            raise Refused(DIGITS) from None
        raise Refused(
            "text that is not an ISO 8601 date; give its format, as `datetime('%d.%m.%Y')`"
        ) from None


def _read(text: str, home: tzinfo | None) -> datetime:
    if len(text) > 200:
        raise ValueError
    if found := _MICROSOFT(text):
        return (EPOCH + timedelta(milliseconds=int(found[1]))).astimezone(_offset(found[2] or "+00"))
    if text[4:5] != "-" and (found := next(filter(None, (form(text) for form in _NAMED)), None)):
        month = [name[:3] for name in _MONTHS].index(found["month"][:3].lower()) + 1
        clock = found.groupdict().get("clock", "")
        text = f"{found['year']}-{month:02}-{found['day']:0>2}{clock}{found['rest']}"
    if not (found := _FULL(text)):
        raise ValueError
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if found["half"]:
        hour = datetime.strptime(str(hour), "%I").hour + 12 * (found["half"].upper() == "PM")  # noqa: DTZ007
    if second == 60:
        raise Refused("a leap second, which no date here can hold")
    day = date.fromisoformat(found["day"].upper().replace("/", "-"))
    micro = int((found["part"] or "")[:6].ljust(6, "0"))
    if (hour, minute, second, micro) == (24, 0, 0, 0):
        day, hour = day + timedelta(days=1), 0
    moment = datetime.combine(day, time(hour, minute, second, micro))
    if found["offset"]:
        moment = moment.replace(tzinfo=_offset(found["offset"]))
    elif name := found["name"] or found["region"]:
        moment = in_named_zone(moment, name, home)
    return moment.astimezone(zone(found["region"])) if "/" in (found["region"] or "") else moment


def _offset(written: str) -> tzinfo:
    hours, minutes, seconds = (*map(int, re.findall(r"\d\d?", written)), 0, 0)[:3]
    size = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return timezone(-size if written[0] == "-" else size)


def in_named_zone(clock: datetime, name: str, home: tzinfo | None) -> datetime:
    if "/" in name:
        return in_zone(clock, zone(name))
    if found := re.fullmatch(f"(?:GMT|UTC)?({_OFFSET})", name):
        return clock.replace(tzinfo=_offset(found[1]))
    for fold in (0, 1):
        if (moment := clock.replace(tzinfo=home, fold=fold)).tzname() == name:
            return moment
    if name.upper() not in _ABBREVIATIONS:
        raise Refused(
            "a zone's abbreviation that is unknown or has several meanings; "
            "say where it is from, as `datetime(tz='America/Chicago')`"
        )
    return clock.replace(tzinfo=_ABBREVIATIONS[name.upper()])


def in_zone(clock: datetime, where: tzinfo, ambiguous: str | None = None) -> datetime:
    """The moment at which the clocks there showed it. When they change, that is twice or never."""
    first, second = datetime.combine(clock, clock.time(), where), clock.replace(fold=1)
    # A day has a start, even where the clocks change at midnight.
    if where.utcoffset(clock) == where.utcoffset(second) or (not ambiguous and clock.time() == time()):
        return first
    if not ambiguous:
        raise Refused(
            "a time that a clock change repeats or skips; choose, as `datetime(tz=..., ambiguous='earlier')`"
        )
    pick = min if ambiguous == "earlier" else max
    return pick(first.astimezone(UTC), second.replace(tzinfo=where).astimezone(UTC)).astimezone(where)

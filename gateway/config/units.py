"""Durations, sizes and rates as people write them, in files and on the command line."""

import re
from decimal import Decimal

from gateway.expressions.errors import Invalid

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_SECONDS: dict[str, Decimal | int] = {
    "ms": Decimal("0.001"),
    "s": 1,
    "m": 60,
    "h": 3600,
    "d": 86400,
    "w": 604800,
}
_DURATION_PART = rf"({_NUMBER}) ?(ms|s|m|h|d|w) ?"
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_LONGEST = 100 * 365 * 86400


def parse_duration(value: object) -> float:
    """Seconds, from text such as `250ms`, `10s` or `1h30m`."""
    text = str(value).strip()
    if text == "0":
        return 0.0
    if re.fullmatch(_NUMBER, text):
        raise Invalid("a duration needs its unit", "add ms, s, m, h or d, as in `10s`")
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise Invalid("is not a duration", "write a number and ms, s, m, h or d, as in `10s` or `1h30m`")
    seconds = float(sum(Decimal(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, text)))
    if seconds > _LONGEST:
        raise Invalid("is longer than 100 years", "write a shorter duration")
    return seconds


def parse_size(value: object) -> int:
    """Bytes, from a whole number or text such as `512KiB` or `8MB`."""
    match = re.fullmatch(rf"({_NUMBER}) ?([kmg]i?b|b)?", str(value).strip().lower())
    if not match or (size := int(Decimal(match[1]) * _BYTES[match[2] or "b"])) < 1:
        raise Invalid(
            "is not a size", "write a number above 0 and B, KB, KiB, MB, MiB, GB or GiB, as in `8MiB`"
        )
    return size


def parse_rate(value: object) -> float:
    """Events a second, from text such as `100/s`, `600/m` or `5/10s`."""
    match = re.fullmatch(rf"({_NUMBER}) ?/ ?({_NUMBER})?(s|m|h|d)(?:(?<=m)in)?", str(value).strip())
    if not match or not float(match[1]) or not float(match[2] or 1):
        raise Invalid("is not a rate", "write a count above 0 per s, m, h or d, as in `100/s`")
    return float(Decimal(match[1]) / (Decimal(match[2] or 1) * _SECONDS[match[3]]))

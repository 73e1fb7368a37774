"""ISO 8601 text as a moment, for expressions and for SQL parameters."""

import re
from datetime import datetime

_DAY_WITH_ZONE = re.compile(r"(\d{4}-\d\d-\d\d)(Z|[+-]\d\d:\d\d)", re.ASCII).fullmatch


def parse(text: str) -> datetime:
    """Raises ValueError. XML Schema's date `2026-04-30+02:00` is that day's start in that zone."""
    # Python takes any character for the `T`, and so would read the offset as two in the morning.
    if day := _DAY_WITH_ZONE(text):
        text = f"{day[1]}T00:00{day[2]}"
    return datetime.fromisoformat(text)

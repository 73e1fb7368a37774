"""Long lists come in pages. A cursor is the sort key of a page's last item."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from gateway.model.jsontext import showable
from gateway.util.errors import InvalidInput
from gateway.views import Json

T = TypeVar("T")

_LARGEST = 10_000


class Page(NamedTuple):
    items: list[Json]
    next_cursor: str | None  # None on the last page


def rows_to_fetch(limit: int | None) -> int | None:
    """One more than a page holds, which tells whether another follows. None means all."""
    if limit is not None and not 1 <= limit <= _LARGEST:
        raise InvalidInput(f"limit: {limit} is not from 1 to {_LARGEST}")
    return limit and limit + 1


def page_of(
    rows: Sequence[T], limit: int | None, shown: Callable[[T], Json], cursor_of: Callable[[T], str]
) -> Page:
    kept = rows[:limit]
    return Page([shown(row) for row in kept], cursor_of(kept[-1]) if len(rows) > len(kept) else None)


def read_cursor(cursor: str, pattern: str) -> tuple[str, ...]:
    """The pattern's groups."""
    if not (found := re.fullmatch(pattern, cursor, re.ASCII)):
        raise InvalidInput(f"cursor: `{showable(cursor)}` is not one that a page has given")
    return found.groups()

"""Lookup results by key, bounded in count and in memory. The least recently used go first."""

import sys
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

from gateway.model.repeats import UnexpectedRepeat

_PER_ENTRY = 200  # the entry itself, and its place in the dictionary


class Entry(NamedTuple):
    value: Any
    at: float
    size: int


class Cache:
    def __init__(self, most_entries: int, most_bytes: int) -> None:
        self._most_entries, self._most_bytes = most_entries, most_bytes
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()
        self.size = 0

    def get(self, key: Hashable, since: float) -> Entry | None:
        """The entry, if it was made after `since`."""
        entry = self._entries.get(key)
        if entry is None or entry.at <= since:
            return None
        self._entries.move_to_end(key)
        return entry

    def put(self, key: Hashable, value: Any, now: float) -> None:
        self.forget(key)
        size = _PER_ENTRY + _memory(key) + _memory(value)
        if size > self._most_bytes:
            return
        self._entries[key] = Entry(value, now, size)
        self.size += size
        while len(self._entries) > self._most_entries or self.size > self._most_bytes:
            self.size -= self._entries.popitem(last=False)[1].size

    def forget(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= entry.size


def _memory(value: Any) -> int:
    # Decoded, a body takes several times its size on the wire.
    size, pending = 0, [value]
    while pending:
        size += sys.getsizeof(value := pending.pop())
        if isinstance(value, dict):
            pending += (*value, *value.values())
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, UnexpectedRepeat):
            pending += value.items
    return size

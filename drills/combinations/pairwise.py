"""Few rows in which every possible pair of values meets."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from random import Random

Row = dict[str, object]
Pair = tuple[tuple[str, object], tuple[str, object]]
_CANDIDATES = 40


def pairs_in(row: Row) -> set[Pair]:
    return set(combinations(sorted(row.items()), 2))


def cover(values: Mapping[str, Sequence], forbidden: Sequence[Row], chance: Random) -> list[Row]:
    """No row holds all of an entry of `forbidden`."""

    def complete(row: Row) -> Row | None:
        if any(entry.items() <= row.items() for entry in forbidden):
            return None
        name = next((name for name in values if name not in row), None)
        if name is None:
            return {name: row[name] for name in values}
        tries = (complete({**row, name: value}) for value in chance.sample(values[name], len(values[name])))
        return next(filter(None, tries), None)

    choices = [(name, value) for name in sorted(values) for value in values[name]]
    left = [(a, b) for a, b in combinations(choices, 2) if a[0] != b[0] and complete(dict([a, b]))]
    rows = []
    while left:
        wanted = set(left)
        candidates = [complete(dict(chance.choice(left))) for _ in range(_CANDIDATES)]
        rows.append(max(candidates, key=lambda row: len(pairs_in(row) & wanted)))
        met = pairs_in(rows[-1])
        left = [pair for pair in left if pair not in met]
    return rows

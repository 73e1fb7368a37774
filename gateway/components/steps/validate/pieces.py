"""Finds the errors of a large body a piece at a time.

Validators build all their errors before they give the first, at over a kilobyte each, so a body with
a million would take gigabytes. A piece is the body with one long list or mapping cut short. A piece can
show an error that the whole does not have, so a few errors in pieces are no verdict.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

from gateway.components.steps.validate.findings import FieldPath, Finding
from gateway.model.jsontext import dumps

PIECE_SIZE = 16_384
# A mapping with no more keys than this is a record, whose fields may depend on each other.
_RECORD = 100
# These hold of a list or a mapping however much of it is cut away.
_OF_ANY_PART = ("type", "anyOf", "oneOf")


def is_small(value: Any) -> bool:
    return not isinstance(value, dict | list) or len(dumps(value)) <= PIECE_SIZE


def in_pieces(body: Any, find: Callable[[Any, bool], Iterable[Finding]]) -> Iterator[Finding]:
    """`find(piece, shifted)` is told whether a list in the piece has lost its first items."""
    seen = set()
    for piece, cut, offset in _pieces(body, 0):
        for path, rule in find(piece, bool(offset) or any(isinstance(p, int) and p for p in cut)):
            real, is_cut = _in_body(path, cut, offset)
            if is_cut and rule not in _OF_ANY_PART:
                continue
            if rule in ("required", "missing") and _has(body, real):
                continue
            if (real, rule) not in seen:
                seen.add((real, rule))
                yield real, rule


def _pieces(value: Any, offset: int) -> Iterator[tuple[Any, FieldPath, int]]:
    """Each piece, the path to what was cut, and the index at which a cut list starts."""
    if is_small(value):
        yield value, (), offset
    elif isinstance(value, dict) and len(value) <= _RECORD:
        # The smallest fields go with every piece, since one of them may choose the schema of the rest.
        sizes = sorted((len(dumps(item)), key) for key, item in value.items())
        totals = accumulate(size for size, _ in sizes)
        kept = {key: value[key] for (_, key), total in zip(sizes, totals, strict=True) if total <= PIECE_SIZE}
        yield kept, (), 0
        for key in [key for key in value if key not in kept]:
            if is_small(value[key]):
                yield {**kept, key: value[key]}, (), 0
                continue
            for piece, cut, start in _pieces(value[key], 0):
                yield {**kept, key: piece}, (key, *cut), start
    elif len(value) == 1 and is_small(value[0]):
        yield value, (), offset
    elif len(value) == 1:
        for piece, cut, start in _pieces(value[0], 0):
            yield [piece], (offset, *cut), start
    elif isinstance(value, list):
        half = len(value) // 2
        yield from _pieces(value[:half], offset)
        yield from _pieces(value[half:], offset + half)
    else:
        entries = list(value.items())
        yield from _pieces(dict(entries[: len(entries) // 2]), 0)
        yield from _pieces(dict(entries[len(entries) // 2 :]), 0)


def _in_body(path: FieldPath, cut: FieldPath, offset: int) -> tuple[FieldPath, bool]:
    """A piece's path as it is in the body, and whether it ends at something that was cut."""
    for depth, (part, towards) in enumerate(zip(path, cut, strict=False)):
        if isinstance(towards, str) and part != towards:
            return cut[:depth] + path[depth:], False
    if len(path) <= len(cut):
        return cut[: len(path)], True
    first, *rest = path[len(cut) :]
    return (*cut, first + offset if isinstance(first, int) else first, *rest), False


def _has(value: Any, path: FieldPath) -> bool:
    try:
        for part in path:
            value = value[part]
    except (LookupError, TypeError):
        return False
    return True

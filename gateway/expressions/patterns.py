"""Regular expressions, by RE2: it does not backtrack, so a search takes time in step with the text."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gateway.expressions.values import LONGEST_REPEAT, Refused, joined, text

_REFERENCE = re.compile(r"\\(\d\d?|g<\w+>|\\)").split


def _as_meant(written: Any) -> str:
    if re.search("[\1-\10]", found := text(written)):
        raise Refused(r"inside quotes, `\1` and `\b` are control characters; write `\\1` and `\\b`")
    return found


@lru_cache(256)
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(_as_meant(pattern), options)
    except re2.error:
        raise Refused(
            "a pattern that is not in RE2's syntax, which has no lookaround or backreference"
        ) from None


def _group(compiled: Any, group: Any) -> int:
    number: int = int(group) if text(group).isdecimal() else compiled.groupindex.get(group, -1)
    if not 0 <= number <= compiled.groups:
        raise Refused("the pattern has no such group")
    return number


def _matches(compiled: Any, value: str) -> Iterator[Any]:
    last = None
    for count, found in enumerate(compiled.finditer(value)):
        if count >= LONGEST_REPEAT:
            raise Refused(f"over {LONGEST_REPEAT:,} matches")
        # RE2's binding gives an empty match twice, as that of `$`.
        if last != (last := found.span()):
            yield found


def matches(value: Any, pattern: Any) -> bool:
    return _compiled(text(pattern)).match(text(value)) is not None


def contains(value: Any, pattern: Any) -> bool:
    return _compiled(text(pattern)).search(text(value)) is not None


def search(value: Any, pattern: Any, group: Any = 0) -> Any:
    number = _group(compiled := _compiled(text(pattern)), group)
    return found[number] if (found := compiled.search(text(value))) else None


def find_all(value: Any, pattern: Any) -> list[Any]:
    """As Python's: the matches, or their one group, or lists of their groups."""
    compiled = _compiled(text(pattern))
    rows = [list(found.groups("")) or [found[0]] for found in _matches(compiled, text(value))]
    return rows if compiled.groups > 1 else [row[0] for row in rows]


def replace(value: Any, pattern: Any, replacement: Any = "") -> str:
    compiled, whole = _compiled(text(pattern)), text(value)
    parts = [
        _group(compiled, part.removeprefix("g<").removesuffix(">")) if index % 2 and part != "\\" else part
        for index, part in enumerate(_REFERENCE(_as_meant(replacement)))
    ]

    def pieces() -> Iterator[str]:
        end = 0
        for found in _matches(compiled, whole):
            yield whole[end : found.start()]
            yield from (part if isinstance(part, str) else found[part] or "" for part in parts)
            end = found.end()
        yield whole[end:]

    return joined(pieces())

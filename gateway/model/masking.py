"""Hides `sensitive` values and credentials: where they stand, and wherever else they are quoted.

A parked message often has the wrong shape, so paths match generously: in any case, through a
list that was not expected, and with a `*` that finds one item where a list should be.
"""

import html
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"

_NAMES = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|private|secret)[-_]?key|authorization|cookie"
    r"|credentials?|session[-_]?id|cvv|cvc"
)
_CREDENTIAL_NAME = re.compile(rf"(?:{_NAMES})$")
# In text that is not parsed. Each alternative has one group: the value.
_CREDENTIAL_TEXT = re.compile(
    rf"""(?:{_NAMES})(?:
        \\?["']?\s{{0,9}}[:=]\s{{0,9}}(?:\\?"((?:[^"\\]|\\[^"]|\\"(?![,}}]))+)|'([^']+))
        | ["']\s{{0,9}}:\s{{0,9}}([^\s,"'{{}}\[\]]+)
        | (?:=|(?<=word):[ ]?|(?<=key):[ ]?)([^\s&;,"'<]+)
        | >(?:<!\[CDATA\[)?([^<\s][^<]*)
    )
    | \b(?:bearer|basic)[ ]((?=[a-z]{{0,40}}(?-i:[\dA-Z=._-])[\w=])[\w.~+/=-]{{8,}})
    | ://[^\s/:@]{{0,200}}:([^\s/@]{{1,500}})@""",
    re.IGNORECASE | re.VERBOSE,
)
_MAY_HOLD_CREDENTIAL = re.compile(r"[:=>]|earer |asic ")
_SHORT = 4  # a shorter value is looked for only as a word, and only in errors and responses


class Paths:
    """The `sensitive` paths as seen from one place in a message."""

    def __init__(self, rests: frozenset[tuple[str, ...]]) -> None:
        self.rests = rests
        self.hidden = () in rests

    def under(self, key: str) -> "Paths":
        return _under(self.rests, key[-200:])

    def item(self, index: int | str) -> "Paths":
        if not self.rests:
            return self
        named = (rest for rest in self.rests if rest and rest[0] != "*" and not rest[0].isdigit())
        stepped = (rest[1:] for rest in self.rests if rest and rest[0] in ("*", str(index)))
        return Paths(frozenset((*named, *stepped)))

    def __or__(self, other: "Paths") -> "Paths":
        return Paths(self.rests | other.rests)


@lru_cache(maxsize=4096)
def _under(rests: frozenset[tuple[str, ...]], key: str) -> Paths:
    key = key.lower().lstrip("@")
    if _CREDENTIAL_NAME.search(key):
        return Paths(frozenset({()}))
    parts = tuple(key.split("."))  # a header's name may have dots in it
    found = set()
    for rest in rests:
        if rest[:1] == ("*",):
            found.add(rest[1:])
        for start in (0, 1) if rest and (rest[0] == "*" or rest[0].isdigit()) else (0,):
            if rest[start : start + len(parts)] == parts:
                found.add(rest[start + len(parts) :])
    return Paths(frozenset(found))


@lru_cache(maxsize=256)
def _parse(sensitive: tuple[str, ...]) -> Paths:
    rests = (tuple(part.lstrip("@") for part in path.lower().split(".")) for path in sensitive)
    return Paths(frozenset(rest[:-1] if rest[-1] == "#text" else rest for rest in rests))


def reads_sensitive(sensitive: Collection[str], read: Iterable[Sequence[str | int]], is_xml: bool) -> bool:
    """Whether an expression's value may hold a masked one. It reads paths such as ("body", "lines", 0)."""
    read = list(read)
    if is_xml:  # a sensitive path may start inside the root element
        read += [("body", *parts[2:]) for parts in read if parts[0] == "body"]
    for parts in read:
        paths = _parse(tuple(sensitive))
        for part in parts:
            if not paths.hidden:
                paths = paths.under(part) if isinstance(part, str) and part != "*" else paths.item(part)
        if paths.rests:
            return True
    return False


def fold(text: str) -> str:
    """Lower case with each character in its place."""
    return text.replace("İ", "i").replace("Σ", "σ").lower().replace("ς", "σ")


class Masker:
    """For one message. First `hide` each of its parts; then `scrub` knows all that must not show."""

    def __init__(self, sensitive: Iterable[str]) -> None:
        self._paths = _parse(tuple(sensitive))
        self._values: set[str] = set()
        self._spellings: set[str] = set()
        self._lengths: dict[str, set[int]] = {}  # by the first characters

    def paths(self, part: str) -> Paths:
        """`body`, `headers`, `properties` or `response`."""
        return self._paths.under(part)

    def hide(self, value: Any, paths: Paths) -> Any:
        """Decoded data with MASK in each sensitive place. Changed in place, since a body may be large."""
        if paths.hidden and value is not None:
            self.remember(value)
            return MASK
        if isinstance(value, dict):
            for key, item in value.items():
                value[key] = self.hide(item, paths.under(str(key)))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                value[index] = self.hide(item, paths.item(index))
        elif isinstance(value, str):
            if paths.rests and value.lstrip()[:1] in ("{", "[", '"', "<"):
                # Encoded twice: what the paths mean is somewhere in there.
                self.remember(value)
                return MASK
            return self.hide_credentials(value)
        return value

    def hide_xml(self, root: Any, paths: Paths) -> None:
        """In place, in an ElementTree. A path may name the root element or start inside it."""
        self._hide_element(root, paths | paths.under(local_name(root.tag)))

    def _hide_element(self, element: Any, paths: Paths) -> None:
        if paths.hidden:
            for node in element.iter():
                self.remember([node.text, *node.attrib.values(), None if node is element else node.tail])
            element[:] = []
            element.text = MASK
            element.attrib.update(dict.fromkeys(element.attrib, MASK))
            return
        for name, value in element.attrib.items():
            element.set(name, self.hide(value, paths.under(local_name(name))))
        if element.text:
            element.text = self.hide(element.text, paths)
        seen: dict[str, int] = {}
        for child in element:
            if isinstance(child.tag, str):
                name = local_name(child.tag)
                seen[name] = seen.get(name, -1) + 1
                under = paths.under(name)
                # Repeated elements are a list, and a lone one may be meant as a list or as a mapping.
                self._hide_element(child, under | under.item(seen[name]))

    def hide_credentials(self, text: str) -> str:
        if not _MAY_HOLD_CREDENTIAL.search(text):
            return text
        return _CREDENTIAL_TEXT.sub(self._hide_match, text)

    def _hide_match(self, found: re.Match[str]) -> str:
        group = found.lastindex or 0
        self.remember(found[group])
        start, end = (position - found.start() for position in found.span(group))
        return found[0][:start] + MASK + found[0][end:]

    def remember(self, value: Any) -> None:
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.remember(item)
            return
        if value is None or isinstance(value, bool):
            return
        text = (value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)).strip()
        if not text or text == MASK or text in self._values:
            return
        self._values.add(text)
        if text[:7].lower().startswith(("bearer ", "basic ")):
            self.remember(text.partition(" ")[2])
        for spelling in map(fold, _spellings(text)):
            self._spellings.add(spelling)
            self._lengths.setdefault(spelling[:_SHORT], set()).add(len(spelling))

    def scrub(self, text: str, *, short: bool = False, cut: bool = False) -> str:
        """`short`: also values of a few characters. `cut`: the text may end in the middle of a value."""
        if not self._spellings:
            return text
        folded = fold(text)
        spans = list(self._find(folded))
        if short:
            spans += [m.span() for m in re.finditer(r"[\w.]*\w", folded) if m[0] in self._spellings]
        if cut:
            starts = range(max(0, len(text) - 200), len(text) - _SHORT + 1)
            spans += [(at, len(text)) for at in starts if self._begins(folded[at:])]
        pieces, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def scrub_data(self, value: Any, *, short: bool = False) -> Any:
        """Changed in place, as by `hide`."""
        if not self._spellings or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.scrub(value, short=short)
        if isinstance(value, dict):
            pairs = [(self.scrub(key), self.scrub_data(item, short=short)) for key, item in value.items()]
            value.clear()
            value.update(pairs)
            return value
        if isinstance(value, list):
            value[:] = [self.scrub_data(item, short=short) for item in value]
            return value
        text = str(value)
        return MASK if text in self._values and (short or len(text) >= _SHORT) else value

    def scrub_id(self, text: str) -> str:
        """An id that is a masked value is hidden however short it is."""
        return MASK if text in self._values else self.scrub(text)

    def scrub_xml(self, root: Any, *, short: bool = False) -> None:
        for node in root.iter():
            node.text = node.text and self.scrub(node.text, short=short)
            node.tail = node.tail and self.scrub(node.tail)
            for name, value in node.attrib.items():
                node.set(name, self.scrub(value))

    def _begins(self, tail: str) -> bool:
        return tail[:_SHORT] in self._lengths and any(value.startswith(tail) for value in self._spellings)

    def _find(self, text: str) -> Iterator[tuple[int, int]]:
        if len(self._spellings) <= 50:
            for value in self._spellings:
                at = text.find(value) if len(value) >= _SHORT else -1
                while at >= 0:
                    yield at, at + len(value)
                    at = text.find(value, at + len(value))
            return
        # One pass, so that the time does not grow with the text times the number of values.
        for at in range(len(text) - _SHORT + 1):
            for length in self._lengths.get(text[at : at + _SHORT], ()):
                if text[at : at + length] in self._spellings:
                    yield at, at + length


def _spellings(text: str) -> set[str]:
    """How a target or an exception may quote a value."""
    if text.isascii() and text.isalnum():
        return {text}
    data = text.encode("utf-8", "surrogateescape")
    escaped = json.dumps(text)[1:-1]
    return {
        text,
        escaped,
        escaped.replace("/", "\\/"),
        json.dumps(text, ensure_ascii=False)[1:-1],
        repr(text)[1:-1],
        repr(data)[2:-1],
        html.escape(text),
        html.escape(text, quote=False),
        quote(data, safe=""),
        quote_plus(data),
    }


def local_name(name: str) -> str:
    """An XML name without its namespace."""
    return name.rpartition("}")[2]

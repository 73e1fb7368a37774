"""Which item of a `for_each` is which, from one try to the next.

An item is known by its `key`, else by its content and its place among equals. It keeps the number with which
it was first sent, and a new item gets one that no request has used: under an inherited idempotency key, the
target would answer from its cache, and the item would be lost.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.model.elements import AnnotatedText
from gateway.model.envelope import new_id
from gateway.model.progress import BY_POSITION, DONE, NOT_STARTED, CallRecord, Progress

BY_CONTENT, UNKNOWN = "-", "?"  # in place of the digest of a `key`


def _as_identity(value: Any) -> Any:
    """The attributes of an XML element are part of an item's content, but not of its `key`."""
    return str(value) if isinstance(value, AnnotatedText) else repr(value)


def _as_content(value: Any) -> Any:
    return value.element if isinstance(value, AnnotatedText) else repr(value)


_encode_identity = msgspec.json.Encoder(enc_hook=_as_identity, order="deterministic").encode
_encode_content = msgspec.json.Encoder(enc_hook=_as_content, order="deterministic").encode


def digest(data: bytes, size: int = 3) -> str:
    return blake2b(data, digest_size=size).hexdigest()


def keys_of(prefix: str, identities: Sequence[Any]) -> list[str]:
    seen: Counter[str] = Counter()
    keys, encode = [], _encode_content if prefix.endswith(f" {BY_CONTENT} ") else _encode_identity
    for identity in identities:
        try:
            key = prefix + digest(encode(identity), 10)
        except (TypeError, ValueError):  # from a hook: keys of mixed types, or text that is not Unicode
            key = prefix + digest(ascii(identity).encode(), 10)
        keys.append(f"{key}.{seen[key]}" if key in seen else key)
        seen[key] += 1
    return keys


def listed(numbers: Iterable[int | None]) -> str:
    ordered = sorted(number or 0 for number in numbers)
    return ", ".join(map(str, ordered[:20])) + ", ..." * (len(ordered) > 20)


def has_equals(keys: list[str]) -> bool:
    return any("." in key for key in keys)


def enter(
    calls: Progress, label: str, keys: list[str], revision: int, *, upserts: bool = False
) -> list[CallRecord]:
    """Give each key a record with a number. `upserts`: the target takes a repeat harmlessly.

    Gives the records of items that may have had an effect, and that cannot be told from a new item.
    """
    present, scheme = set(keys), keys[0].split(" ")[1] if keys else ""
    gone = {key: it for key, it in calls.items() if key not in present and key.startswith(f"{label} ")}
    new = [(position, key) for position, key in enumerate(keys) if key not in calls]
    # Under one `key`, another identity is another item.
    maybe_same = [it for key, it in gone.items() if scheme == BY_CONTENT or key.split(" ")[1] != scheme]
    rewritten = len(new) == len(keys) or all(it.revision != revision for it in maybe_same)
    if upserts and rewritten and new and len(new) == len(maybe_same) == len(gone):
        # The same items with other content, for all one can tell. Under new numbers they would be added.
        for (_, key), record in zip(new, sorted(maybe_same, key=lambda it: it.number or 0), strict=True):
            own_key = new_id() if record.revision == revision else ""
            attempts = 0 if record.state is DONE else record.attempts
            calls[key] = CallRecord(
                NOT_STARTED, record.number, record.revision, attempts, idempotency_key=own_key
            )
        for key in gone:
            del calls[key]
        return []
    for key, record in gone.items():
        # After an edit, a number that had no effect is free: it now gives another idempotency key.
        if record.state is NOT_STARTED and record.revision != revision:
            del calls[key]
        elif record.result is not None:
            calls[key] = replace(record, result=None)  # its reply cannot be addressed any more
    used = {
        it.number
        for key, it in calls.items()
        if key.startswith(f"{label} ") or (it.revision == revision and key[0] != BY_POSITION)
    }
    # Items that are new at each try must still run out of attempts.
    attempts = max((it.attempts for it in maybe_same if it.state is not DONE), default=0)
    number = 0
    for position, key in new:
        number = max(number, position)
        while number in used:
            number += 1
        used.add(number)
        calls[key] = CallRecord(number=number, attempts=attempts)
    unclear = [it for it in maybe_same if it.state is not NOT_STARTED] if new else []
    return unclear + _place_by_position(calls, keys, revision)


def _place_by_position(calls: Progress, keys: list[str], revision: int) -> list[CallRecord]:
    """Gives the records that have no place, since an edit may have moved their items."""
    unplaced = []
    if placed := [key for key in calls if key[0] == BY_POSITION]:
        by_number = {calls[key].number: key for key in keys}
        for record in map(calls.pop, placed):
            if record.revision != revision:
                unplaced.append(record)
            elif (key := by_number.get(record.number)) and calls[key].state is not DONE:
                calls[key] = replace(record, number=calls[key].number)
    return unplaced

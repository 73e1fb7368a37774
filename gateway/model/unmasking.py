"""Puts the real values back into a masked body that an operator has edited."""

from typing import Any

from gateway.model.masking import MASK
from gateway.util.errors import InvalidInput

_MOST_CHANGED = 1000  # of one list: each changed item is compared with each that it may have been


def has_mask(value: Any) -> bool:
    if isinstance(value, dict):
        return any(MASK in key or has_mask(item) for key, item in value.items())
    if isinstance(value, list):
        return any(map(has_mask, value))
    return isinstance(value, str) and MASK in value


def reveals(before: Any, after: Any) -> bool:
    """Whether two views of one body differ in that `after` shows what `before` masks."""
    if isinstance(before, dict) and isinstance(after, dict):
        return any(reveals(*pair) for pair in zip(before.values(), after.values(), strict=False))
    if isinstance(before, list) and isinstance(after, list):
        return any(map(reveals, before, after))
    return after != MASK and (before == MASK or (has_mask(before) and not has_mask(after)))


def restore(real: Any, shown: Any, edited: Any, path: str = "body") -> Any:
    """Raises InvalidInput if it is unclear which value a mask stands for: a guess could swap two cards."""
    if not has_mask(edited):
        return edited
    if repr(edited) == repr(shown):  # == would take 1 for true
        return real
    if isinstance(edited, dict) and isinstance(shown, dict) and len(shown) == len(real):
        real_keys = dict(zip(shown, real, strict=True))
        return {
            real_keys.get(key, key): (
                restore(real[real_keys[key]], shown[key], item, f"{path}.{key}")
                if key in shown
                else restore(None, None, item, f"{path}.{key}")
            )
            for key, item in edited.items()
        }
    if isinstance(edited, list) and isinstance(shown, list):
        origins = _origins(real, shown, edited, path)
        return [
            restore(real[origins[at]], shown[origins[at]], item, f"{path}.{at}") if at in origins else item
            for at, item in enumerate(edited)
        ]
    if isinstance(edited, str) and edited != MASK and real == shown:
        return edited  # asterisks of the producer's or the operator's own
    raise _unclear(path)


def _origins(real: list[Any], shown: list[Any], edited: list[Any], path: str) -> dict[int, int]:
    """For each edited item that has a mask in it, the item that it was."""
    before, after = list(map(repr, shown)), list(map(repr, edited))
    places: dict[str, list[int]] = {}
    for at, text in enumerate(before):
        places.setdefault(text, []).append(at)
    # Items that look the same, and differ behind their masks.
    lookalikes = {text for text, same in places.items() if len({repr(real[at]) for at in same}) > 1}
    kept = set(after)
    changed = [at for at, text in enumerate(before) if text not in kept]
    masked = [at for at, item in enumerate(edited) if has_mask(item)]
    if len(changed) * sum(after[at] not in places for at in masked) > _MOST_CHANGED**2:
        raise InvalidInput(
            f"the edit changes more than {_MOST_CHANGED:,} items of `{path}`, too many to tell which value "
            f"each {MASK} stands for. Use a JSON patch, or edit the output of `parked show --raw`."
        )
    # Nothing was removed or moved, though items may have been changed or appended.
    in_place = len(edited) >= len(shown) and all(
        new == old or new not in places for old, new in zip(before, after, strict=False)
    )
    same_length, only_appended = len(edited) == len(shown), after[: len(before)] == before
    origins: dict[int, int] = {}
    taken: set[int] = set()
    for at in masked:
        here = at if in_place and at < len(shown) else None
        if after[at] not in places:
            best = _most_alike(shown, edited[at], {*changed} if here is None else {*changed, here})
            if here in best and same_length:
                origins[at] = at
            elif len(best) == 1 and best[0] not in taken:
                origins[at] = best[0]
        elif here is not None and (same_length or only_appended):
            origins[at] = at
        elif after[at] not in lookalikes:
            origins[at] = places[after[at]][0]
        if at not in origins:
            raise _unclear(f"{path}.{at}")
        taken.add(origins[at])
    return origins


def _most_alike(shown: list[Any], item: Any, candidates: set[int]) -> list[int]:
    scores = {at: _likeness(shown[at], item) for at in candidates}
    highest = max(scores.values(), default=0)
    return [at for at, score in scores.items() if score == highest]


def _likeness(one: Any, other: Any) -> int:
    if isinstance(one, dict) and isinstance(other, dict):
        return sum(_likeness(item, other[key]) for key, item in one.items() if key in other)
    if isinstance(one, list) and isinstance(other, list):
        return sum(map(_likeness, one, other))
    return int(one == other)


def _unclear(path: str) -> InvalidInput:
    return InvalidInput(
        f"`{path}` has a {MASK} in it, and after this edit it is not clear which value that stands for. "
        "Leave masked values where they are, write the value out, or use a JSON patch."
    )

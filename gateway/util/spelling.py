"""The fix for a misspelt name."""

from collections.abc import Iterable
from difflib import SequenceMatcher


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that a word may be a slip for. Shared letters are not enough: `enabled` is not `tables`."""
    word, likely = word.lower(), []
    for choice in choices:
        name = choice.lower()
        alike = SequenceMatcher(None, name, word).ratio()
        same_stem = name[:4] == word[:4] or sorted(name) == sorted(word)
        is_part = f"_{word}_" in f"_{name}_" or f"_{name}_" in f"_{word}_"
        if alike > 0.8 or alike >= (0.6 if same_stem or is_part else 0.75 if name[:1] == word[:1] else 1):
            likely.append((alike, choice))
    return max(likely)[1] if likely else None


def nearest(word: str, choices: Iterable[str], noun: str = "keys") -> str:
    """Suggests the choice closest to a word, or else lists them all."""
    known = list(choices)
    # `delay` is spelt more like `max_delay`, but may as well mean `initial_delay`.
    if len(longer := [choice for choice in known if choice.endswith(f"_{word}")]) > 1:
        return f"did you mean {' or '.join(f'`{choice}`' for choice in longer)}?"
    if close := closest(word, known):
        return f"did you mean `{close}`?"
    return f"the {noun} here are {', '.join(f'`{choice}`' for choice in known)}"

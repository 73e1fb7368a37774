"""The fix for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(word: str, choices: Iterable[str], noun: str = "keys") -> str:
    """Suggests the choice closest to a word, or else lists them all."""
    known = list(choices)
    # `delay` is spelt more like `max_delay`, but may as well mean `initial_delay`.
    if len(longer := [choice for choice in known if choice.endswith(f"_{word}")]) > 1:
        return f"did you mean {' or '.join(f'`{choice}`' for choice in longer)}?"
    if close := get_close_matches(word, known, 1) or get_close_matches(word.lower(), known, 1):
        return f"did you mean `{close[0]}`?"
    return f"the {noun} here are {', '.join(f'`{choice}`' for choice in known)}"

"""The names that expressions have, and which new ones a route may give."""

import keyword

from gateway.expressions.errors import Invalid

MESSAGE_NAMES = ("body", "headers", "properties", "routing_key", "ids")
TARGET_NAMES = ("idempotency_key", "degraded")
ITEM_NAMES = ("item", "parent", "index")
_TAKEN = (
    *MESSAGE_NAMES,
    *TARGET_NAMES,
    *ITEM_NAMES,
    "response",
    "tables",
    "omit",
    "null",
    "true",
    "false",
    "none",
)


def check_new_name(name: str, key: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name in _TAKEN:
        fix = f"use letters, digits and `_`, and none of {', '.join(_TAKEN)}"
        raise Invalid(f"`{name}` cannot be a new name in expressions", fix, key=key)

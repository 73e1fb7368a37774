"""JSON in which no number changes value: fractions are Decimal, and integers have any size."""

from decimal import Decimal
from typing import Any, NoReturn

import msgspec

from gateway.model.elements import AnnotatedText
from gateway.model.repeats import UnexpectedRepeat

JsonError = msgspec.DecodeError


def _unsupported(value: Any) -> NoReturn:
    if isinstance(value, UnexpectedRepeat | AnnotatedText):
        value.refuse()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


loads = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_unsupported).encode


def dumps(value: Any, *, indent: bool = False) -> bytes:
    data = _encode(value)
    return msgspec.json.format(data, indent=2) if indent else data


def showable(text: str) -> str:
    """Spell out what neither PostgreSQL nor JSON can hold as text: NUL, and bytes that are not UTF-8."""
    if not text.isascii():
        text = text.encode("utf-8", "backslashreplace").decode().replace("\\udc", "\\x")
    return text.replace("\0", "\\x00")

"""The `form` format: a body written as an HTML form sends it."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from gateway.components.formats import FormatType, Unfit, scalar


class Form(FormatType):
    media_type = "application/x-www-form-urlencoded"

    @staticmethod
    def write(body: Any) -> bytes:
        if not isinstance(body, dict):
            raise Unfit("a form is made from keys and values")
        return urlencode([pair for key, value in body.items() for pair in _fields(str(key), value)]).encode()


def _fields(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(f"{name}[{key}]", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _fields(f"{name}[{index}]" if isinstance(item, dict | list) else name, item)
    elif value is not None:
        yield name, scalar(value)

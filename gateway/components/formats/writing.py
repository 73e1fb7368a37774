"""A body as the bytes that go out."""

from typing import Any

from markupsafe import Markup

from gateway.components.formats import Unfit
from gateway.config.registry import FORMATS
from gateway.model import jsontext
from gateway.model.failures import Category, Failed, Failure, Stage


def cannot_render(code: str, error: str, place: object, detail: str = "") -> Failed:
    return Failed(Failure(Category.TRANSFORM, Stage.TRANSFORM, code, error, detail, str(place)))


def write(
    body: Any, format: str | None, place: object, *, is_item: bool = False, came_as: str = ""
) -> tuple[bytes, str]:
    """The bytes and their content type. Raises Failed.

    The items of a list all go out in one format, whether they are text or not.
    """
    if format is None:
        is_text = isinstance(body, str) and not is_item
        format = "xml" if isinstance(body, Markup) else "text" if is_text else "json"
        if isinstance(body, bytes):
            format = "bytes"
    writer = FORMATS[format]
    try:
        data = (
            body if isinstance(body, bytes) else (writer.rewrite if came_as == format else writer.write)(body)
        )
    except Unfit as error:
        raise cannot_render("format", f"the body cannot be written as {format}: {error}", place) from None
    except (TypeError, ValueError, LookupError, RecursionError) as error:
        problem = f"the body cannot be written as {format}"
        raise cannot_render("format", problem, place, jsontext.showable(str(error)[:1000])) from None
    return data, writer.content_type(data)


def shown(data: bytes | None) -> str | None:
    """For a preview."""
    return None if data is None else data.decode(errors="backslashreplace")

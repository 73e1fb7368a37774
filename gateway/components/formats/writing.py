"""A body as the bytes that go out."""

from typing import Any

from markupsafe import Markup

from gateway.components.formats import Properties, Unfit
from gateway.components.formats.charsets import foreign_charset
from gateway.components.formats.packing import HTTP_CODINGS, PACKINGS, packing_of, unpacked
from gateway.config.registry import FORMATS
from gateway.model import jsontext
from gateway.model.envelope import Envelope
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


def original_for_http(
    envelope: Envelope, properties: Properties, format: str, headers: dict[str, str], place: str
) -> bytes:
    """The body as it came, with `headers` set to describe it. Raises Failed."""
    body, packing = envelope.body, packing_of(properties, envelope.raw_properties)
    if packing in HTTP_CODINGS:
        headers["Content-Encoding"] = packing
    elif packing and packing in PACKINGS:
        body = unpacked(body, packing, 2**31)  # HTTP has no name for it; the decoder has checked its size
    media = properties.get("content_type") or FORMATS[format].content_type(body)
    if "content_encoding" in properties and "charset" not in properties.get("content_type", "").lower():
        charset = foreign_charset(body, properties)
        media = (
            f"{media.partition(';')[0]}; charset={properties['content_encoding'].rpartition(':')[2]}"
            if charset
            else media
        )
    if not media.isprintable():
        raise cannot_render("header", "the message's `content_type` cannot be put into a header", place)
    headers["Content-Type"] = media
    return body


def shown(data: bytes | None) -> str | None:
    """For a preview."""
    return None if data is None else data.decode(errors="backslashreplace")

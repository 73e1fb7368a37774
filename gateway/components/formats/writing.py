"""A body as the bytes that go out: the original ones, or JSON, XML, a form or text."""

import re
from collections.abc import Callable, Iterator
from datetime import date, time
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

from gateway.model import jsontext
from gateway.model.failures import Category, Failed, Failure, Stage
from gateway.model.repeats import UnexpectedRepeat

MEDIA_TYPES = {
    "json": "application/json",
    "xml": "application/xml",
    "form": "application/x-www-form-urlencoded",
    "text": "text/plain; charset=utf-8",
    "bytes": "application/octet-stream",
}
SOAP_11, SOAP_12 = b"http://schemas.xmlsoap.org/soap/envelope/", b"http://www.w3.org/2003/05/soap-envelope"
_NAME = re.compile(r"(?:([^\W\d][\w.-]*):)?([^\W\d][\w.-]*)")
_DECLARED_ENCODING = re.compile(r"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


class _Unfit(Exception):
    """Its text quotes nothing of the body."""


def cannot_render(code: str, error: str, place: object, detail: str = "") -> Failed:
    return Failed(Failure(Category.TRANSFORM, Stage.TRANSFORM, code, error, detail, str(place)))


def write(body: Any, format: str | None, place: object, *, is_item: bool = False) -> tuple[bytes, str]:
    """The bytes and their content type. Raises Failed.

    The items of a list all go out in one format, whether they are text or not.
    """
    if format is None:
        is_text = isinstance(body, str) and not is_item
        format = "xml" if isinstance(body, Markup) else "text" if is_text else "json"
        if isinstance(body, bytes):
            return body, MEDIA_TYPES["bytes"]
    try:
        data = body if isinstance(body, bytes) else _WRITERS[format](body)
    except _Unfit as error:
        raise cannot_render("format", f"the body cannot be written as {format}: {error}", place) from None
    except (TypeError, ValueError, LookupError, RecursionError) as error:
        problem = f"the body cannot be written as {format}"
        raise cannot_render("format", problem, place, jsontext.showable(str(error)[:1000])) from None
    return data, xml_media_type(data) if format == "xml" else MEDIA_TYPES[format]


def is_soap(data: bytes) -> bool:
    start = data[:2048]
    return SOAP_11 in start or SOAP_12 in start


def xml_media_type(data: bytes) -> str:
    """Each version of SOAP insists on its own."""
    start = data[:2048]
    media = (
        "application/soap+xml" if SOAP_12 in start else "text/xml" if SOAP_11 in start else "application/xml"
    )
    return f"{media}; charset={_encoding_of(start.decode('latin-1'))}"


def _encoding_of(document: str) -> str:
    declared = _DECLARED_ENCODING.match(document)
    return declared[1].lower() if declared else "utf-8"


def _scalar(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        return format(value, "f")  # outside JSON, few readers take 1E+3
    if value is None or isinstance(value, dict | list | tuple | bytes):
        raise _Unfit(f"text or a number is needed, not {'null' if value is None else type(value).__name__}")
    return str(value)


def _form(body: Any) -> bytes:
    if not isinstance(body, dict):
        raise _Unfit("a form is made from keys and values")
    return urlencode([pair for name, value in body.items() for pair in _fields(str(name), value)]).encode()


def _fields(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(f"{name}[{key}]", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _fields(f"{name}[{index}]" if isinstance(item, dict | list) else name, item)
    elif value is not None:
        yield name, _scalar(value)


def _xml(body: Any) -> bytes:
    if isinstance(body, Markup):
        document = str(body).lstrip()
        return document.encode(_encoding_of(document), "xmlcharrefreplace")
    if isinstance(body, str):
        raise _Unfit("values in plain text are not escaped; use a `template` step with an .xml file")
    if not isinstance(body, dict) or len(body) != 1 or isinstance(next(iter(body.values())), list):
        raise _Unfit("it needs exactly one key, for the root element")
    from lxml import etree

    def add(parent: Any, name: str, value: Any) -> Any:
        fields = value if isinstance(value, dict) else {"#text": value}
        own = {key[7:] or None: _scalar(uri) for key, uri in fields.items() if _declares(key)}
        known = own if parent is None else parent.nsmap | own
        tag = _qualified(name, known, known.get(None))
        element = (
            etree.Element(tag, nsmap=own) if parent is None else etree.SubElement(parent, tag, nsmap=own)
        )
        for key, item in fields.items():
            if key == "#text":
                element.text = None if item is None else _scalar(item)
            elif not str(key).startswith("@"):
                if isinstance(item, UnexpectedRepeat):  # XML has one shape for one element and for many
                    item = item.items
                for child in item if isinstance(item, list | tuple) else (item,):
                    add(element, str(key), child)
            elif item is not None and not _declares(key):
                element.set(_qualified(key[1:], known, None), _scalar(item))
        return element

    ((root, content),) = body.items()
    data: bytes = etree.tostring(add(None, str(root), content), encoding="utf-8", xml_declaration=True)
    return data


def _declares(key: object) -> bool:
    return str(key).partition(":")[0] == "@xmlns"


def _qualified(name: str, namespaces: dict[str | None, str], default: str | None) -> str:
    if not (match := _NAME.fullmatch(name)):
        raise _Unfit("a key is not an XML name")
    prefix, local = match.groups()
    if prefix == "xml":
        default = "http://www.w3.org/XML/1998/namespace"
    elif prefix and not (default := namespaces.get(prefix)):
        raise _Unfit("a key's prefix is not declared by an `@xmlns:` key")
    return f"{{{default}}}{local}" if default else local


_WRITERS: dict[str, Callable[[Any], bytes]] = {
    "json": jsontext.dumps,
    "xml": _xml,
    "form": _form,
    "text": lambda body: _scalar(body).encode(),
}


def shown(data: bytes | None) -> str | None:
    """For a preview."""
    return None if data is None else data.decode(errors="backslashreplace")

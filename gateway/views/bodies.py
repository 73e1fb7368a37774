"""Stored bytes as something to show or edit, and back. They are read as the routes read them."""

import gzip
import zlib
from functools import cache
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from gateway.components.formats.decode import Decoder
from gateway.components.formats.xml.reading import XmlError, read_tree
from gateway.model.failures import Failed
from gateway.model.properties import NO_PROPERTIES, read_properties

_MAX_DEPTH = 200  # within reach of Python's recursion


class Body(NamedTuple):
    kind: Literal["json", "xml", "text"]
    value: Any  # data, an lxml element, or text
    problem: str = ""  # why it is only text, on a route that expects more


@cache
def _decoder(format: str, max_body: int) -> Decoder:
    limits: Any = SimpleNamespace(max_body=max_body, max_depth=_MAX_DEPTH)  # the model is slow to import
    return Decoder(format, limits)


def read(data: bytes, format: str, max_body: int, raw_properties: bytes = NO_PROPERTIES) -> Body:
    """Never fails. With the format `any`, it is whichever of JSON and XML it can be read as."""
    properties = read_properties(raw_properties)
    problem = ""
    try:
        data = _decoder("json", max_body).unpack(data, properties)
        if format in ("json", "any"):
            try:
                return Body("json", _decoder("json", max_body).decode(data, {}))
            except Failed:
                if format == "json" or not data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                    raise
        if format in ("xml", "any"):
            return Body("xml", read_tree(data, _MAX_DEPTH))
        charset = {"content_type": properties.get("content_type", "")}
        return Body("text", _decoder("text", max_body).decode(data, charset))
    except Failed as error:
        problem = error.failure.error
    except XmlError as error:
        problem = f"the body {error}"
    return Body("text", data.decode("utf-8", "surrogateescape"), problem)


def packed(data: bytes, raw_properties: bytes) -> bytes:
    """Compressed as the message's `content_encoding` says."""
    encoding = read_properties(raw_properties).get("content_encoding", "").strip().lower().removeprefix("x-")
    if encoding.startswith("gzip"):
        return gzip.compress(data, mtime=0)
    return zlib.compress(data) if encoding.startswith("deflate") else data


def xml_text(root: Any) -> str:
    from lxml import etree

    return str(etree.tostring(root, encoding="unicode"))

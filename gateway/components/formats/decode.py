"""A message's bytes as the `body` of its expressions. An error gives the place, and quotes nothing."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable
from email.message import Message as MimeHeaders
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from gateway.components.formats.xml.reading import Repeated, XmlError, parse_xml
from gateway.model.failures import Category, Failed, Failure, Stage
from gateway.model.jsontext import JsonError, loads

if TYPE_CHECKING:
    from gateway.config.models.settings import Limits

Properties = dict[str, Any]

# An opening bracket becomes the signed byte 1, and a closing one -1.
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)")
_STRING = re.compile(rb'"[^"]*"?')


def _malformed(code: str, problem: str) -> Failed:
    return Failed(Failure(Category.MALFORMED, Stage.DECODE, code, f"the body {problem}"))


class Decoder:
    def __init__(self, format: str, limits: "Limits", repeated: Repeated | None = None) -> None:
        self._max_body, self.max_depth = limits.max_body, limits.max_depth
        self.format, self.repeated = format, repeated or Repeated()
        readers: dict[str, Callable[[bytes, Properties], Any]] = {
            "json": self._json,
            "xml": self._xml,
            "text": _text,
            "bytes": lambda data, properties: data,
        }
        self._read = readers[format]

    def decode(self, data: bytes, properties: Properties) -> Any:
        """Raises Failed."""
        if "content_encoding" in properties or not 0 < len(data) <= self._max_body:
            data = self.unpack(data, properties)
        return self._read(data, properties)

    def unpack(self, data: bytes, properties: Properties) -> bytes:
        """The bytes without their compression, if they are within the limit."""
        limit = self._max_body
        if len(data) > limit:
            raise _malformed("too_large", f"has {len(data):,} bytes, over the limit of {limit:,}")
        # Some clients put a charset here, alone or after the compression: `gzip:UTF-8`.
        packing = properties.get("content_encoding", "").strip().lower().removeprefix("x-")
        if data and packing.startswith(("gzip", "deflate")):
            try:
                data = (_gunzip if packing.startswith("gzip") else _inflate)(data, limit + 1)
            except (OSError, EOFError, zlib.error):
                raise _malformed(
                    "invalid_compression", "is damaged, or not packed as its `content_encoding` says"
                ) from None
            if len(data) > limit:
                raise _malformed("too_large", f"unpacks to more than the limit of {limit:,} bytes")
        if not data:
            raise _malformed("empty", "is empty")
        return data

    def _json(self, data: bytes, properties: Properties) -> Any:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            structure = data.translate(_AS_STEPS, _NOT_STRUCTURE)
            if structure.count(1) > self.max_depth and nests_deeper(data, self.max_depth):
                raise _malformed("too_deep", f"is nested deeper than the limit of {self.max_depth}")
            return loads(data)
        except (JsonError, UnicodeError) as error:
            problem = _json_problem(str(error), data)
        except ArithmeticError:
            problem = "a number's exponent is out of range"
        raise _malformed("invalid_json", f"is not JSON: {problem}")

    def _xml(self, data: bytes, properties: Properties) -> Any:
        try:
            return parse_xml(data, self.max_depth, self.repeated)
        except XmlError as error:
            raise _malformed(error.code, str(error)) from None


def nests_deeper(data: bytes, limit: int) -> bool:
    """Tells from the bytes, so that a body is turned away before any of it is built."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = data.translate(_AS_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    if b'"' in steps:
        steps = _STRING.sub(b"", steps)
    return b"\x01" * (limit + 1) in steps or max(accumulate(memoryview(steps).cast("b")), default=0) > limit


def _json_problem(message: str, data: bytes) -> str:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return f"it is not UTF-8 at byte {error.start}"
    if found := re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", message):
        at = int(found[2])
        line, column = data.count(b"\n", 0, at) + 1, at - data.rfind(b"\n", 0, at)
        return f"{found[1]} at line {line}, column {column} (byte {at})"
    if ("truncated" in message or "surrogate" in message) and (half := _half_a_character(data)) is not None:
        return f"the escape at byte {half} is half of a character"
    if "truncated" in message:
        return f"it ends too early, at byte {len(data)}"
    return "a number is out of range" if "range" in message else "it cannot be read"


def _half_a_character(data: bytes) -> int | None:
    """Where a lone surrogate stands, as left by a producer that cut a text in the middle of an emoji."""
    return next((escape.start() for escape in _ESCAPE.finditer(data) if escape[1]), None)


def media_type(content_type: str) -> MimeHeaders:
    headers = MimeHeaders()
    headers["content-type"] = content_type
    return headers


def read_text(data: bytes, content_type: str) -> str:
    """In the charset that the content type names, else UTF-8. Raises ValueError or LookupError."""
    return data.decode(media_type(content_type).get_content_charset("utf-8")).removeprefix("\ufeff")


def _text(data: bytes, properties: Properties) -> str:
    try:
        return read_text(data, properties.get("content_type", ""))
    except UnicodeDecodeError as error:
        problem = f"is not {error.encoding} text at byte {error.start}; `content_type` may name its charset"
    except (LookupError, ValueError):
        problem = "has an unknown charset in its `content_type`"
    raise _malformed("invalid_text", problem)


def _gunzip(data: bytes, most: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most)


def _inflate(data: bytes, most: int) -> bytes:
    stream = zlib.decompressobj()
    unpacked = stream.decompress(data, most)
    if len(unpacked) < most and (not stream.eof or stream.unused_data):
        raise EOFError
    return unpacked

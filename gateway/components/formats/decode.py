"""A message's bytes as the `body` of its expressions. An error gives the place, and quotes nothing."""

import gzip
import io
import zlib
from typing import TYPE_CHECKING, Any

from gateway.components.formats import Malformed, Properties
from gateway.config.registry import FORMATS
from gateway.model.failures import Category, Failed, Failure, Stage

if TYPE_CHECKING:
    from gateway.config.models.route import Route
    from gateway.config.models.settings import Limits


def _malformed(code: str, problem: str) -> Failed:
    return Failed(Failure(Category.MALFORMED, Stage.DECODE, code, f"the body {problem}"))


class Decoder:
    def __init__(self, format: str, limits: "Limits", route: "Route | None" = None) -> None:
        self._max_body, self.max_depth = limits.max_body, limits.max_depth
        self.reader = FORMATS[format](limits.max_depth, route)
        self._read = self.reader.read

    def decode(self, data: bytes, properties: Properties) -> Any:
        """Raises Failed."""
        if "content_encoding" in properties or not 0 < len(data) <= self._max_body:
            data = self.unpack(data, properties)
        try:
            return self._read(data, properties)
        except Malformed as error:
            raise _malformed(error.code, str(error)) from None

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


def _gunzip(data: bytes, most: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most)


def _inflate(data: bytes, most: int) -> bytes:
    stream = zlib.decompressobj()
    unpacked = stream.decompress(data, most)
    if len(unpacked) < most and (not stream.eof or stream.unused_data):
        raise EOFError
    return unpacked

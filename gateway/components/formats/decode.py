"""A message's bytes as the `body` of its expressions. An error gives the place, and quotes nothing."""

from typing import TYPE_CHECKING, Any

from gateway.components.formats import Malformed, Properties
from gateway.components.formats.packing import KOMBU_HEADER, PACKINGS, packing_of, unpacked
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

    def decode(self, data: bytes, properties: Properties, raw_properties: bytes = b"") -> Any:
        """Raises Failed."""
        packed = "content_encoding" in properties or raw_properties.find(KOMBU_HEADER) >= 0
        if packed or not 0 < len(data) <= self._max_body:
            data = self.unpack(data, properties, raw_properties)
        try:
            return self._read(data, properties)
        except Malformed as error:
            raise _malformed(error.code, str(error)) from None

    def unpack(self, data: bytes, properties: Properties, raw_properties: bytes = b"") -> bytes:
        """The bytes without their compression, if they are within the limit."""
        limit = self._max_body
        if len(data) > limit:
            raise _malformed("too_large", f"has {len(data):,} bytes, over the limit of {limit:,}")
        packing = packing_of(properties, raw_properties)
        # Bytes that are only passed on may stay packed.
        if data and packing and (packing in PACKINGS or not self.reader.binary):
            try:
                data = unpacked(data, packing, limit + 1)
            except Malformed as error:
                raise _malformed(error.code, str(error)) from None
            if len(data) > limit:
                raise _malformed("too_large", f"unpacks to more than the limit of {limit:,} bytes")
        if not data:
            raise _malformed("empty", "is empty")
        return data

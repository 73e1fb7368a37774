"""The `bytes` format: a body that is not read."""

from gateway.components.formats import FormatType, Properties


class Bytes(FormatType):
    binary = True

    def read(self, data: bytes, properties: Properties) -> bytes:
        return data

"""The `text` format: in the charset that the content type names, else UTF-8."""

from email.message import Message as MimeHeaders
from typing import Any

from gateway.components.formats import FormatType, Malformed, Properties, scalar


class Text(FormatType):
    media_type = "text/plain"

    def read(self, data: bytes, properties: Properties) -> str:
        try:
            charset = media_type(properties.get("content_type", "")).get_content_charset("utf-8")
            return data.decode(charset).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            problem = f"is not {error.encoding} text at byte {error.start}; "
            problem += "`content_type` may name its charset"
        except (LookupError, ValueError):
            problem = "has an unknown charset in its `content_type`"
        raise Malformed(problem, "invalid_text")

    @staticmethod
    def write(body: Any) -> bytes:
        return scalar(body).encode()

    @classmethod
    def content_type(cls, data: bytes) -> str:
        return "text/plain; charset=utf-8"


def media_type(content_type: str) -> MimeHeaders:
    headers = MimeHeaders()
    headers["content-type"] = content_type
    return headers

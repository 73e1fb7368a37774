"""Bytes in the charset that their sender declares. Nothing is guessed."""

import codecs
import re
from email.message import Message as MimeHeaders
from functools import lru_cache

from gateway.components.formats import Malformed, Properties

# Python has these as codecs. They are no charsets, and some take the square of their input's length.
_NO_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")
DECLARED_ENCODING = re.compile(r"""(\s*<\?xml[^>]*?)\sencoding\s*=\s*["']([\w.-]+)["']""")
_NAMES_ITS_OWN = re.compile(rb"\xef\xbb\xbf|<\?xml[^>]*\sencoding").match


def media_type(content_type: str) -> MimeHeaders:
    headers = MimeHeaders()
    headers["content-type"] = content_type
    return headers


@lru_cache(256)
def known_charset(content_type: str, content_encoding: str = "") -> str | None:
    """Spring and Celery put it in `content_encoding`, alone or after the compression: `gzip:UTF-8`."""
    label = media_type(content_type).get_content_charset() or re.split("[:,]", content_encoding)[-1].strip()
    try:
        "".encode(name := codecs.lookup(label).name)
    except (LookupError, ValueError):
        return None
    return None if name in _NO_CHARSETS else "utf-8" if name == "ascii" else name


def foreign_charset(data: bytes, properties: Properties) -> str | None:
    """That of a JSON or XML message, unless it is UTF-8 or the document names its own."""
    charset = known_charset(properties.get("content_type", ""), properties.get("content_encoding", ""))
    return None if charset in (None, "utf-8") or _NAMES_ITS_OWN(data) else charset


def in_utf8(data: bytes, charset: str | None) -> bytes:
    """Without an XML declaration's encoding, which is no longer true. Raises Malformed."""
    if charset is None or (charset == "utf-8" and data[:1] in b"{["):
        return data
    try:
        text = data.decode(charset).removeprefix("\ufeff")
        declared = DECLARED_ENCODING.match(text)
        return (declared[1] + text[declared.end() :] if declared else text).encode()
    except UnicodeError as error:
        place = f" at byte {error.start}" if isinstance(error, UnicodeDecodeError) else ""
        raise Malformed(f"is not {charset} text{place}, as it is declared to be", "invalid_text") from None

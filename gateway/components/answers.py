"""An HTTP answer as expressions read it, for lookups and for targets."""

import codecs
from email import message_from_bytes
from typing import Any

from gateway.clients.calls import CUT_SHORT, Answer
from gateway.components.formats.charsets import in_utf8, known_charset
from gateway.components.formats.xml.reading import Repeated, parse_xml, read_tree
from gateway.config.registry import FORMATS
from gateway.model import jsontext
from gateway.model.failures import Failed
from gateway.model.masking import local_name
from gateway.model.repeats import UnexpectedRepeat
from gateway.model.soap import first_in_body

UNREADABLE = (ValueError, LookupError, ArithmeticError, RecursionError)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def _document(answer: Answer) -> tuple[bytes, str]:
    """The body, or the root part of an MTOM answer, and its content type. Raises one of UNREADABLE."""
    data, content_type = answer.body, answer.header("content-type") or ""
    if content_type.lower().startswith("multipart/related"):
        whole = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + data)
        parts = [part for part in whole.walk() if not part.is_multipart()]
        start = str(whole.get_param("start", "")).strip("<>")
        root = (
            next((part for part in parts if str(part["Content-ID"]).strip("<> ") == start), None) or parts[0]
        )
        payload: Any = root.get_payload(decode=True)
        data, content_type = payload, str(root["Content-Type"])
    # As RFC 7303 has it: a byte order mark, then the charset, and only then the document's declaration.
    charset = known_charset(content_type)
    if data.startswith(_MARKS) and not (charset or "").startswith(("utf-16", "utf-32")):
        charset = "utf-8" if data.startswith(codecs.BOM_UTF8) else "utf-16"
    return in_utf8(data, charset), content_type


def read_body(answer: Answer, format: str | None = None, repeated: Repeated | None = None) -> Any:
    """As XML if its content type says so, else as JSON. Raises one of UNREADABLE."""
    if format and format not in ("json", "xml"):
        return FORMATS[format]().read(answer.body, {"content_type": answer.header("content-type") or ""})
    data, content_type = _document(answer)
    if format == "json" or not (format or _media(content_type).endswith("xml")):
        return jsontext.loads(data)
    document = parse_xml(data.lstrip(), repeated=repeated)
    if not format and "html" in map(str.lower, document):
        raise ValueError("a web page")
    return document


def _media(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _soap(answer: Answer) -> bytes:
    try:
        return b"" if answer.body[:1] in b"{[" else _document(answer)[0].lstrip()
    except UNREADABLE:
        return answer.body  # its first tags may still be ASCII


def is_soap_result(answer: Answer) -> bool:
    """Whether an answer without a Fault is XML and no web page, or the nothing of a one-way operation."""
    if not answer.body.strip():
        return True
    first = first_in_body(data := _soap(answer))
    if answer.flaw:  # the rest was not fetched
        return first not in (None, "Fault")
    try:
        root = local_name(read_tree(data).tag).lower()
    except UNREADABLE:
        return False
    if root == "envelope":
        return first != "Fault"
    return root not in ("html", "fault") and _media(answer.header("content-type") or "") != "text/html"


def soap_fault(answer: Answer, repeated: Repeated | None = None) -> dict[str, Any] | None:
    """The `code`, `reason` and `detail` of a SOAP 1.1 or 1.2 Fault, under whatever content type it came."""
    data = _soap(answer)
    if b"Fault" not in data and b"F\0a\0u\0l\0t" not in data:
        return None
    try:
        fault = parse_xml(data, repeated=repeated)["Envelope"]["Body"]["Fault"]
    except (*UNREADABLE, TypeError, Failed):
        if answer.flaw == CUT_SHORT or first_in_body(data) != "Fault":
            return None
        fault = None  # it is one, though what it says cannot be read
    code = _text_at(fault, "faultcode") or _text_at(fault, "Code", "Value")
    return {
        "code": code.rpartition(":")[2],
        "reason": _text_at(fault, "faultstring") or _text_at(fault, "Reason", "Text"),
        "detail": fault.get("detail") or fault.get("Detail") if isinstance(fault, dict) else None,
    }


def _text_at(value: Any, *path: str) -> str:
    for name in (*path, "#text"):
        if isinstance(value, dict):
            value = value.get(name)
        elif name != "#text":
            return ""
        if isinstance(value, UnexpectedRepeat):
            value = value.items
        if isinstance(value, list):  # one reason in several languages
            value = value[0] if value else None
    return value.strip() if isinstance(value, str) else ""


class _Headers(dict[str, str]):
    """Found under any spelling of their names."""

    def __missing__(self, name: str) -> str:
        if name not in self:
            raise KeyError(name)
        return self[name.lower()]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(name.lower())

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class _Unparsed(str):
    """A body that is neither JSON nor XML. It notes when it is asked for a field."""

    asked = broken_json = False

    def __contains__(self, key: Any) -> bool:
        found = super().__contains__(key)
        self.asked |= self.broken_json and not found  # it may have stood in what is missing
        return found

    def __getitem__(self, key: Any) -> str:
        self.asked |= not isinstance(key, slice)
        return super().__getitem__(key)


def misread(response: dict[str, Any], failed: bool = False) -> bool:
    """Whether a condition has just asked for a field of a body that has none to read, or `failed` on it."""
    body = response["body"]
    return isinstance(body, _Unparsed) and bool(vars(body).pop("asked", False) or failed)


def as_response(answer: Answer, repeated: Repeated | None = None) -> dict[str, Any]:
    """The name `response`. A body that is neither JSON nor XML is its text."""
    try:
        body = read_body(answer, repeated=repeated)
    except UNREADABLE:
        content_type = answer.header("content-type") or ""
        body = answer.body.decode(known_charset(content_type) or "utf-8", "replace")
        if start := body.lstrip()[:1]:
            body = _Unparsed(body)
            body.broken_json = start in "{[" and _media(content_type).endswith("json")
    headers = _Headers((name.lower(), value) for name, value in answer.headers.items())
    response = {"status": answer.status, "headers": headers, "body": body}
    if fault := soap_fault(answer, repeated):
        response["fault"] = fault
    return response

"""An HTTP answer as expressions read it, for lookups and for targets."""

import codecs
from typing import Any

from gateway.clients.calls import Answer
from gateway.components.formats.charsets import media_type
from gateway.components.formats.xml.reading import Repeated, parse_xml
from gateway.config.registry import FORMATS
from gateway.model import jsontext
from gateway.model.failures import Failed
from gateway.model.repeats import UnexpectedRepeat

UNREADABLE = (ValueError, LookupError, ArithmeticError, RecursionError)


def read_body(answer: Answer, format: str | None = None, repeated: Repeated | None = None) -> Any:
    """As XML if its content type says so, else as JSON. Raises one of UNREADABLE."""
    content_type = answer.header("content-type") or ""
    if format and format not in ("json", "xml"):
        return FORMATS[format]().read(answer.body, {"content_type": content_type})
    if format == "xml" or (format is None and media_type(content_type).get_content_subtype().endswith("xml")):
        return parse_xml(answer.body, repeated=repeated)
    return jsontext.loads(answer.body.removeprefix(codecs.BOM_UTF8))


def soap_fault(answer: Answer, repeated: Repeated | None = None) -> dict[str, Any] | None:
    """The `code`, `reason` and `detail` of a SOAP 1.1 or 1.2 Fault, under whatever content type it came."""
    body = answer.body
    if b"Fault" not in body and b"F\0a\0u\0l\0t" not in body:
        return None
    try:
        fault = parse_xml(body.lstrip(), repeated=repeated)["Envelope"]["Body"]["Fault"]
    except (*UNREADABLE, TypeError, Failed):
        return None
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


def as_response(answer: Answer, repeated: Repeated | None = None) -> dict[str, Any]:
    """The name `response`. A body that is neither JSON nor XML is its text."""
    try:
        body = read_body(answer, repeated=repeated)
    except UNREADABLE:
        body = answer.body.decode(errors="replace")
    headers = _Headers((name.lower(), value) for name, value in answer.headers.items())
    response = {"status": answer.status, "headers": headers, "body": body}
    if fault := soap_fault(answer, repeated):
        response["fault"] = fault
    return response

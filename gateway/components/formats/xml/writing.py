"""Data as an XML document, and the content type that a document goes out as."""

import re
from typing import Any

from markupsafe import Markup

from gateway.components.formats import Unfit, scalar
from gateway.model.repeats import UnexpectedRepeat

SOAP_11, SOAP_12 = b"http://schemas.xmlsoap.org/soap/envelope/", b"http://www.w3.org/2003/05/soap-envelope"
_NAME = re.compile(r"(?:([^\W\d][\w.-]*):)?([^\W\d][\w.-]*)")
_DECLARED_ENCODING = re.compile(r"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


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


def write_xml(body: Any) -> bytes:
    if isinstance(body, Markup):
        document = str(body).lstrip()
        return document.encode(_encoding_of(document), "xmlcharrefreplace")
    if isinstance(body, str):
        raise Unfit("values in plain text are not escaped; use a `template` step with an .xml file")
    if not isinstance(body, dict) or len(body) != 1 or isinstance(next(iter(body.values())), list):
        raise Unfit("it needs exactly one key, for the root element")
    from lxml import etree

    def add(parent: Any, name: str, value: Any) -> Any:
        fields = value if isinstance(value, dict) else {"#text": value}
        own = {key[7:] or None: scalar(uri) for key, uri in fields.items() if _declares(key)}
        known = own if parent is None else parent.nsmap | own
        tag = _qualified(name, known, known.get(None))
        element = (
            etree.Element(tag, nsmap=own) if parent is None else etree.SubElement(parent, tag, nsmap=own)
        )
        for key, item in fields.items():
            if key == "#text":
                element.text = None if item is None else scalar(item)
            elif not str(key).startswith("@"):
                if isinstance(item, UnexpectedRepeat):  # XML has one shape for one element and for many
                    item = item.items
                for child in item if isinstance(item, list | tuple) else (item,):
                    add(element, str(key), child)
            elif item is not None and not _declares(key):
                element.set(_qualified(key[1:], known, None), scalar(item))
        return element

    ((root, content),) = body.items()
    data: bytes = etree.tostring(add(None, str(root), content), encoding="utf-8", xml_declaration=True)
    return data


def _declares(key: object) -> bool:
    return str(key).partition(":")[0] == "@xmlns"


def _qualified(name: str, namespaces: dict[str | None, str], default: str | None) -> str:
    if not (match := _NAME.fullmatch(name)):
        raise Unfit("a key is not an XML name")
    prefix, local = match.groups()
    if prefix == "xml":
        default = "http://www.w3.org/XML/1998/namespace"
    elif prefix and not (default := namespaces.get(prefix)):
        raise Unfit("a key's prefix is not declared by an `@xmlns:` key")
    return f"{{{default}}}{local}" if default else local

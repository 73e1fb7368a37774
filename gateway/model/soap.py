"""What the first tags of a document say of it as SOAP. They can be read even where the rest cannot."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

SOAP_11, SOAP_12 = "http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"
_CHUNK = 512


def _tags(data: bytes) -> Iterator[tuple[int, str]]:
    """Each start tag's depth and name, up to the first error."""
    from lxml import etree

    parser = etree.XMLPullParser(("start", "end"), resolve_entities=False, no_network=True, load_dtd=False)
    data, depth = data.lstrip(), 0
    for at in range(0, len(data), _CHUNK):
        broken = True
        with suppress(etree.XMLSyntaxError):
            parser.feed(data[at : at + _CHUNK])
            broken = False
        for event, element in parser.read_events():
            depth += 1 if event == "start" else -1
            if event == "start":
                yield depth, element.tag
        if broken:
            return


def soap_version(data: bytes) -> str | None:
    """The envelope's own namespace; None for any other document."""
    if data.find(b"Envelope") < 0 and data.find(b"E\0n\0v") < 0:
        return None
    roots = [tag for _, tag in islice(_tags(data), 1)]
    return next((uri for uri in (SOAP_11, SOAP_12) if roots == [f"{{{uri}}}Envelope"]), None)


def first_in_body(data: bytes) -> str | None:
    """The local name of the first element in an envelope's `Body`."""
    path: list[str] = []
    for depth, tag in _tags(data):
        path[depth - 1 :] = [tag.rpartition("}")[2]]
        if path[0] != "Envelope":
            break
        if depth == 3 and path[1] == "Body":
            return path[2]
    return None

"""XML as the data that expressions read. No entity is expanded, and nothing is fetched.

An element is its text, or a mapping of its children, its `@attributes` and its `#text`. Names lose
their namespace.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from gateway.components.formats import Malformed
from gateway.model.masking import local_name
from gateway.model.repeats import UnexpectedRepeat, is_plural

_XSI = "{http://www.w3.org/2001/XMLSchema-instance}"
_NOT_DATA = {f"{_XSI}nil", f"{_XSI}schemaLocation", f"{_XSI}noNamespaceSchemaLocation"}
# Past these, libxml2 refuses a document unless it is told to expect a huge one.
_USUAL_DEPTH, _USUAL_SIZE = 256, 10_000_000
# Reading an element's attributes takes the square of their number.
MOST_ATTRIBUTES = 1000

SAFE_PARSING = {"resolve_entities": False, "no_network": True, "load_dtd": False}


class XmlError(Malformed):
    def __init__(self, problem: str, code: str = "invalid_xml") -> None:
        super().__init__(problem, code)


class Repeated:
    """The elements that are read as a list however many there are, each as `name` or `parent.name`."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.anywhere: set[str] = set()
        self.under: dict[str, set[str]] = {}
        # Lists only if they hold fields: the route's use of them would also fit a text.
        self.unless_text: set[str] = set()
        self.add(paths)

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            *parents, name = path.removeprefix("body.").split(".")
            (self.under.setdefault(parents[-1], set()) if parents else self.anywhere).add(name)


@cache
def _parser(huge: bool) -> Any:
    from lxml import etree

    # Leave `collect_ids` alone: turning it off makes libxml2 load a document's external DTD.
    return etree.XMLParser(**SAFE_PARSING, huge_tree=huge, remove_comments=True, remove_pis=True)


def _too_deep(max_depth: int) -> XmlError:
    return XmlError(f"is nested deeper than the limit of {max_depth}", "too_deep")


def read_tree(data: bytes, max_depth: int = 128) -> Any:
    """The root, as an lxml element."""
    from lxml import etree

    parser = _parser(max_depth >= _USUAL_DEPTH or len(data) > _USUAL_SIZE)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        if error.msg.startswith("Excessive depth"):
            raise _too_deep(max_depth) from None
        # The message quotes the document; the name of the error's kind does not.
        kinds = [entry.type_name for entry in parser.error_log.filter_from_errors()] or ["ERR_SYNTAX"]
        kind = kinds[0].partition("ERR_")[2].replace("_", " ").lower() or "invalid encoding"
        line, column = error.position
        raise XmlError(f"is not XML: {kind} at line {line}, column {column}") from None
    # Not by `internalDTD`, whose copy of the declarations takes the square of their number.
    if root.getroottree().docinfo.doctype and (
        b"<!ENTITY" in data.replace(b"\0", b"")  # without its NULs, UTF-16 reads as ASCII
        or any("ENTITY" in entry.type_name for entry in parser.error_log)
        or any(True for _ in root.iter(etree.Entity))
    ):
        raise XmlError("uses XML entities, which are never read", "entity")
    if data.count(b"=") > MOST_ATTRIBUTES and any(len(each.attrib) > MOST_ATTRIBUTES for each in root.iter()):
        raise XmlError(f"has an element with over {MOST_ATTRIBUTES:,} attributes", "too_large")
    return root


def parse_xml(data: bytes, max_depth: int = 128, repeated: Repeated | None = None) -> dict[str, Any]:
    """`{root's name: its content}`. Raises XmlError.

    Given `repeated`, any other element that repeats is an `UnexpectedRepeat`. Without it, that is a list.
    """
    lists = repeated or Repeated()

    def content(element: Any, name: str, depth: int) -> Any:
        if depth > max_depth:
            raise _too_deep(max_depth)
        text = element.text or ""
        fields: dict[str, Any] = {}
        if attributes := element.items():
            fields = {f"@{local_name(key)}": value for key, value in attributes if key not in _NOT_DATA}
            if not fields and element.get(f"{_XSI}nil") in ("true", "1"):
                return None
        listed = lists.under.get(name, ())
        if not len(element):
            if listed and not text.strip():
                return fields | {child: [] for child in listed}
            return fields | {"#text": text} if fields else text
        texts = [text]
        children: dict[str, list[Any]] = {}
        for child in element:
            key = local_name(child.tag)
            children.setdefault(key, []).append(content(child, key, depth + 1))
            texts.append(child.tail or "")
        for key, values in children.items():
            if (
                key in listed
                or key in lists.anywhere
                or is_plural(name, key)
                or (key in lists.unless_text and isinstance(values[0], dict))
            ):
                fields[key] = values
            elif len(values) == 1:
                fields[key] = values[0]
            else:
                fields[key] = UnexpectedRepeat(f"{name}.{key}", values) if repeated else values
        if mixed := "".join(texts).strip():
            fields["#text"] = mixed
        return fields

    root = read_tree(data, max_depth)
    name = local_name(root.tag)
    return {name: content(root, name, 1)}


def with_plain_lists(value: Any) -> Any:
    """A copy in which each `UnexpectedRepeat` is a list, for a schema to judge or a person to see."""
    if isinstance(value, dict):
        return {key: with_plain_lists(each) for key, each in value.items()}
    if isinstance(value, UnexpectedRepeat):
        value = value.items
    return [with_plain_lists(each) for each in value] if isinstance(value, list) else value

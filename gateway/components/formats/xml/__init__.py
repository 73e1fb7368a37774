"""The `xml` format."""

from typing import TYPE_CHECKING, Any

from gateway.components.formats import FormatType, Properties
from gateway.components.formats.charsets import foreign_charset, in_utf8
from gateway.components.formats.xml.writing import write_xml, xml_media_type

if TYPE_CHECKING:
    from gateway.config.models.base import Keys
    from gateway.config.models.route import Route


class Xml(FormatType):
    media_type = "application/xml"
    has_root = True
    write = staticmethod(write_xml)

    def __init__(self, max_depth: int = 128, route: "Route | None" = None) -> None:
        from gateway.components.formats.xml.reading import Repeated, parse_xml
        from gateway.components.formats.xml.repeated import repeated_in

        super().__init__(max_depth)
        self._parse = parse_xml
        self.repeated = repeated_in(route) if route else Repeated()

    @staticmethod
    def options() -> "Keys":
        from pydantic import Field

        from gateway.config.models.base import Name, OneOrMany

        about = "XML elements, as `name` or `parent.name`, that are a list even when there is one."
        return {"repeated": (OneOrMany[Name], Field((), description=about))}

    def read(self, data: bytes, properties: Properties) -> Any:
        return self._parse(in_utf8(data, foreign_charset(data, properties)), self.max_depth, self.repeated)

    @classmethod
    def rewrite(cls, body: Any) -> bytes:
        return write_xml(body, null_is_nil=True)

    @classmethod
    def content_type(cls, data: bytes) -> str:
        return xml_media_type(data)

"""Which XML elements a route treats as lists.

One `<line>` does not show that there could be two, so the document cannot tell. The route can: by
`from.repeated`, by its schema, and by looping over an element, indexing it or passing it to a list filter.
"""

from collections.abc import Iterator
from typing import Any

from gateway.config.models.route import Route
from gateway.config.uses import uses
from gateway.core.repeats import is_plural
from gateway.steps.xml import Repeated

_NOT_XML = ("headers", "properties", "ids", "routing_key")


def repeated_in(route: Route) -> Repeated:
    repeated = Repeated(route.from_.repeated)
    split = [path for branch in route.to if branch.for_each for path in branch.for_each.paths]
    for path, known in uses(route):
        root, *parts = path.parts
        if root in _NOT_XML or (root == "response" and parts[:1] != ["body"]):
            continue
        if root == "response":
            del parts[0]
        if path.usage == "list" or (path.usage == "result" and path in split):
            parts.append("*")
        # A field that a `transform` made is no element, though one may have its name.
        if root == "body" and parts and parts[0] in (known.made or ()):
            parts[0] = ""
        repeated.add(_lists_along(parts))
        if path.usage == "list_or_text" and parts:
            repeated.unless_text.add(str(parts[-1]))
    return repeated


def _lists_along(parts: list[str | int]) -> Iterator[str]:
    """Each as `name` or `parent.name`."""
    parent = name = ""
    for part in parts:
        is_item = isinstance(part, int) or part == "*"
        if not is_item:
            parent, name = name, str(part)
        # The reader knows a plural by itself. Named ahead, an empty `<lines/>` also gives an empty list.
        if name and (is_item or is_plural(parent, name)):
            yield f"{parent}.{name}" if parent else name


def arrays_in(schema: object, parent: str = "") -> Iterator[str]:
    """The fields that a JSON Schema takes for arrays, each as `name` or `parent.name`."""
    if isinstance(schema, list):
        for each in schema:
            yield from arrays_in(each, parent)
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key == "properties" and isinstance(value, dict):
            for name, field in value.items():
                if _is_array(field):
                    yield f"{parent}.{name}" if parent else name
                yield from arrays_in(field, name)
        else:
            yield from arrays_in(value, parent)


def _is_array(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return "array" in str(schema.get("type")) or any(map(_is_array, schema.get("anyOf", ())))

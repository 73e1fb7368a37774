"""Finds `body.` paths that a route's JSON Schema or transform rules out. In doubt, it says nothing."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from gateway.components.steps.validate.schema_files import SUFFIXES, SchemaFiles
from gateway.config import Problem, ProjectInvalid
from gateway.config.models.route import Route
from gateway.config.problems import Severity
from gateway.config.uses import first_schemas, uses
from gateway.expressions import Invalid
from gateway.expressions.source import Path as FieldPath
from gateway.util.spelling import nearest

Parts = tuple[str | int, ...]


class _Node(NamedTuple):
    """A schema, and the address of the file that it is in."""

    schema: Any
    file: str


_ANYTHING = _Node(True, "")


class Shape:
    """What a schema says about the fields of a body."""

    def __init__(self, name: str, root: Path) -> None:
        file, _, pointer = name.partition("#")
        files = SchemaFiles(root)
        address = files.add(root / file)
        self._documents = files.documents
        self._root = self._follow(f"{address}#{pointer}", address)

    def allows(self, parts: Parts) -> bool:
        return self._allows(self._root, parts, frozenset())

    def fields(self, parts: Parts) -> list[str]:
        """The fields that are described at a path, in any of the schema's alternatives."""
        nodes = list(self._variants(self._root, set()))
        for part in parts:
            seen: set[int] = set()
            children = [_Node(child, node.file) for node in nodes for child in _children(node.schema, part)]
            nodes = [variant for child in children for variant in self._variants(child, seen)]
        return list(dict.fromkeys(name for node in nodes for name in node.schema.get("properties", ())))

    def _follow(self, reference: str, file: str) -> _Node:
        address, _, pointer = reference.partition("#")
        schema = self._documents.get(file := address or file)
        if schema is None or pointer[:1] not in ("", "/"):
            return _ANYTHING
        for token in unquote(pointer).split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            if not isinstance(schema, dict) or key not in schema:
                return _ANYTHING
            schema = schema[key]
        return _Node(schema, file)

    def _variants(self, node: _Node, seen: set[int]) -> Iterator[_Node]:
        """A schema, and all those that may describe the same value along with it."""
        schema = node.schema
        if not isinstance(schema, dict) or id(schema) in seen:
            return
        seen.add(id(schema))
        yield node
        if "$ref" in schema:
            yield from self._variants(self._follow(schema["$ref"], node.file), seen)
        inner = [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())]
        inner += [*map(schema.get, ("if", "then", "else")), *schema.get("dependentSchemas", {}).values()]
        for each in inner:
            yield from self._variants(_Node(each, node.file), seen)

    def _allows(self, node: _Node, parts: Parts, entered: frozenset[int]) -> bool:
        schema, file = node
        if not isinstance(schema, dict) or not parts or id(schema) in entered:
            return schema is not False
        entered |= {id(schema)}
        if "$ref" in schema:
            if not self._allows(self._follow(schema["$ref"], file), parts, entered):
                return False
            # Up to draft 7, the keys beside a reference do not count.
            if "draft-0" in self._documents[file].get("$schema", ""):
                return True
        for key, enough in (("allOf", all), ("anyOf", any), ("oneOf", any)):
            if key in schema and not enough(
                self._allows(_Node(each, file), parts, entered) for each in schema[key]
            ):
                return False
        part = parts[0]
        is_field = isinstance(part, str) and part != "*"
        types = schema.get("type", ["object", "array"])
        if ("object" if is_field else "array") not in types:
            return isinstance(part, int) and "string" in types  # a letter of a text
        closed = is_field and schema.get("unevaluatedProperties") is False
        if closed and not any(_children(each.schema, part) for each in self._variants(node, set())):
            return False
        return all(
            self._allows(_Node(child, file), parts[1:], frozenset()) for child in _children(schema, part)
        )


def _children(schema: dict[str, Any], part: str | int) -> list[Any]:
    """The schemas that a field or an item must meet."""
    if isinstance(part, int) or part == "*":
        by_position = "prefixItems" in schema or isinstance(schema.get("items"), list)
        return [schema["items"]] if "items" in schema and not by_position else []
    found = [each for name, each in schema.get("properties", {}).items() if name == part]
    try:
        found += [
            each for pattern, each in schema.get("patternProperties", {}).items() if re.search(pattern, part)
        ]
    except re.error:
        return [True]
    return found or [schema[key] for key in ("additionalProperties",) if key in schema]


def lint_paths(route: Route, root: Path) -> Iterator[Problem]:
    shapes: dict[str, Shape | None] = {}

    def problems(path: FieldPath, schemas: tuple[str, ...], severity: Severity) -> Iterator[Problem]:
        for name in schemas if path.parts[0] == "body" else ():
            if name not in shapes:
                shapes[name] = _shape(name, root)
            if (shape := shapes[name]) and (problem := _problem(path, name, shape, severity)):
                yield problem

    for path, known in uses(route):
        yield from problems(path, known.schemas, "error")
        name, field, *_ = (*path.parts, None)
        if name == "body" and isinstance(field, str) and known.made is not None and field not in known.made:
            message = f"`{path}` is not in the body that the `transform` before it makes"
            fix = "keep it in the `transform`, or name it under `ids` and read it as `ids.business`"
            yield Problem.at(path.place, message, fix)
    for written in route.sensitive:
        # Masking is generous about lists and case, so only a near miss on a plain path is worth a word.
        path = FieldPath(tuple(written.split(".")), route.place_of("sensitive"))
        for problem in problems(path, first_schemas(route), "warning"):
            meant = re.fullmatch(r"did you mean `(.*)`\?", problem.fix)
            if meant and meant[1].lower() not in written.lower().split("."):
                yield problem


def _shape(name: str, root: Path) -> Shape | None:
    if not name.partition("#")[0].lower().endswith(SUFFIXES):
        return None
    try:
        return Shape(name, root)
    except (Invalid, ProjectInvalid):
        return None  # compiling the route reports it


def _problem(path: FieldPath, name: str, shape: Shape, severity: Severity) -> Problem | None:
    parts = tuple(part for part in path.parts[1:] if part != "#text")
    for depth, part in enumerate(parts):
        fields = shape.fields(parts[:depth])
        if not shape.allows(parts[: depth + 1]):
            holder = FieldPath(path.parts[: depth + 1], path.place)
            if isinstance(part, int) or part == "*":
                fix = f"`{holder}` is not a list there"
            else:
                fix = nearest(part, fields, "fields") if fields else f"`{holder}` has no fields there"
            return Problem.at(path.place, f"`{path}` cannot be in a body that passes {name}", fix, severity)
        if isinstance(part, str) and part not in fields and get_close_matches(part, fields, 1, cutoff=0.8):
            return Problem.at(
                path.place, f"`{path}` is not described in {name}", nearest(part, fields), "warning"
            )
    return None

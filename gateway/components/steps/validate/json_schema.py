"""Validation by JSON Schema, with formats checked and numbers exact."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind

from gateway.components.formats.packing import packing_of
from gateway.components.steps.validate.findings import Finding, invalid
from gateway.components.steps.validate.pieces import PIECE_SIZE, in_pieces, is_small
from gateway.components.steps.validate.schema_files import SchemaFiles
from gateway.expressions import Invalid
from gateway.model.flags import REPLACED
from gateway.model.jsontext import dumps, loads
from gateway.model.message import Scope

_CHOICES = ("anyOf", "oneOf")


def _no_network(uri: str) -> Any:
    raise LookupError("it is not one of the project's files")


def _later_formats() -> dict[str, Callable[..., bool]]:
    """Schemas of older drafts use these too, and their authors expect them to be checked."""
    return {
        name: jsonschema_rs.validator_for({"format": name}, validate_formats=True).is_valid
        for name in ("uuid", "duration")
    }


class JsonSchema:
    def __init__(self, name: str, root: Path) -> None:
        self._name = name
        file, _, pointer = name.partition("#")
        files = SchemaFiles(root)
        uri = files.add(root / file)
        self._documents = files.documents
        schema = files.documents[uri]
        draft = str(schema.get("$schema", "")) if isinstance(schema, dict) else ""
        try:
            self._validator = jsonschema_rs.validator_for(
                {"$ref": f"{uri}#{pointer}"},
                registry=jsonschema_rs.Registry(list(files.documents.items()), retriever=_no_network),
                retriever=_no_network,
                validate_formats=True,
                formats=_later_formats() if "draft-0" in draft else None,
                mask="the value",
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            problem = str(getattr(error, "message", error)).replace(f"{root.resolve().as_uri()}/", "")
            raise Invalid(f"{file} is not a usable schema: {problem}", "fix the schema") from None

    def schemas(self) -> list[Any]:
        return list(self._documents.values())

    def check(self, scope: Scope) -> bool:
        body = scope["body"]
        if REPLACED in scope:
            # As the target will get it: a step may have left dates and other objects in it.
            body = str(body) if isinstance(body, str) else loads(dumps(body))
        if self._validator.is_valid(body):
            return True
        as_sent = REPLACED not in scope and not packing_of(scope["properties"], scope.envelope.raw_properties)
        raise invalid(self._name, self._find(body, as_sent and len(scope.envelope.body) <= PIECE_SIZE))

    def _find(self, body: Any, known_small: bool) -> Iterator[Finding]:
        try:
            if known_small or is_small(body):
                yield from _findings(self._validator.iter_errors(body))
                return
            rules = set()
            for finding in in_pieces(body, self._in_piece):
                rules.add(finding[1])
                yield finding
            # For what no piece shows, such as `maxItems`. A failed choice would list all below it.
            if rules.isdisjoint(_CHOICES):
                self._validator.validate(body)
        except ValidationError as error:
            yield from _findings([error])
        except ValueError:
            return  # too deep for the validator to describe

    def _in_piece(self, piece: Any, shifted: bool) -> Iterator[Finding]:
        errors = self._validator.iter_errors(piece)
        return _findings(error for error in errors if not (shifted and _by_position(error)))


def _by_position(error: ValidationError) -> bool:
    path = error.schema_path
    return any(a in ("items", "prefixItems") and isinstance(b, int) for a, b in pairwise(path))


def _findings(errors: Iterable[ValidationError]) -> Iterator[Finding]:
    for error in errors:
        path, kind = tuple(error.instance_path), error.kind
        if isinstance(kind, ValidationErrorKind.Required):
            yield (*path, str(kind.property)), "required"
        elif isinstance(
            kind, ValidationErrorKind.AdditionalProperties | ValidationErrorKind.UnevaluatedProperties
        ):
            yield from (((*path, key), kind.name) for key in kind.unexpected)
        elif isinstance(kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
            # With a nullable field or a tagged union, only one choice was meant: its errors say more.
            meant = [choice for choice in kind.context if not any(_rules_out(e, len(path)) for e in choice)]
            yield from _findings(meant[0]) if len(meant) == 1 else [(path, kind.name)]
        else:
            yield path, kind.name


def _rules_out(error: ValidationError, depth: int) -> bool:
    below = len(error.instance_path) - depth
    return (error.kind.name, below) in (("type", 0), ("const", 1))

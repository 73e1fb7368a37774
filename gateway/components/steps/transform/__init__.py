"""The `transform` step."""

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from markupsafe import Markup
from pydantic import BeforeValidator

from gateway.components.steps import Run, Site, StepType
from gateway.expressions import ExpressionError, Mapping, MissingName, Template
from gateway.model.failures import Category, Failure, Stage
from gateway.model.flags import REPLACED

if TYPE_CHECKING:
    from gateway.model.message import Scope


class TextTemplate(Mapping):
    """A body that is finished text. In markup, each value is escaped."""

    json_schema: ClassVar[dict[str, Any]] = {"type": "string", "x-kind": "path"}

    def __init__(self, source: str, markup: bool) -> None:
        template = Template(source)
        self.source, self.place, self.paths = template.source, template.place, template.paths
        self.inserts = template.inserts
        render = template.renderer("xml" if markup else "text")
        # The type tells the target that this is XML, and that it needs no more escaping.
        self.build = (lambda scope: Markup(render(scope).lstrip())) if markup else render


def is_markup(text: str) -> bool:
    """Whether the first thing that a template writes is a tag."""
    return re.sub(r"(?s)\{#.*?#\}|\{%.*?%\}", "", text).lstrip().startswith("<")


def _inline_markup(value: object) -> object:
    return TextTemplate(value, True) if isinstance(value, str) and is_markup(value) else value


class Transform(StepType[Mapping]):
    """The new body."""

    takes: ClassVar[Any] = Annotated[Mapping | None, BeforeValidator(_inline_markup)]

    def __post_init__(self) -> None:
        self.makes = "text" if isinstance(self.config, TextTemplate) else "json"
        source = self.config.source
        if isinstance(source, dict) and not any(key == "for_each" or "{" in key for key in source):
            self.fields_made = tuple(source)

    def compile(self, site: Site) -> Run:
        build = self.config.build

        def step(scope: "Scope") -> bool:
            scope["body"] = build(scope)
            scope[REPLACED] = True
            return True

        return step


def expression_failure(error: ExpressionError, stage: Stage) -> Failure:
    code = "missing" if isinstance(error, MissingName) else "expression"
    return Failure(Category.TRANSFORM, stage, code, str(error), place=str(error.place))

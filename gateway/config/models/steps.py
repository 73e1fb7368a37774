"""What a route does to a message before its target."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar

from markupsafe import Markup
from pydantic import BeforeValidator, Field, ValidationInfo

from gateway.config.models.base import Invalid, Model, Name, Place, PositiveDuration, loading
from gateway.config.models.enrich import Enrich
from gateway.expressions import Expression, Mapping, Template
from gateway.expressions.source import Text

_JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2")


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


def _is_markup(text: str) -> bool:
    """Whether the first thing that a template writes is a tag."""
    return re.sub(r"(?s)\{#.*?#\}|\{%.*?%\}", "", text).lstrip().startswith("<")


def _inline_markup(value: object) -> object:
    return TextTemplate(value, True) if isinstance(value, str) and _is_markup(value) else value


def _template_file(name: object, info: ValidationInfo) -> object:
    if name is None or isinstance(name, TextTemplate):
        return name
    if not isinstance(name, str):
        raise Invalid("must be a file's path", "write it as `templates/order.xml`")
    kind = next((suffix for suffix in Path(name.lower()).suffixes[::-1] if suffix not in _JINJA_SUFFIXES), "")
    if kind == ".json":
        raise Invalid("a value put into JSON text would not be escaped", "build JSON with `transform`")
    try:
        text = (loading(info).root / name).read_text(encoding="utf-8-sig")
    except OSError as error:
        fix = "give a path relative to the project's folder"
        raise Invalid(f"{name} cannot be read: {error.strerror}", fix) from None
    except UnicodeError:
        raise Invalid(f"{name} is not UTF-8 text", "save it with the encoding UTF-8") from None
    if variable := re.search(r"\$\{(file:|[A-Z_][A-Z0-9_]*(\}|:-))", text):
        raise Invalid(
            "`${...}` is not read in a template file",
            'put the value into the body first: `transform: {user: "${USER}", order: "{{ body }}"}`',
            place=Place(str(name), text.count("\n", 0, variable.start()) + 1),
        )
    source = Text(text, Place(str(name), 1), first_line=1)
    return TextTemplate(source, kind in (".xml", ".html") or _is_markup(text))


class Hook(Model):
    """A function of the project, which takes a `gateway.Message`."""

    call: Name = Field(description="The function, as `module:function`.")
    timeout: PositiveDuration = Field(10.0, description="A call that takes longer is a `timeout` failure.")


def _bare_call(value: object) -> object:
    return {"call": value} if isinstance(value, str) else value


class Step(Model):
    """One step. It has exactly one of these keys."""

    one_of = ("validate", "filter", "enrich", "transform", "template", "python")

    validate_: Name | None = Field(
        None, alias="validate", description="A JSON Schema (.json, .yaml), an .xsd, or `module:Model`."
    )
    filter: Expression | None = Field(None, description="A message goes on only if this holds.")
    enrich: Enrich | None = Field(None, description="Looks a value up.")
    transform: Annotated[Mapping | None, BeforeValidator(_inline_markup)] = Field(
        None, description="The new body."
    )
    template: Annotated[TextTemplate | None, BeforeValidator(_template_file)] = Field(
        None, description="A file whose text becomes the body. In XML, values are escaped."
    )
    python: Annotated[Hook | None, BeforeValidator(_bare_call, json_schema_input_type=Hook | str)] = Field(
        None, description="A hook, as `module:function`, or as `call` and `timeout`."
    )

"""Jinja's parser, with exact number literals and errors that point into the project's file."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.lexer import Lexer, Token
from jinja2.parser import Parser

from gateway.expressions.errors import Invalid
from gateway.expressions.source import Text, unfilled


class _ExactLexer(Lexer):
    def wrap(
        self, stream: Iterable[tuple[int, str, str]], name: str | None = None, filename: str | None = None
    ) -> Iterator[Token]:
        for line, kind, written in stream:
            if kind == "float":
                yield Token(line, kind, Decimal(written))  # type: ignore[arg-type]
            else:
                yield from super().wrap([(line, kind, written)], name, filename)


class _Syntax(Environment):
    @property
    def lexer(self) -> Lexer:
        return _LEXER


_SYNTAX = _Syntax(keep_trailing_newline=True)
_LEXER = _ExactLexer(_SYNTAX)


def parse_expression(source: Text) -> nodes.Expr:
    if source.code.lstrip().startswith("{{"):
        raise Invalid("this key takes a bare expression", "remove the `{{` and `}}`", place=source.place)
    try:
        parser = Parser(_SYNTAX, source.code, state="variable")
        expression = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
    except TemplateSyntaxError as error:
        fix = "write it as in `body.total > 100 and body.status == 'paid'`"
        raise _invalid("expression", error, source, fix) from None
    return expression


def parse_template(source: Text) -> list[nodes.Node]:
    """Text, expressions and statements, in order."""
    if not any(opening in source.code for opening in ("{{", "{%", "{#")):
        return [nodes.TemplateData(source.code, lineno=1)]
    try:
        pieces = flatten(Parser(_SYNTAX, source.code).parse().body)
    except TemplateSyntaxError as error:
        fix = "close each `{{` with `}}` and each block with its end tag; for the braces write `{{ '{{' }}`"
        raise _invalid("template", error, source, fix) from None
    # A YAML block ends in a line break, which must not turn a lone {{ }} into text.
    if len(pieces) == 2 and is_lone(pieces[:1]) and pieces[1] == nodes.TemplateData("\n"):
        return pieces[:1]
    return pieces


def flatten(body: list[nodes.Node]) -> list[nodes.Node]:
    return [piece for node in body for piece in (node.nodes if isinstance(node, nodes.Output) else [node])]


def is_lone(pieces: list[nodes.Node]) -> bool:
    return (
        len(pieces) == 1 and isinstance(pieces[0], nodes.Expr) and type(pieces[0]) is not nodes.TemplateData
    )


def _invalid(what: str, error: TemplateSyntaxError, source: Text, fix: str) -> Invalid:
    cause = unfilled(error.message or "").replace("end of print statement", "}}").rstrip(".")
    cause = cause.replace("end of template", "the end").partition(". Jinja was looking")[0]
    return Invalid(f"the {what} cannot be read: {cause}", fix, place=source.place_at(error.lineno))

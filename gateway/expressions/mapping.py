"""Compiles the YAML of a mapping, however large, into one function that builds its value."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jinja2 import nodes

from gateway.expressions import values
from gateway.expressions.compiler import Function, Tables, value_code, within_python_limits
from gateway.expressions.errors import Invalid, Several
from gateway.expressions.parsing import is_lone, parse_expression, parse_template
from gateway.expressions.program import Program
from gateway.expressions.source import NOWHERE, Path, Place, Text, as_text, place_of
from gateway.expressions.templates import counting, loop_over, text_code
from gateway.expressions.translate import Translator
from gateway.model.repeats import is_plural
from gateway.util.spelling import nearest

_LOOP_KEYS = ("for_each", "as", "when", "value")


def compile_mapping(source: Any, place: Place, tables: Tables) -> tuple[Function, tuple[Path, ...]]:
    translator = Translator(Program(place), Text("", place), tables)
    builder = _Builder()
    with within_python_limits(place):
        code = builder.code(translator, source)
        if builder.problems:
            raise Several(builder.problems)
        return translator.program.function(code), tuple(dict.fromkeys(translator.paths))


class _Builder:
    def __init__(self) -> None:
        self.problems: list[Invalid] = []

    def code(
        self, translator: Translator, source: Any, omitting: list[bool] | None = None, key: str = ""
    ) -> str:
        """`omitting` is the enclosing object's or list's; it gets an entry if this value may be left out."""
        try:
            if isinstance(source, str):
                return _template(_reading(translator, source), omitting, key)
            if isinstance(source, dict | list):
                return self._container(translator, source)
            return translator.program.constant(source)
        except Invalid as problem:
            self.problems.append(problem)
            return "None"

    def _container(self, translator: Translator, source: dict[Any, Any] | list[Any]) -> str:
        omitting: list[bool] = []
        if isinstance(source, list):
            code = f"[{', '.join([self.code(translator, each, omitting) for each in source])}]"
        elif "for_each" in source:
            code = self._loop(translator, source, omitting)
        else:
            pairs = []
            for key, each in source.items():
                if key in ("foreach", "for-each"):
                    raise Invalid(
                        f"`{key}` is not a loop", "did you mean `for_each`?", place=place_of(source)
                    )
                named = _reading(translator, str(key) if not isinstance(key, str) else key)
                name = text_code(named, parse_template(named.source), "text")
                pairs.append(f"{name}: {self.code(translator, each, omitting, named.source)}")
            code = f"{{{', '.join(pairs)}}}"
        return translator.program.call(values.without_omitted, code) if omitting else code

    def _loop(self, translator: Translator, source: dict[Any, Any], omitting: list[bool]) -> str:
        places = getattr(source, "key_places", {})

        def refuse(key: str, message: str, fix: str) -> Invalid:
            return Invalid(message, fix, place=places.get(key, translator.source.place))

        for key, each in source.items():
            if key not in _LOOP_KEYS:
                raise refuse(key, f"unknown key `{key}` beside `for_each`", nearest(str(key), _LOOP_KEYS))
            if key != "value" and not isinstance(each, str):
                raise refuse(key, f"`{key}` must be text", "write it as `for_each: body.items`, `as: item`")
        if "value" not in source:
            raise refuse("for_each", "`for_each` has no `value`", "add `value`: what each item becomes")
        if not (name := source.get("as", "item")).isidentifier():
            raise refuse("as", "`as` must be a name", "use letters, digits and `_`, as in `as: item`")
        outer = _reading(translator, source["for_each"])
        listed, item, local = loop_over(outer, parse_expression(outer.source), str(name))
        inner, program = replace(translator, local=local), translator.program
        if "when" in source:
            test = replace(_reading(inner, source["when"]), condition=True)
            holds = program.call(_holds, program.or_missing(test.test(parse_expression(test.source))))
            listed = f"[{item.variable} for {item.variable} in {listed} if {holds}]"
        (loop, with_loop), target = counting(translator, source["value"]), item.variable
        inner.local = {**local, "loop": loop} | {str(name): item}
        value = self.code(inner, source["value"], omitting)
        # The counters cost more than most items do, so they are made only for a loop that reads them.
        if "loop" in repr(source["value"]):
            target, listed = f"{loop.variable}, {target}", program.call(with_loop, listed)
        return f"[{value} for {target} in {listed}]"


def _holds(value: Any) -> bool:
    return value is not values.MISSING and bool(value)


def _reading(translator: Translator, written: str) -> Translator:
    unplaced = place_of(written) == NOWHERE
    return replace(translator, source=as_text(written, translator.source.place if unplaced else None))


def _template(translator: Translator, omitting: list[bool] | None, key: str) -> str:
    pieces = parse_template(translator.source)
    if not is_lone(pieces):
        return text_code(translator, pieces, "text")
    if omitting is not None and (omissions := frozenset(map(id, _omissions(pieces[0])))):
        omitting.append(True)
        translator = replace(translator, omissions=omissions)
    # As in `lines: "{{ body.order.line }}"`.
    if (parts := translator.origin(pieces[0])) and is_plural(key, str(parts[-1])):
        translator.note_usage(pieces[0], "list_or_text")
    return value_code(translator, pieces[0])


def _omissions(node: nodes.Node | None) -> Iterator[nodes.Name]:
    """Each `omit` that would be the whole value. Anywhere else it would end up inside the body."""
    match node:
        case nodes.Name(name="omit"):
            yield node
        case nodes.CondExpr(expr1=then, expr2=otherwise):
            yield from (*_omissions(then), *_omissions(otherwise))
        case nodes.Filter(name="default" | "d", args=[fallback, *_]):
            yield from _omissions(fallback)

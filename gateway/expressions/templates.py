"""Turns a parsed template into Python code: text, escaped values, and `if`, `for` and `set`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jinja2 import nodes

from gateway.expressions import escaping, values
from gateway.expressions.parsing import flatten
from gateway.expressions.translate import Local, Translator

_ESCAPES: dict[str, Callable[[Any], str]] = {
    "text": values.text,
    "url": escaping.url_value,
    "xml": escaping.xml_value,
    "header": escaping.header_value,
}
_COUNTERS = ("index", "index0", "first", "last", "length")
_RARE_COUNTERS = ("revindex", "revindex0", "previtem", "nextitem", "depth", "depth0")


def text_code(translator: Translator, pieces: list[nodes.Node], kind: str, *, first: bool = False) -> str:
    codes = []
    for index, piece in enumerate(pieces):
        if isinstance(piece, nodes.Assign):
            codes.append(_set(translator, piece, pieces[index + 1 :], kind))
            break
        codes.append(_piece(translator, piece, kind, first and not index))
    if len(codes) < 4:
        return f"({' + '.join(codes) or repr('')})"
    return translator.program.call("".join, f"({', '.join(codes)})")


def _piece(translator: Translator, piece: nodes.Node, kind: str, first: bool) -> str:
    match piece:
        case nodes.TemplateData(data=written):
            written = translator.filled(written)
            if kind == "header":
                return translator.program.call(escaping.header_value, repr(written))
            return repr(escaping.url_literal(written, first=first) if kind == "url" else written)
        case nodes.If():
            return _if(translator, piece, kind)
        case nodes.For(recursive=False):
            return _for(translator, piece, kind)
        case nodes.CondExpr(test=test, expr1=then, expr2=None):
            return f"({_piece(translator, then, kind, False)} if {translator.test(test)} else '')"
        # What is already escaped for this place is not escaped again.
        case nodes.Filter(name="urlencode") if kind == "url":
            return translator.call(piece, escaping.url_encoded, piece)
        case nodes.Filter(name="e" | "escape") if kind == "xml":
            return translator.code(piece)
        case nodes.Expr():
            return translator.call(piece, _ESCAPES[kind], piece)
    raise translator.invalid(
        piece, "this tag is not available", "a template has `if`, `for`, `set` and `raw`"
    )


def _if(translator: Translator, node: nodes.If, kind: str) -> str:
    def block(body: list[nodes.Node]) -> str:
        # In Jinja such a name would outlive the `if`. Here it would not, so it is refused.
        if any(isinstance(piece, nodes.Assign) for piece in body):
            fix = "set the name before it, as `{% set rate = 21 if body.vat else 0 %}`"
            raise translator.invalid(node, "`set` cannot stand directly inside `if`", fix)
        return text_code(translator, flatten(body), kind)

    cases = "".join(
        f"{block(case.body)} if {translator.test(case.test)} else " for case in (node, *node.elif_)
    )
    return f"({cases}{block(node.else_)})"


def loop_over(translator: Translator, each: nodes.Node, name: str) -> tuple[str, Local, dict[str, Local]]:
    """The code of the list, the item's variable, and the names known inside the loop."""
    parts = translator.parts(each)
    item = Local(translator.program.variable(), (*parts, "*") if parts else ())
    listed = translator.call(each, values.items, each)
    translator.note_usage(each, "list")
    return listed, item, translator.local | {name: item}


def counting(translator: Translator, written: object) -> tuple[Local, Callable[[Any], Any]]:
    """The name `loop`, and what makes its values for a loop that is written so."""
    loop = Local(translator.program.variable(), fields=_COUNTERS + _RARE_COUNTERS)
    rare = any(name in repr(written) for name in _RARE_COUNTERS)
    return loop, values.with_whole_loop if rare else values.with_loop


def _for(translator: Translator, node: nodes.For, kind: str) -> str:
    program = translator.program
    if isinstance(node.target, nodes.Name):
        listed, item, local = loop_over(translator, node.iter, node.target.name)
        target = item.variable
    elif node.target.find(nodes.Tuple):
        raise translator.invalid(
            node, "`for` takes names, not pairs of them", "write `for key, value in ...`"
        )
    else:
        listed = translator.call(node.iter, values.unpackable, node.iter)
        unpacked = {name.name: Local(program.variable()) for name in node.target.find_all(nodes.Name)}
        target, local = f"({', '.join(v.variable for v in unpacked.values())},)", translator.local | unpacked
    if node.test:
        each = program.variable()
        test = replace(translator, local=local).test(node.test)
        listed = f"[{each} for {each} in {listed} for {target} in [{each}] if {test}]"
    (loop, with_loop), kept = counting(translator, node.body), program.variable()
    body = text_code(replace(translator, local=local | {"loop": loop}), flatten(node.body), kind)
    rounds = f"{body} for {loop.variable}, {target} in {program.call(with_loop, kept)}"
    repeated = translator.site(node.iter, program.call(values.joined, rounds))
    otherwise = text_code(translator, flatten(node.else_), kind)
    return f"(lambda {kept}: {repeated} if {kept} else {otherwise})({listed})"


def _set(translator: Translator, node: nodes.Assign, rest: list[nodes.Node], kind: str) -> str:
    if not isinstance(node.target, nodes.Name):
        raise translator.invalid(node, "`set` takes one name", "write `{% set name = value %}`")
    code = translator.code(node.node)
    name = Local(translator.program.variable(), translator.parts(node.node), translator.samples(node.node))
    inner = replace(translator, local=translator.local | {node.target.name: name})
    return f"(lambda {name.variable}: {text_code(inner, rest, kind)})({code})"

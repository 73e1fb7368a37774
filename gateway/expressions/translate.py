"""Turns a parsed expression into Python code.

This is the sandbox. `a.b` always becomes `a["b"]`, and a call can name only what filters.py lists, so no
attribute, method or global of Python is in reach. Syntax that has no rule here is refused at load.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.compiler import operators

from gateway.expressions import comparing, numbers, values
from gateway.expressions.comparing import TESTS
from gateway.expressions.errors import Invalid
from gateway.expressions.filters import FILTERS, FUNCTIONS, LIST_FILTERS, METHODS, default_if_needed, format_
from gateway.expressions.labels import label
from gateway.expressions.program import Program, Site
from gateway.expressions.source import Path, Text, Usage, fill, unfilled
from gateway.util.spelling import nearest

Parts = tuple[str | int, ...]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": numbers.add,
    "-": numbers.subtract,
    "*": numbers.multiply,
    "/": numbers.divide,
    "//": numbers.floor_divide,
    "%": numbers.remainder,
    "**": numbers.power,
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": comparing.equal,
    "ne": comparing.unequal,
    "lt": comparing.less,
    "lteq": comparing.at_most,
    "gt": comparing.greater,
    "gteq": comparing.at_least,
    "in": comparing.within,
    "notin": comparing.outside,
}
# Filters that take the name of a filter or test: which argument it is, and what it may name.
_NAMING: dict[str, tuple[int, Mapping[str, Any]]] = {
    "map": (0, FILTERS),
    "select": (0, TESTS),
    "reject": (0, TESTS),
    "selectattr": (1, TESTS),
    "rejectattr": (1, TESTS),
}


class Local(NamedTuple):
    """A name given by a loop or `set`: its Python variable, and the path it stands for, if it has one."""

    variable: str
    parts: Parts = ()


@dataclass
class Translator:
    program: Program
    source: Text
    tables: Mapping[str, Any]
    paths: list[Path] = field(default_factory=list)
    local: dict[str, Local] = field(default_factory=dict)
    condition: bool = False
    # The `omit` nodes, by id, that stand where a mapping can leave a key out.
    omissions: frozenset[int] = frozenset()

    def code(self, node: nodes.Node) -> str:
        program = self.program
        match node:
            case nodes.Const(value=value):
                return program.constant(self.filled(value))
            case nodes.Name() | nodes.Getattr() | nodes.Getitem():
                return self._path(node)
            case nodes.List(items=items) | nodes.Tuple(items=items):
                return f"[{', '.join(map(self.code, items))}]"
            case nodes.Dict(items=pairs):
                return f"{{{', '.join(f'{self.code(p.key)}: {self.code(p.value)}' for p in pairs)}}}"
            case nodes.CondExpr(test=test, expr1=then, expr2=otherwise):
                return f"({self.code(then)} if {self.test(test)} else {otherwise and self.code(otherwise)})"
            case nodes.Or(left=left, right=right) if self.condition:
                return program.either(self.code(left), self.code(right))
            case nodes.And() | nodes.Or():
                return f"({self.code(node.left)} {node.operator} {self.code(node.right)})"
            case nodes.Not(node=inner):
                return f"(not {self.test(inner)})"
            case nodes.UnaryExpr(node=inner):
                return self.call(node, numbers.negate if node.operator == "-" else numbers.number, inner)
            case nodes.BinExpr():
                return self._arithmetic(node)
            case nodes.Concat(nodes=pieces):
                return f"({' + '.join(self.call(piece, values.text, piece) for piece in pieces)})"
            case nodes.Compare():
                return self._compare(node)
            case nodes.Filter() | nodes.Test() | nodes.Call():
                return self._named_call(node)
        raise self.invalid(node, "this syntax is not available in an expression", "use a `python` step")

    def test(self, node: nodes.Node) -> str:
        """Code for whether a node holds, where only that is asked of it."""
        match node:
            case nodes.Or(left=left, right=right) if self.condition:
                return self.program.either(self.test(left), self.test(right))
            case nodes.And() | nodes.Or():
                return f"({self.test(node.left)} {node.operator} {self.test(node.right)})"
            case nodes.Compare() | nodes.Test() | nodes.Not():
                return self.code(node)
        return self.program.call(values.holds, self.code(node))

    def call(self, about: nodes.Node, function: Callable[..., Any], *arguments: nodes.Node) -> str:
        return self.site(about, self.program.call(function, *map(self.code, arguments)))

    def site(self, node: nodes.Node, code: str, *, is_path: bool = False) -> str:
        return self.program.site(
            code, Site(unfilled(label(node)), self.source.place_at(node.lineno), is_path)
        )

    def invalid(self, node: nodes.Node, message: str, fix: str) -> Invalid:
        return Invalid(unfilled(message), fix, place=self.source.place_at(node.lineno))

    def filled(self, value: Any) -> Any:
        return fill(value, self.source.inserts) if isinstance(value, str) else value

    def parts(self, node: nodes.Node) -> Parts:
        """The path from the scope that a node stands for; () if it is not a plain path."""
        root, keys = self._split(node)
        if not isinstance(root, nodes.Name):
            return ()
        if root.name in self.local:
            start = self.local[root.name].parts
            return (*start, *keys) if start else ()
        return (root.name, *keys) if self._in_scope(root) else ()

    def origin(self, node: nodes.Node) -> Parts:
        """The path that gives a node its value, also through `default` and `or`."""
        match node:
            case nodes.Filter(name="default" | "d", node=nodes.Node() as inner) | nodes.Or(left=inner):
                return self.origin(inner)
        return self.parts(node)

    def note_usage(self, node: nodes.Node, usage: Usage) -> None:
        if parts := self.origin(node):
            self.paths.append(Path(parts, self.source.place_at(node.lineno), usage))

    def _in_scope(self, name: nodes.Name) -> bool:
        return name.name not in (*self.local, *self.source.inserts, "null", "omit", "tables")

    def _split(self, node: nodes.Node) -> tuple[nodes.Node, Parts]:
        """What a path starts from, and the keys after it that are known now."""
        match node:
            case nodes.Getattr(node=inner, attr=key) | nodes.Getitem(node=inner, arg=nodes.Const(value=key)):
                if type(key) in (str, int):
                    root, keys = self._split(inner)
                    return root, (*keys, self.filled(key))
        return node, ()

    def _path(self, node: nodes.Node, *, may_miss: bool = False) -> str:
        root, keys = self._split(node)
        if parts := self.parts(node):
            self.paths.append(Path(parts, self.source.place_at(node.lineno)))
        if keys and (isinstance(root, nodes.Const) or label(root) == "null"):
            raise self.invalid(
                node, "a fixed value has no fields", "start a path with a name, such as `body`"
            )
        if not isinstance(root, nodes.Name):
            code = self._subscript(root) if isinstance(root, nodes.Getitem) else self.code(root)
        elif self._in_scope(root):
            code, keys = "scope", (root.name, *keys)
        else:
            code = self._given_name(root, keys)
        if may_miss:
            return self.program.call(values.dig, code, *map(repr, keys))
        return self.site(node, code + "".join(f"[{key!r}]" for key in keys), is_path=True) if keys else code

    def _given_name(self, node: nodes.Name, keys: Parts) -> str:
        if node.name in self.local:
            return self.local[node.name].variable
        if node.name == "tables":
            if keys and keys[0] not in self.tables:
                fix = nearest(str(keys[0]), self.tables, "tables") if self.tables else "add it under `tables`"
                raise self.invalid(node, f"the route has no table `{keys[0]}`", fix)
            return self.program.constant(self.tables)
        if node.name == "omit":
            if id(node) not in self.omissions:
                fix = "use it for a key's whole value in a mapping, as `{{ body.note | default(omit) }}`"
                raise self.invalid(node, "`omit` has nothing to leave out here", fix)
            return self.program.constant(values.OMIT)
        if node.name == "null":
            return "None"
        # A `${NAME}` outside quotes: one value, never code.
        value = self.source.inserts[node.name]
        return self.program.constant(
            {"true": True, "false": False}.get(value, numbers.to_number(value, value))
        )

    def _subscript(self, node: nodes.Getitem) -> str:
        container, key = self.code(node.node), node.arg
        if isinstance(key, nodes.Neg) or label(key).startswith("loop."):
            self.note_usage(node.node, "list")
        if isinstance(key, nodes.Slice):
            bounds = (self.code(bound) if bound else "" for bound in (key.start, key.stop, key.step))
            return self.site(
                node, self.program.call(values.text_or_items, container) + f"[{':'.join(bounds)}]"
            )
        return self.site(node, self.program.call(values.item, container, self.code(key)), is_path=True)

    def _or_missing(self, node: nodes.Node) -> str:
        if isinstance(self._split(node)[0], nodes.Name):
            return self._path(node, may_miss=True)
        return self.program.or_missing(self.code(node))

    def _arithmetic(self, node: nodes.BinExpr) -> str:
        left, right = node.left, node.right
        # Only text that the author wrote is repeated or used as a format. A message's "3" * 2 is 6.
        if node.operator == "*" and (_is_text(left) or _is_text(right)):
            return self.call(node, numbers.repeat, *((left, right) if _is_text(left) else (right, left)))
        if node.operator == "%" and _is_text(left):
            return self.call(
                node, format_, left, *(right.items if isinstance(right, nodes.Tuple) else [right])
            )
        return self.call(node, _OPERATORS[node.operator], left, right)

    def _compare(self, node: nodes.Compare) -> str:
        left, tests = node.expr, []
        for operand in node.ops:
            if operand.op in ("eq", "ne") and _is_word(operand.expr):
                tests.append(f"{self.code(left)} {operators[operand.op]} {self.code(operand.expr)}")
            else:
                tests.append(self.call(node, _COMPARISONS[operand.op], left, operand.expr))
            left = operand.expr
        return f"({' and '.join(tests)})"

    def _named_call(self, node: nodes.Filter | nodes.Test | nodes.Call) -> str:
        table: Mapping[str, Callable[..., Any]]
        subject: nodes.Node | None = node.node
        match node:
            case nodes.Filter(name=name):
                noun, table = "filter", FILTERS
            case nodes.Test(name=name):
                noun, table = "test", TESTS
            case nodes.Call(node=nodes.Getattr(node=subject, attr=name)):
                noun, table = "method", METHODS
            case _:
                noun, table, name, subject = "function", FUNCTIONS, label(node.node or node), None
        if name == "safe":
            raise self.invalid(node, "there is no `safe`: a value never becomes markup", "remove it")
        if name not in table:
            raise self.invalid(node, f"there is no {noun} `{name}`", nearest(name, table, f"{noun}s"))
        self._check_arguments(node, name, table[name], subject is not None)
        arguments = []
        if subject is not None:
            tolerant = name in ("default", "d", "defined", "undefined")
            arguments.append(self._or_missing(subject) if tolerant else self.code(subject))
            if noun == "filter" and (name in LIST_FILTERS or name in ("length", "count")):
                self.note_usage(subject, "list" if name in LIST_FILTERS else "list_or_text")
        arguments += map(self.code, node.args)
        arguments += (f"{keyword.key}={self.code(keyword.value)}" for keyword in node.kwargs)
        function = table[name]
        if name in ("default", "d") and node.args and not isinstance(node.args[0], nodes.Const):
            function, arguments[1] = default_if_needed, f"lambda: {arguments[1]}"
        return self.site(node, self.program.call(function, *arguments))

    def _check_arguments(self, node: Any, name: str, function: Callable[..., Any], has_subject: bool) -> None:
        signature = inspect.signature(function)
        try:
            signature.bind(*[None] * (has_subject + len(node.args)), **{k.key: None for k in node.kwargs})
            fits = not (node.dyn_args or node.dyn_kwargs or (name == "map" and not node.args + node.kwargs))
        except TypeError:
            fits = False
        if not fits:
            takes = ", ".join(
                f"{p.name}=..." if p.kind is p.KEYWORD_ONLY else p.name
                for p in list(signature.parameters.values())[has_subject:]
            )
            raise self.invalid(node, f"`{name}` does not take these arguments", f"write `{name}({takes})`")
        if name in _NAMING and len(node.args) > _NAMING[name][0]:
            position, table = _NAMING[name]
            if (named := getattr(node.args[position], "value", None)) not in table:
                fix = nearest(str(named), table, "names")
                raise self.invalid(node, f"`{name}` needs the name of a filter or test, in quotes", fix)


def _is_text(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)


def _is_word(node: nodes.Node) -> bool:
    """Text without a digit, which no number or date can equal: Python's own `==` is enough for it."""
    return isinstance(node, nodes.Const) and _is_text(node) and not any(map(str.isdigit, node.value))

"""How an error names a part of an expression. Quoted text is left out, as it may be a secret."""

from jinja2 import nodes
from jinja2.compiler import operators


def label(node: nodes.Node) -> str:
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Getattr(node=inner, attr=key):
            return f"{label(inner)}.{key}"
        case nodes.Getitem(node=inner, arg=key):
            return f"{label(inner)}[{repr(key.value) if isinstance(key, nodes.Const) else label(key)}]"
        case nodes.Const(value=value) if not isinstance(value, str):
            return str(value)
        case nodes.Filter(node=inner, name=name) if inner:
            return f"{_operand(inner)} | {name}"
        case nodes.Test(node=inner, name=name):
            return f"{_operand(inner)} is {name}"
        case nodes.Call(node=inner):
            return f"{label(inner)}()"
        case nodes.BinExpr(left=left, right=right):
            return f"{_operand(left)} {node.operator} {_operand(right)}"
        case nodes.UnaryExpr(node=inner):
            return f"{node.operator.replace('not', 'not ')}{_operand(inner)}"
        case nodes.Compare(expr=left, ops=operands):
            return " ".join([label(left), *(f"{operators[o.op]} {label(o.expr)}" for o in operands)])
        case nodes.Concat(nodes=pieces):
            return " ~ ".join(map(label, pieces))
        case nodes.CondExpr(expr1=then, expr2=otherwise):
            return f"{label(then)} if ..." + (f" else {label(otherwise)}" if otherwise else "")
    return "..."


def _operand(node: nodes.Node) -> str:
    return (
        f"({label(node)})" if isinstance(node, nodes.BinExpr | nodes.Concat | nodes.CondExpr) else label(node)
    )

"""The writes of a statement that its plan does not show, restated as statements whose plan does.

EXPLAIN leaves out the rows of a multi-row VALUES, the actions of a MERGE, and ON CONFLICT DO UPDATE.
What is restated here is only ever explained, never run.
"""

import re
from collections.abc import Iterator
from itertools import chain

from gateway.util.sqltext import tokens

_MERGE = re.compile(
    r"merge\s+into\s+(?:only\s+)?(?P<target>(?P<table>\S+).*?)\busing\b(?P<source>.*)\bon\b", re.DOTALL
)
_NEXT_ACTION = r"(?=\bwhen\s+(?:not\s+)?matched\b|\breturning\b|$)"
_MERGE_UPDATE = re.compile(rf"\bthen\s+update\s+set\b(?P<set>.*?){_NEXT_ACTION}", re.DOTALL)
_MERGE_INSERT = re.compile(r"\bthen\s+insert\b(?P<columns>[^(]*?(?:\(_*\)[^(]*?)?)\bvalues\s*\((?P<row>_*)\)")
_UPSERT = re.compile(
    r"insert\s+into\s+(?P<target>(?P<table>[^\s(]+)(?:\s+as\s+[^\s(]+)?).*"
    r"\bdo\s+update\s+set\b(?P<set>.*?)(?=\bwhere\b|\breturning\b|$)",
    re.DOTALL,
)
_ROWS = re.compile(r"values\s*(\(_*\)(?:\s*,\s*\(_*\))+)")


def hidden_writes(sql: str) -> list[str]:
    """For SQL with no comment and no `:name` left in it. Empty if its own plan shows all."""
    actions = list(_actions(sql))
    return list(dict.fromkeys(chain(actions, *map(_row_by_row, (sql, *actions)))))


def _outline(sql: str) -> str:
    """Of the same length, in lower case, and with `_` for all that is quoted or inside brackets."""
    pieces, depth = [], 0
    for kind, token in tokens(sql):
        depth -= token == ")"
        shown = depth == 0 and kind != "quoted" and token.isascii()
        pieces.append(token.lower() if shown else "_" * len(token))
        depth += token == "("
    return "".join(pieces)


def _actions(sql: str) -> Iterator[str]:
    outline = _outline(sql)

    def text(match: re.Match[str], group: str) -> str:
        return sql[slice(*match.span(group))]

    if merge := _MERGE.search(outline):
        common, source = sql[: merge.start()], text(merge, "source")  # `common` is the WITH clause
        for update in _MERGE_UPDATE.finditer(outline):
            yield f"{common} update {text(merge, 'target')} set {text(update, 'set')} from {source}"
        for insert in _MERGE_INSERT.finditer(outline):
            row = "".join("null" if t.lower() == "default" else t for _, t in tokens(text(insert, "row")))
            into = f"{text(merge, 'table')} {text(insert, 'columns')}"
            yield f"{common} insert into {into} select {row} from {source}"
    elif upsert := _UPSERT.search(outline):
        change = f"update {text(upsert, 'target')} set {text(upsert, 'set')}"
        yield f"{sql[: upsert.start()]} {change} from {text(upsert, 'table')} excluded"
    # Those in a WITH clause.
    for inner in re.finditer(r"\b(?:as|materialized)\s*\((_+)\)", outline):
        yield from _actions(sql[slice(*inner.span(1))])


def _row_by_row(sql: str) -> Iterator[str]:
    """Once for each row of a multi-row VALUES, with that row alone in it."""
    at = 0
    for _, token in tokens(sql):
        if token.lower() == "values" and (rows := _ROWS.match(_outline(sql[at:]))):
            before, after = sql[: at + rows.start(1)], sql[at + rows.end(1) :]
            for row in re.finditer(r"\(_*\)", rows[0]):
                yield before + sql[at + row.start() : at + row.end()] + after
        at += len(token)

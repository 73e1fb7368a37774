"""How many decimal places a statement keeps of each number that it stores.

PostgreSQL rounds 19.999 into a `numeric(10,2)` column without a word, and a parameter's type does not
show that scale. Two plans do. In one, each parameter is a mark that shows where it is stored as it is.
In the other it is null, which the planner writes with the column's type.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import asyncpg

from gateway.model import jsontext
from gateway.util.sqltext import Statement
from gateway.util.sqlwrites import hidden_writes

_HAS_PLAN = ("insert", "update", "merge", "with")
_MARK = re.compile(r"\(current_setting\('gateway\.p(\d+)'::text, true\)\)::numeric(?:\[\])?")
_ROUNDING_TYPE = re.compile(r"(?:numeric\(\d+,(-?\d+)\)|integer|bigint|smallint)(?:\[\])?")
_UNDER_DOMAIN = """
select pg_catalog.format_type(typbasetype, typtypmod) from pg_catalog.pg_type
where oid = pg_catalog.to_regtype($1) and typtype = 'd'
"""


async def places_kept(
    connection: Any, statement: Statement, types: dict[str, str], left: Callable[[], float]
) -> dict[str, int]:
    """By parameter, for those that would be rounded. Nothing is run."""
    has_number = not {"numeric", "numeric[]"}.isdisjoint(types.values())
    if statement.verb not in _HAS_PLAN or statement.only_reads or not has_number:
        return {}

    names = statement.names
    marks = {name: f"(current_setting('gateway.p{n}', true)::{types[name]})" for n, name in enumerate(names)}
    sql, planner = statement.filled(marks), _Planner(connection, left)
    found = await planner.rounded(sql)
    if restated := hidden_writes(sql):
        await connection.execute("savepoint gateway_scale", timeout=left())
        for write in restated:
            try:
                found += await planner.rounded(write)
            except (asyncpg.SyntaxOrAccessError, asyncpg.DataError):
                # It is our restating that fails, which must not fail the user's statement.
                await connection.execute("rollback to gateway_scale", timeout=left())
        await connection.execute("release gateway_scale", timeout=left())
    # Of a parameter that is stored twice, the fewest places come last.
    return {names[number]: places for number, places in sorted(found, reverse=True)}


@dataclass
class _Planner:
    connection: Any
    left: Callable[[], float]

    async def rounded(self, sql: str) -> list[tuple[int, int]]:
        """The number of each mark that is stored as it is in a column that rounds, and the places kept."""
        marks = [_MARK.fullmatch(value) for value in await self._stored(sql)]
        if not any(marks):
            return []
        for mark in filter(None, marks):
            sql = sql.replace(f"current_setting('gateway.p{mark[1]}', true)", "null")
        return [
            (int(mark[1]), places)
            for mark, null in zip(marks, await self._stored(sql), strict=False)
            if mark and (places := await self._places(null)) is not None
        ]

    async def _stored(self, sql: str) -> list[str]:
        explain = f"explain (verbose, costs off, format json) {sql}"
        plan = await self.connection.fetchval(explain, timeout=self.left())
        return list(_stored(jsontext.loads(plan)[0]["Plan"]))

    async def _places(self, null: str) -> int | None:
        kind = null.removeprefix("NULL::") if null.startswith("NULL::") else None
        while kind and kind != "numeric":
            if rounding := _ROUNDING_TYPE.fullmatch(kind):
                return int(rounding[1] or 0)
            kind = await self.connection.fetchval(_UNDER_DOMAIN, kind, timeout=self.left())
        return None


def _stored(node: dict[str, Any], is_written: bool = False) -> Iterator[str]:
    """The values that a plan writes to tables, in the order of their columns."""
    if node.get("Operation") == "Merge":  # its input is the source, and not what is written
        return
    if is_written and "Output" in node:
        yield from node["Output"]
        is_written = False
    writes = is_written or node["Node Type"] == "ModifyTable"
    for child in node.get("Plans", ()):
        yield from _stored(child, writes and child["Parent Relationship"] in ("Outer", "Member"))

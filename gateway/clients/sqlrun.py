"""One statement for many messages, inside a transaction that the caller holds.

No named statement and no session setting is used, so it works through PgBouncer in transaction mode.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gateway.clients.calls import TOO_LARGE, CallError, Rows, wrong_count
from gateway.clients.sqlscale import places_kept
from gateway.clients.sqlvalues import Writer, as_printed, column_value, unrounded, writer_for
from gateway.model.failures import Category
from gateway.util.sqltext import Statement, main_clause

MAX_ROWS = 10_000
_SCALES_KEPT_FOR = 1.0  # seconds: a column's new scale does not show in its parameter's type

# A domain's base type is used: a cast to a domain over varchar(5) would cut longer text without a word.
_BASE_TYPE = """
with recursive chain as (
    select oid, typbasetype from pg_catalog.pg_type where oid = $1
    union all
    select t.oid, t.typbasetype from pg_catalog.pg_type t join chain on t.oid = chain.typbasetype
)
select pg_catalog.format_type(t.oid, -1), t.typname::text, element.typname::text
from chain join pg_catalog.pg_type t using (oid)
left join pg_catalog.pg_type element on element.oid = t.typelem and t.typcategory = 'A'
where chain.typbasetype = 0
"""

# A role that has the name of the gateway's schema searches that first, and its `jobs` or `audit` would
# be ours. This gives the search path with that schema last; no row if there is nothing to change.
_PATH_WITH_OURS_LAST = """
select string_agg(quote_ident(name), ', ' order by ours, place)
from unnest(current_schemas(false)) with ordinality as path (name, place), lateral (
    select name = current_user and to_regclass(quote_ident(name) || '.dedupe_claims') is not null
) as found (ours)
having bool_or(ours)
"""


class _Parameter(NamedTuple):
    name: str
    cast: str
    write: Writer


class Runner:
    def __init__(self, statement: Statement, fetch: bool, expect_rows: int | None) -> None:
        self._statement, self.fetch, self._expected = statement, fetch, expect_rows
        self._described = statement.numbered()
        self._oids: list[int] | None = None
        self._search_path: str | None = None  # empty if the role's own will do
        self._sql = ""
        self._parameters: list[_Parameter] = []
        self._scaled: list[_Parameter] = []  # the same, refusing what its column would round
        self._scaled_until = 0.0
        self._is_plain_write = statement.verb in ("insert", "update", "delete")

    async def run(
        self, connection: Any, messages: Sequence[dict[str, Any]], left: Callable[[], float]
    ) -> list[Rows | CallError]:
        """A result for each message. One that failed here wrote nothing, so the rest may be committed.

        Raises CallError, or the driver's error, when the transaction must be rolled back.
        `left` gives the seconds that remain.
        """
        if self._search_path is None:
            self._search_path = await connection.fetchval(_PATH_WITH_OURS_LAST, timeout=left()) or ""
        if self._search_path:
            await connection.execute(f"set local search_path = {self._search_path}", timeout=left())
        # Asked each time, so that a column's new type takes effect before it can round a value.
        described = await connection.prepare(self._described, name="", timeout=left())
        await self._plan(connection, [parameter.oid for parameter in described.get_parameters()], left)
        sql, bound = self._sql, [_bind(values, self._scaled) for values in messages]
        rows = [row for row in bound if not isinstance(row, CallError)]
        results: Sequence[Rows | CallError]
        if not rows:
            results = []
        elif self.fetch:
            columns = [(column.name, column.type.name) for column in described.get_attributes()]
            sql = self._selecting(sql, columns) if columns else sql
            results = [await self._fetch(connection, sql, row, columns, left) for row in rows]
        elif self._expected is None:
            await connection.executemany(sql, rows, timeout=left())
            results = [Rows()] * len(rows)
        elif self._is_plain_write:
            # A pipeline reports no row counts, so each statement returns its own.
            returning = "" if self._statement.returning else " returning 1"
            counting = f"with gateway_touched as ({sql}{returning}) select count(*) from gateway_touched"
            counts = await connection.fetchmany(counting, rows, timeout=left())
            results = [self._checked(Rows(count)) for (count,) in counts]
        else:
            results = [self._checked(Rows(await _execute(connection, sql, row, left))) for row in rows]
        ran = iter(results)
        return [row if isinstance(row, CallError) else next(ran) for row in bound]

    async def _plan(self, connection: Any, oids: list[int], left: Callable[[], float]) -> None:
        """Bring the casts in the SQL, and the way that each value is written, in line with the columns."""
        if oids != self._oids:
            parameters = []
            for name, oid in zip(self._statement.names, oids, strict=True):
                cast, type_name, element = await connection.fetchrow(_BASE_TYPE, oid, timeout=left())
                write = writer_for(type_name, element)
                if "money" in (type_name, element):
                    # By way of numeric, since what `.` means in money's text depends on the server's locale.
                    cast = f"{cast.replace('money', 'numeric')}::{cast}"
                    places = await connection.fetchval("select scale(0::money::numeric)", timeout=left())
                    write = unrounded(write, places)
                parameters.append(_Parameter(name, cast, write))
            self._sql = self._statement.numbered({name: cast for name, cast, _ in parameters})
            self._oids, self._parameters, self._scaled_until = oids, parameters, 0.0
        if time.monotonic() >= self._scaled_until:
            parameters = self._parameters
            types = {name: cast for name, cast, _ in parameters}
            places = await places_kept(connection, self._statement, types, left)
            self._scaled = [
                each._replace(write=unrounded(each.write, places[each.name])) if each.name in places else each
                for each in parameters
            ]
            self._scaled_until = time.monotonic() + _SCALES_KEPT_FOR

    def _selecting(self, sql: str, columns: list[tuple[str, str]]) -> str:
        names = [f"c{number}" for number in range(len(columns))]
        selected = [as_printed(name, kind) for name, (_, kind) in zip(names, columns, strict=True)]
        result, select = f"gateway_result ({', '.join(names)})", f"select {', '.join(selected)} from"
        if self._statement.only_reads:
            return f"{select} ({sql}) as {result} limit {MAX_ROWS + 1}"
        if selected == names:
            return sql
        if self._statement.verb in ("call", "execute", "fetch"):
            problem = (
                "the statement returns a type that the driver may misread; make it text, or use a function"
            )
            raise CallError(Category.CONFIGURATION, "0A000", problem)
        # A WITH that writes cannot stand inside another, so ours is added to it.
        start = main_clause(sql) if self._statement.verb == "with" else 0
        return f"{sql[:start] + ',' if start else 'with'} {result} as ({sql[start:]}) {select} gateway_result"

    async def _fetch(
        self,
        connection: Any,
        sql: str,
        row: list[str | None],
        columns: list[tuple[str, str]],
        left: Callable[[], float],
    ) -> Rows | CallError:
        if not columns:
            return self._checked(Rows(await _execute(connection, sql, row, left)))
        records = await connection.fetch(sql, *row, timeout=left())
        if len(records) > MAX_ROWS:
            raise CallError(Category.REJECTED, TOO_LARGE, f"the statement returned over {MAX_ROWS} rows")
        rows = [
            {name: column_value(value, kind) for (name, kind), value in zip(columns, record, strict=True)}
            for record in records
        ]
        return self._checked(Rows(len(rows), rows))

    def _checked(self, rows: Rows) -> Rows | CallError:
        if self._expected is None or rows.count == self._expected:
            return rows
        error = wrong_count(rows.count or 0, self._expected)
        # With WITH or a function in it, even a statement that counts no row may have written some.
        if rows.count or not self._is_plain_write:
            raise error
        return error


async def _execute(connection: Any, sql: str, row: list[str | None], left: Callable[[], float]) -> int:
    count = (await connection.execute(sql, *row, timeout=left())).rpartition(" ")[2]
    return int(count) if count.isdigit() else 0


def _bind(values: dict[str, Any], parameters: list[_Parameter]) -> list[str | None] | CallError:
    row: list[str | None] = []
    for name, type_name, write in parameters:
        value = values[name]
        try:
            row.append(None if value is None else write(value))
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            problem = f"the value of `:{name}` does not fit the type {type_name}"
            detail = str(error)[:1000] if isinstance(error, ValueError | TypeError) else ""
            return CallError(Category.REJECTED, "22P02", problem, detail=detail)
    return row

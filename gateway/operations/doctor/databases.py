"""PostgreSQL: the store, and the databases that routes read and write."""

from collections.abc import AsyncIterator

from pydantic import SecretStr

from gateway.config import Project, read_project
from gateway.config.models.route import Route
from gateway.operations.doctor.findings import Finding, not_let_in
from gateway.store import Database
from gateway.store.migrate import pending
from gateway.store.outbox import quoted
from gateway.util.errors import InvalidInput, StoreUnreachable

_OLDEST = 15

_SERVER = """
SELECT current_setting('server_version') AS version,
    current_setting('server_version_num')::int / 10000 AS major,
    current_setting('fsync') = 'on' AS fsync,
    current_setting('transaction_read_only') = 'on' AS read_only, pg_is_in_recovery() AS standby,
    quote_ident(current_user) AS role, ours.oid IS NOT NULL AS has_schema,
    coalesce(has_schema_privilege(ours.oid, 'USAGE'), true) AS may_enter,
    coalesce(has_schema_privilege(ours.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE'))
        AND NOT EXISTS (
            SELECT FROM pg_class WHERE relnamespace = ours.oid AND NOT pg_has_role(relowner, 'USAGE')
        ) AS may_migrate,
    EXISTS (
        SELECT FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
        WHERE relnamespace = ours.oid AND CASE
            WHEN relkind IN ('r', 'v') THEN NOT has_table_privilege(oid, needed)
            WHEN relkind = 'S' THEN NOT has_sequence_privilege(oid, 'USAGE') END
    ) AS lacks_rights
FROM (SELECT) AS one LEFT JOIN pg_namespace AS ours ON nspname = $1
"""
# By the catalog, since naming a table in a schema that the role may not enter is an error.
_OUTBOX = """
SELECT quote_ident(current_user) AS role, has_schema_privilege(relnamespace, 'USAGE')
    AND has_table_privilege(pg_class.oid, 'SELECT') AND has_table_privilege(pg_class.oid, 'DELETE') AS allowed
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = $2 AND (nspname = $1 OR ($1 = '' AND pg_table_is_visible(pg_class.oid)))
"""


async def check_store(database: Database) -> AsyncIterator[Finding]:
    def problem(text: str, fix: str) -> Finding:
        return Finding("problem", "PostgreSQL", text, fix)

    [server] = await database.fetch(_SERVER, database.namespace)
    schema, role, version = database.schema, server["role"], server["version"].split()[0]
    if server["major"] < _OLDEST:
        yield problem(f"version {version} is too old", f"upgrade to {_OLDEST} or later")
    else:
        yield Finding("ok", "PostgreSQL", f"connected; version {version}")
    if not server["fsync"]:
        yield problem("fsync is off, so a crash can lose parked messages", "set fsync = on")

    if server["standby"]:
        yield problem("it is a read-only standby", "name the primary in GATEWAY_DATABASE_URL")
    elif server["read_only"]:
        yield problem("it takes no writes", "set default_transaction_read_only = off for the role")
    elif server["lacks_rights"] or not server["may_enter"]:
        yield problem(
            f"the role may not read and write all that is in the schema {schema}",
            f"have its owner run: GRANT USAGE ON SCHEMA {schema} TO {role}; "
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}; "
            f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}",
        )
    elif not (missing := await pending(database)):
        yield Finding("ok", "PostgreSQL", "the tables are up to date, and the role may write to them")
    elif server["may_migrate"]:
        yield Finding("ok", "PostgreSQL", f"migrations to apply: {len(missing)}; `gateway run` does that")
    else:
        yield problem(
            f"migrations to apply: {len(missing)}, and the role may not apply them",
            f"run `gateway migrate` as the owner of the schema {schema}"
            if server["has_schema"]
            else f"have an administrator run: CREATE SCHEMA {schema} AUTHORIZATION {role}",
        )


async def check_route_databases(project: Project, store: Database | None) -> AsyncIterator[Finding]:
    """Statements are not tried, since trying one could act."""
    # `project` may hold stand-ins for unset variables, and those must not be connected to.
    filled = read_project(project.root)[0].routes
    for route in project.routes.values():
        lookups = (step.enrich.postgres for step in route.all_steps if step.enrich)
        calls = (*(branch.postgres for branch in route.to), *lookups)
        for url in dict.fromkeys(call.url for call in calls if call):
            yield await _check_at(url, route, None) if route.name in filled else _unfilled(route)
        if (outbox := route.from_.outbox) and outbox.url:
            yield (
                await _check_at(outbox.url, route, outbox.table) if route.name in filled else _unfilled(route)
            )
        elif outbox and store:
            yield await _check_outbox(store, f"route {route.name}", outbox.table)


def _unfilled(route: Route) -> Finding:
    text = "its database is not checked, as a variable or secret file of the route is missing here"
    return Finding("warning", f"route {route.name}", text, "set the variables that `gateway check` names")


async def _check_at(url: SecretStr, route: Route, outbox: str | None) -> Finding:
    subject = f"route {route.name}"
    try:
        database = Database(url.get_secret_value(), "")
        try:
            if outbox:
                return await _check_outbox(database, subject, outbox)
            await database.fetchval("SELECT 1")
        finally:
            await database.close()
    except InvalidInput:
        fix = "write postgresql://user:password@host:5432/database, with the password percent-encoded"
        return Finding("problem", subject, "the `url` of its database cannot be used", fix)
    except StoreUnreachable as error:
        found = not_let_in(subject, error, "the route's `url`")
        return Finding("problem", subject, found.text, found.fix)
    return Finding("ok", subject, f"its database at {database.address} lets it in")


async def _check_outbox(database: Database, subject: str, table: str) -> Finding:
    schema, _, name = table.rpartition(".")
    if (found := await database.fetchrow(_OUTBOX, schema, name)) is None:
        fix = f"run what `gateway outbox ddl --table {table}` prints"
        return Finding("problem", subject, f"its outbox table `{table}` does not exist", fix)
    if not found["allowed"]:
        fix = f"GRANT SELECT, DELETE ON {quoted(table)} TO {found['role']}"
        fix += f'; GRANT USAGE ON SCHEMA "{schema}" TO {found["role"]}' if schema else ""
        return Finding("problem", subject, f"the role may not empty its outbox table `{table}`", fix)
    return Finding("ok", subject, f"the role may empty its outbox table `{table}`")

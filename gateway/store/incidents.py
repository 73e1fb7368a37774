"""Incidents. The alerting job writes the record; operators write the acknowledgement and the silence."""

from collections.abc import Sequence

import msgspec

from gateway.model.incident import Incident
from gateway.store.audit import audit
from gateway.store.database import Connection, Database, Row

_SELECT = (
    "SELECT record, acknowledged_by, acknowledged_at, silenced_by, silenced_until FROM {schema}.incidents"
)
# A silence is for a cause, so it also covers that cause's next incident.
_SAVE = """
INSERT INTO {schema}.incidents (id, key, state, started_at, resolved_at, record, silenced_by, silenced_until)
SELECT $1, $2, $3, $4, $5, $6, silence.* FROM (SELECT) one LEFT JOIN (
    SELECT silenced_by, silenced_until FROM {schema}.incidents
    WHERE key = $2 AND silenced_until > $4 ORDER BY started_at DESC LIMIT 1
) silence ON true
ON CONFLICT (id) DO UPDATE SET state = $3, resolved_at = $5, record = $6
"""
_KEPT_SECONDS = 90 * 86400.0
_decode = msgspec.json.Decoder(Incident).decode


def _incident(row: Row) -> Incident:
    operators = dict(row)
    return msgspec.structs.replace(_decode(operators.pop("record")), **operators)


async def unresolved(database: Database) -> list[Incident]:
    return [
        _incident(row) for row in await database.fetch(f"{_SELECT} WHERE state <> 'resolved' ORDER BY id")
    ]


async def silences(database: Database, now: float) -> dict[str, float]:
    """Until when each key is silenced."""
    rows = await database.fetch(
        "SELECT key, silenced_until FROM {schema}.incidents WHERE silenced_until > $1", now
    )
    return {row[0]: row[1] for row in rows}


async def newest(
    database: Database, states: Sequence[str], limit: int | None, after: tuple[bool, float, str] | None = None
) -> list[Incident]:
    """The open ones first. `after` is the sort key of the last one seen: (is open, started_at, id)."""
    rows = await database.fetch(
        f"{_SELECT} WHERE state = ANY($1) "
        "AND ($3::bool IS NULL OR (state = 'open', started_at, id) < ($3, $4, $5)) "
        "ORDER BY state = 'open' DESC, started_at DESC, id DESC LIMIT $2",
        *(states, limit, *(after or (None, None, None))),
    )
    return [_incident(row) for row in rows]


async def starting_with(database: Database, prefix: str) -> list[Incident]:
    """Two at most, which is enough to tell whether the prefix names one."""
    rows = await database.fetch(f"{_SELECT} WHERE starts_with(id, $1) AND state <> 'pending' LIMIT 2", prefix)
    return [_incident(row) for row in rows]


async def save(database: Database, connection: Connection, incidents: Sequence[Incident]) -> None:
    if incidents:
        await connection.executemany(
            database.sql(_SAVE),
            [(i.id, i.key, i.state, i.started_at, i.resolved_at, msgspec.json.encode(i)) for i in incidents],
        )


async def forget(database: Database, connection: Connection, ids: Sequence[str]) -> None:
    if ids:
        await connection.execute(database.sql("DELETE FROM {schema}.incidents WHERE id = ANY($1)"), ids)


async def purge(database: Database, now: float) -> None:
    await database.execute(
        "DELETE FROM {schema}.incidents WHERE started_at < $1 AND resolved_at < $1", now - _KEPT_SECONDS
    )


async def acknowledge(database: Database, incident: Incident, actor: str, now: float) -> None:
    """The first to acknowledge it stays on record."""
    async with database.transaction() as connection:
        change = (
            "UPDATE {schema}.incidents SET acknowledged_by = $2, acknowledged_at = $3 "
            "WHERE id = $1 AND acknowledged_at IS NULL RETURNING true"
        )
        if await connection.fetchval(database.sql(change), incident.id, actor, now):
            await audit(database, actor, "acknowledge", incident.id, connection=connection)


async def silence(database: Database, incident: Incident, actor: str, now: float, seconds: float) -> None:
    """Replaces any silence of the same cause; 0 seconds ends it."""
    async with database.transaction() as connection:
        change = (
            "UPDATE {schema}.incidents SET silenced_by = $3, silenced_until = $4 "
            "WHERE key = $2 AND (id = $1 OR state <> 'resolved' OR silenced_until > $5)"
        )
        who, until = (actor, now + seconds) if seconds else (None, None)
        await connection.execute(database.sql(change), incident.id, incident.key, who, until, now)
        await audit(database, actor, "silence", incident.id, {"seconds": seconds}, connection=connection)

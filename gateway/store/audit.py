"""The record of who did what. It holds no payload value."""

import getpass
import os
import socket
from datetime import datetime
from typing import Any

from gateway.model import jsontext
from gateway.store.database import SLOW, Connection, Database, Row

_INSERT = "INSERT INTO {schema}.audit (actor, action, subject, detail) VALUES ($1, $2, $3, $4::text::json)"
_ENTRIES = """
SELECT * FROM {schema}.audit
WHERE ($1::text IS NULL OR action = $1) AND ($2::text IS NULL OR actor = $2)
    AND ($3::text IS NULL OR subject = $3 OR strpos((detail -> 'ids')::text, '"' || $3 || '"') > 0)
    AND ($4::timestamptz IS NULL OR at >= $4) AND ($5::bigint IS NULL OR id < $5)
ORDER BY id DESC LIMIT $6
"""


async def audit(
    database: Database,
    actor: str,
    action: str,
    subject: str = "",
    detail: dict[str, Any] | None = None,
    *,
    connection: Connection | None = None,
) -> None:
    """`subject` is a message's id, a route or a job. Give `connection` to commit it with the action."""
    values = (*map(jsontext.showable, (actor, action, subject)), jsontext.dumps(detail or {}).decode())
    if connection is None:
        await database.execute(_INSERT, *values)
    else:
        await connection.execute(database.sql(_INSERT), *values)


async def read_audit(
    database: Database,
    action: str | None,
    actor: str | None,
    subject: str | None,
    since: datetime | None,
    before: int | None,
    most: int | None,
) -> list[Row]:
    return await database.fetch(_ENTRIES, action, actor, subject, since, before, most, timeout=SLOW)


async def is_audited(database: Database, action: str, subject: str) -> bool:
    query = "SELECT true FROM {schema}.audit WHERE subject = $1 AND action = $2"
    return bool(await database.fetchval(query, subject, action))


def local_actor() -> str:
    """Who runs this command."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user need not have a name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"

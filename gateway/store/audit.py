"""The record of who did what. It holds no payload value."""

import getpass
import os
import socket
from typing import Any

from gateway.model import jsontext
from gateway.store.database import Connection, Database

_INSERT = "INSERT INTO {schema}.audit (actor, action, subject, detail) VALUES ($1, $2, $3, $4::text::json)"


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


def local_actor() -> str:
    """Who runs this command."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user need not have a name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"

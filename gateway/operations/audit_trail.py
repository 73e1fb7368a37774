"""The audit trail: reading it, and the entries that several operations write."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from gateway.model import jsontext
from gateway.operations.context import OperatorContext
from gateway.operations.filters import full_ids, read_time
from gateway.operations.paging import Page, page_of, rows_to_fetch
from gateway.store import Connection, audit
from gateway.store.audit import is_audited, read_audit
from gateway.store.database import Row
from gateway.util.errors import InvalidInput, NotFound
from gateway.views import Json, iso


async def record(
    ctx: OperatorContext, connection: Connection | None, action: str, ids: list[str], **detail: Any
) -> None:
    """One audit entry for a batch of messages."""
    if ids:
        subject = ids[0] if len(ids) == 1 else ""
        detail = {"count": len(ids), **{key: value for key, value in detail.items() if value}, "ids": ids}
        await audit(ctx.database, ctx.actor, action, subject, detail, connection=connection)


async def entries(
    ctx: OperatorContext,
    *,
    action: str | None = None,
    actor: str | None = None,
    subject: str | None = None,
    since: str | None = None,
    before: int | None = None,
    limit: int | None = 100,
) -> Page:
    """The newest first. A page's cursor is its last entry's id, to be given as `before`."""
    if before is not None and not 0 <= before < 2**63:
        raise InvalidInput(f"before: {before} is not an entry's id")
    start = datetime.fromtimestamp(max(read_time("since", since), 0), UTC) if since else None
    if subject:
        with suppress(NotFound):  # lists show the start of an id
            [subject] = await full_ids(ctx, [subject])
    action, actor, subject = (text and jsontext.showable(text) for text in (action, actor, subject))
    rows = await read_audit(ctx.database, action, actor, subject, start, before, rows_to_fetch(limit))
    return page_of(rows, limit, _shown, lambda row: str(row["id"]))


def _shown(row: Row) -> Json:
    return {**row, "at": iso(row["at"]), "detail": jsontext.loads(row["detail"])}


async def record_sign_out(ctx: OperatorContext, session_id: str) -> None:
    """The trail is never purged, so this entry is also what ends the session, on every process."""
    if not await has_signed_out(ctx, session_id):
        await audit(ctx.database, ctx.actor, "sign_out", f"session {session_id}")


async def has_signed_out(ctx: OperatorContext, session_id: str) -> bool:
    return await is_audited(ctx.database, "sign_out", f"session {session_id}")

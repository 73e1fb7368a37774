"""Answers that the API and the console both put together from operations."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from starlette.responses import Response, StreamingResponse

from gateway.operations import audit_trail, exports, filters, jobs, parked, status
from gateway.operations.pausing import no_such_route
from gateway.views import Json
from gateway.web.inputs import AuditQuery, Export
from gateway.web.user import User


async def routes(user: User) -> list[Json]:
    return await status.route_status(user.database, user.backend.broker, user.project)


async def route(user: User, name: str) -> Json:
    known = {it["route"]: it for it in await routes(user)}
    if name not in known:
        raise no_such_route(name, known)
    return known[name]


async def job(user: User, id: str) -> Json:
    found = await jobs.get(user.ctx, id)
    return {
        **found,
        "causes": await jobs.failures(user.ctx, id) if found["failed"] else [],
        "unserved": [] if found["finished_at"] else await jobs.unserved(user.ctx, found["routes"]),
    }


async def audit_page(user: User, asked: AuditQuery) -> tuple[list[Json], str | None]:
    given = asked.model_dump(exclude={"cursor", "limit"})
    found = await audit_trail.entries(user.ctx, **given, before=asked.cursor, limit=asked.limit + 1)
    return found[: asked.limit], str(found[-2]["id"]) if len(found) > asked.limit else None


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


async def raw_file(user: User, id: str, edited: bool = False) -> Response:
    data = await parked.raw(user.ctx, id, edited=edited)
    return Response(data, media_type="application/octet-stream", headers=_attachment("message.bin"))


async def export_file(user: User, asked: Export) -> Response:
    chosen = await filters.select(user.ctx, asked.filter())
    csv = asked.format == "csv"

    async def pieces() -> AsyncIterator[bytes]:
        source: Any = (exports.export_csv if csv else exports.export_lines)(user.ctx, chosen)
        async with aclosing(source):
            async for _, piece in source:
                yield piece

    kind = "text/csv" if csv else "application/x-ndjson"
    return StreamingResponse(pieces(), media_type=kind, headers=_attachment(f"parked.{asked.format}"))

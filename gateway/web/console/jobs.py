"""Replay jobs and their progress."""

from fastapi import APIRouter, Response

from gateway.operations import jobs
from gateway.web.console.pages import go_to, page
from gateway.web.user import Anyone, Operator

router = APIRouter(prefix="/jobs")


@router.get("")
async def recent(user: Anyone, cursor: str | None = None) -> Response:
    found, older = await jobs.recent(user.ctx, cursor=cursor)
    return await page(user, "jobs.html", jobs=found, cursor=cursor, older=older)


@router.get("/{id}")
async def show(user: Anyone, id: str) -> Response:
    return await page(user, "job.html", job=await jobs.show(user.ctx, id))


@router.post("/{id}/cancel")
async def cancel(user: Operator, id: str) -> Response:
    job = await jobs.cancel(user.ctx, id)
    return go_to(f"/jobs/{job['id']}", "cancelled; calls under way are finished, and the rest stay parked")

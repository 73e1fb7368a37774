"""Replay jobs and their progress."""

from fastapi import APIRouter, Response

from gateway.operations import jobs
from gateway.web import lookups
from gateway.web.console.pages import go_to, page
from gateway.web.user import Anyone, Operator

router = APIRouter(prefix="/jobs")


@router.get("")
async def recent(user: Anyone) -> Response:
    return await page(user, "jobs.html", jobs=await jobs.recent(user.ctx))


@router.get("/{id}")
async def show(user: Anyone, id: str) -> Response:
    return await page(user, "job.html", job=await lookups.job(user, id))


@router.post("/{id}/cancel")
async def cancel(user: Operator, id: str) -> Response:
    job = await jobs.cancel(user.ctx, id)
    return go_to(f"/jobs/{job['id']}", "cancelled; calls under way are finished, and the rest stay parked")

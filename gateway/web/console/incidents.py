"""Incidents. An alert's link opens one of these pages."""

from fastapi import APIRouter, Response

from gateway.operations import incidents
from gateway.web.console.pages import form_of, go_to, page
from gateway.web.console.wording import span
from gateway.web.inputs import Silence
from gateway.web.user import Anyone, Operator

router = APIRouter(prefix="/incidents")


@router.get("")
async def recent(user: Anyone, cursor: str | None = None) -> Response:
    found, older = await incidents.recent(user.ctx, "all", 100, cursor)
    return await page(user, "incidents.html", incidents=found, cursor=cursor, older=older)


@router.get("/{id}")
async def show(user: Anyone, id: str) -> Response:
    return await page(user, "incident.html", incident=await incidents.show(user.ctx, id))


@router.post("/{id}/acknowledge")
async def acknowledge(user: Operator, id: str) -> Response:
    incident = await incidents.acknowledge(user.ctx, id)
    return go_to(f"/incidents/{incident['id']}", "acknowledged; no reminder or escalation follows")


@router.post("/{id}/silence")
async def silence(user: Operator, id: str) -> Response:
    seconds = Silence.from_form(form_of(user.request)).duration
    incident = await incidents.silence(user.ctx, id, seconds)
    notice = f"silenced for {span(seconds)}" if seconds else "the silence has ended"
    return go_to(f"/incidents/{incident['id']}", notice)

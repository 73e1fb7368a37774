"""Incidents: list, show, acknowledge and silence."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from gateway.operations import incidents
from gateway.web.api import schemas
from gateway.web.api.answers import answer, page
from gateway.web.inputs import IncidentQuery, Silence
from gateway.web.user import Anyone, Operator

router = APIRouter(prefix="/incidents", tags=["incidents"])


@router.get("", response_model=schemas.Page[schemas.Incident])
async def list_incidents(user: Anyone, asked: Annotated[IncidentQuery, Query()]) -> Response:
    """The open ones first, then the newest."""
    return page(await incidents.recent(user.ctx, asked.state, asked.limit, asked.cursor))


@router.get("/{id}", response_model=schemas.WholeIncident)
async def show_incident(user: Anyone, id: str) -> Response:
    """With what was sent to each channel."""
    return answer(await incidents.show(user.ctx, id))


@router.post("/{id}/acknowledge", response_model=schemas.WholeIncident)
async def acknowledge_incident(user: Operator, id: str) -> Response:
    """Somebody is on it: no reminder and no escalation follows."""
    return answer(await incidents.acknowledge(user.ctx, id))


@router.post("/{id}/silence", response_model=schemas.WholeIncident)
async def silence_incident(user: Operator, id: str, asked: Silence) -> Response:
    """Nothing but a recovery is told of this cause for that long."""
    return answer(await incidents.silence(user.ctx, id, asked.duration))

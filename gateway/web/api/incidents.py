"""Incidents: list, show, acknowledge and silence."""

from fastapi import APIRouter, Response

from gateway.operations import incidents
from gateway.web.api import schemas
from gateway.web.api.answers import answer, items
from gateway.web.inputs import Silence
from gateway.web.user import Anyone, Operator

router = APIRouter(prefix="/incidents", tags=["incidents"])


@router.get("", response_model=schemas.Items[schemas.Incident])
async def list_incidents(user: Anyone, state: str = "all", limit: int = 50) -> Response:
    """The open ones first, then the newest. `state` is `open`, `resolved` or `all`."""
    return items(await incidents.list_incidents(user.database, state, limit))


@router.get("/{id}", response_model=schemas.WholeIncident)
async def show_incident(user: Anyone, id: str) -> Response:
    """With what was sent to each channel."""
    return answer(await incidents.show(user.database, id))


@router.post("/{id}/acknowledge", response_model=schemas.WholeIncident)
async def acknowledge_incident(user: Operator, id: str) -> Response:
    """Somebody is on it: no reminder and no escalation follows."""
    return answer(await incidents.acknowledge(user.database, id, user.token.name))


@router.post("/{id}/silence", response_model=schemas.WholeIncident)
async def silence_incident(user: Operator, id: str, asked: Silence) -> Response:
    """Nothing but a recovery is told of this cause for that long."""
    return answer(await incidents.silence(user.database, id, user.token.name, asked.duration))

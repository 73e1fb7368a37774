"""JSON answers. FastAPI's own encoder would round a message's numbers."""

from typing import Any

from starlette.responses import Response

from gateway.model import jsontext
from gateway.operations.paging import Page
from gateway.views import Json


def answer(value: Any, status: int = 200) -> Response:
    return Response(jsontext.dumps(value) + b"\n", status, media_type="application/json")


def items(found: list[Json]) -> Response:
    return answer({"items": found})


def page(found: Page) -> Response:
    return answer(found._asdict())

"""Puts the API and the console together."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from gateway.web import api, console
from gateway.web.api.schemas import Problem
from gateway.web.backend import Backend
from gateway.web.inputs import in_words
from gateway.web.middleware import OPENAPI, AccessMiddleware, refusal

_ABOUT = (
    "Parked messages, replay jobs, routes and incidents. Times are UTC. Numbers in a message keep their "
    "exact value. Sensitive values are masked, except in `raw` and in a JSON Lines export."
)


def create_app(backend: Backend) -> FastAPI:
    app = FastAPI(
        title="gateway",
        version=version("esb-gateway"),
        description=_ABOUT,
        openapi_url=OPENAPI,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # A span would carry the query, and with it a token or a searched value.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in api.ROUTERS:
        app.include_router(
            router,
            prefix="/api",
            dependencies=[Depends(HTTPBearer(auto_error=False))],  # for OpenAPI; the middleware checks
            responses={
                "4XX": {"model": Problem, "description": "The request is refused; `error` says why."},
                503: {"model": Problem, "description": "PostgreSQL or RabbitMQ does not answer."},
            },
        )
    for router in console.ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.add_middleware(AccessMiddleware, backend=backend)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"][:200]
        said = {404: f"there is nothing at `{path}`", 405: f"`{path}` does not take {request.method}"}
        response = await refusal(request, error.status_code, said.get(error.status_code, error.detail))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return await refusal(request, 400, in_words(error.errors()))

    return app

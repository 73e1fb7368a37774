"""A route compiled in this process, whose HTTP target is the stub that `gateway test` uses."""

import time

import pytest

from gateway.config import ProjectInvalid, load_project
from gateway.model import jsontext
from gateway.model.envelope import Envelope
from gateway.model.properties import write_properties
from gateway.pipeline import compile_project
from gateway.pipeline.testing.cases import Case
from gateway.pipeline.testing.stubs import StubClients
from tests.support.engine import attempt

HTTP = {"http": {"url": "http://erp.invalid/orders", "idempotent": True}}


class Compiled:
    def __init__(self, project, **answers):
        self.stubs = StubClients(Case(name="any", message={}, expect={}, **answers), project.path)
        self.pipeline = compile_project(load_project(project.path), self.stubs)["orders"]

    def message(self, body, headers=None, **properties):
        data = body.encode() if isinstance(body, str) else body
        data = data if isinstance(data, bytes) else jsontext.dumps(data)
        self.envelope = Envelope("orders", time.time(), data, write_properties(properties, headers or {}))
        return self.envelope

    async def run(self, body, headers=None, **properties):
        return await attempt(self.pipeline, self.message(body, headers, **properties))

    async def sent(self, body, headers=None, **properties):
        """The bytes that the target gets."""
        outcome = await self.run(body, headers, **properties)
        assert outcome.result == "delivered", outcome
        return self.stubs.sent["deliver"][-1]["body"]

    async def json(self, body, headers=None, **properties):
        return jsontext.loads(await self.sent(body, headers, **properties))

    async def failure(self, body, headers=None, **properties):
        outcome = await self.run(body, headers, **properties)
        assert outcome.result == "failed", outcome
        return outcome.failure


@pytest.fixture
def route(offline_project):
    def compile_route(*steps, format="json", repeated=(), responses=(), lookups=None, **keys):
        source = {"queue": "orders", "format": format, "repeated": repeated}
        offline_project.route("orders", {"from": source, "steps": steps, "to": HTTP, **keys})
        return Compiled(offline_project, responses=responses, lookups=lookups or {})

    return compile_route


@pytest.fixture
def problems(route):
    def of(*steps, **keys):
        with pytest.raises(ProjectInvalid) as raised:
            route(*steps, **keys)
        return [problem for problem in raised.value.problems if problem.severity == "error"]

    return of

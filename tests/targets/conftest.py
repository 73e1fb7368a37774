"""A route's real pipeline, clients and broker connection, in the test's own process."""

import time

import pytest
import uvloop

from gateway.amqp import Broker
from gateway.clients import Clients
from gateway.config import load_project
from gateway.engine.plan import Plan
from gateway.model.envelope import Envelope
from gateway.model.properties import write_properties
from gateway.pipeline import compile_project
from tests.support.engine import attempt
from tests.support.rabbit import as_bytes


def pytest_asyncio_loop_factories(config, item):
    """The clients work close to the loop's transports and timers, so they get the loop of `gateway run`."""
    return {"uvloop": uvloop.new_event_loop}


class Route:
    def __init__(self, pipeline, clients):
        self.pipeline, self.clients = pipeline, clients

    def message(self, body=None, headers=None, *, key="orders", **properties):
        properties = {"message_id": "m1"} | properties
        raw = write_properties(properties, headers or {})
        body = as_bytes({"id": 1} if body is None else body)
        return Envelope("orders", time.time(), body, raw, routing_key=key)

    async def send(self, body=None, headers=None, **properties):
        """The outcome of one try at a body, or at an envelope."""
        envelope = body if isinstance(body, Envelope) else self.message(body, headers, **properties)
        return await attempt(self.pipeline, envelope)

    async def verdict(self, *arguments, **properties):
        """`delivered`, `held`..., or a failure's category and code."""
        outcome = await self.send(*arguments, **properties)
        return f"{outcome.failure.category} {outcome.failure.code}" if outcome.failure else outcome.result

    async def requests(self, body=None, **properties):
        """Those that the message has left to make."""
        envelope = body if isinstance(body, Envelope) else self.message(body, **properties)
        plan = await self.pipeline.plan(envelope)
        assert isinstance(plan, Plan), plan
        return [call.request for call in plan.calls]

    async def request(self, body=None, **properties):
        return (await self.requests(body, **properties))[0]


@pytest.fixture
async def route(offline_project):
    made = []

    def build(to, publisher=lambda name: None, **keys):
        offline_project.route("orders", {"to": to, **keys})
        made.append(clients := Clients(publisher))
        return Route(compile_project(load_project(offline_project.path), clients)["orders"], clients)

    yield build
    for clients in made:
        await clients.close()


@pytest.fixture
async def broker(amqp_url):
    async with Broker(amqp_url, "gateway") as connected:
        yield connected

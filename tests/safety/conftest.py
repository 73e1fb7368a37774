"""A worker's guard around a real pipeline, called directly: two of them stand for two workers."""

import time

import pytest

from gateway.clients import Clients
from gateway.config import load_project
from gateway.model.envelope import Envelope, pack, unpack
from gateway.model.properties import write_properties
from gateway.pipeline import compile_project
from gateway.queues.once import RepeatGuards
from gateway.store import Database, migrate
from tests.support.rabbit import as_bytes


class Worker:
    def __init__(self, path, url):
        project = load_project(path)
        self.database = Database(url, "gateway")
        self.clients = Clients(lambda name: None)
        self.route = project.routes["orders"]
        self._pipeline = compile_project(project, self.clients)["orders"]
        self.repeats = RepeatGuards(self.database)
        self._through = self.repeats.of(self.route)

    async def __call__(self, message):
        """One try at an envelope or a body."""
        return await self._pipeline.run(
            message if isinstance(message, Envelope) else self.message(message), self._through
        )

    async def ends(self, message):
        """The result; for a failure, its category."""
        outcome = await self(message)
        return outcome.failure.category if outcome.result == "failed" else outcome.result

    async def recorded(self):
        await self.repeats.claims.flush()

    @staticmethod
    def message(body, properties=None, **fields):
        return Envelope("orders", time.time(), as_bytes(body), write_properties(properties or {}), **fields)

    @staticmethod
    def through_a_queue(envelope):
        return unpack(pack(envelope))


@pytest.fixture
async def worker(offline_project, database_url):
    """`worker(route)` deploys that route; `worker()` is one more worker on it."""
    made = []

    def make(route=None, url=database_url):
        if route is not None:
            offline_project.route("orders", route)
        made.append(Worker(offline_project.path, url))
        return made[-1]

    database = Database(database_url, "gateway")
    await migrate(database)
    await database.close()
    yield make
    for each in made:
        await each.repeats.close()
        await each.clients.close()
        await each.database.close()

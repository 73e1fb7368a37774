import asyncio

import pytest

from gateway.operations import filters, parked
from gateway.operations.context import OperatorContext
from gateway.store import Database, ParkingWriter, migrate
from tests.support.parking import route


@pytest.fixture
async def database(database_url):
    database = Database(database_url, "gateway", timeout=60)
    await migrate(database)
    yield database
    await database.close()


@pytest.fixture
def ctx(database):
    return OperatorContext(database, "ann")


@pytest.fixture
def park(database):
    """`await park(*envelopes, **keys of the route)` gives their ids."""

    async def park(*envelopes, **keys):
        writer = ParkingWriter(database, {"orders": route(**keys), "other": route("other")})
        await asyncio.gather(*map(writer.park, envelopes))
        return [envelope.id for envelope in envelopes]

    return park


@pytest.fixture
def choose(ctx):
    return lambda **given: filters.select(ctx, filters.Filter(**given))


@pytest.fixture
def listed(ctx):
    async def listed(key="id", at=ctx, **given):
        chosen = await filters.select(at, filters.Filter(**given))
        return [item[key] async for batch in parked.summaries(at, chosen) for item in batch]

    return listed

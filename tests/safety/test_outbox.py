import asyncio
import contextlib
import json
from types import SimpleNamespace

import asyncpg
import pytest

from gateway.amqp import Broker
from gateway.components import sources
from gateway.components.sources.outbox import table
from gateway.config import load_project
from tests.support import eventually, wait_until

QUEUE = "gateway.orders.in"
SERIES = "insert into gateway_outbox (body) select n::text from generate_series(1, $1) n"


@pytest.fixture
async def relay(offline_project, amqp_url, database_url, rabbit):
    """Starts a worker's relay alone, so that what it publishes stays in the queue."""
    stopping, tasks = asyncio.Event(), []
    async with contextlib.AsyncExitStack() as stack:

        async def start(amqp=amqp_url, **source):
            offline_project.route("orders", {"from": {"outbox": source}, "to": {"amqp": {"queue": "out"}}})
            broker = Broker(amqp, "gateway")
            stack.push_async_callback(broker.close)
            stack.callback(asyncio.create_task(broker.keep_connected()).cancel)
            await eventually(lambda: not broker.problem)
            project, database = load_project(offline_project.path), SimpleNamespace(url=database_url)
            context = SimpleNamespace(project=project, broker=broker, database=database, stopping=stopping)
            route = project.routes["orders"]
            tasks.append(asyncio.create_task(route.from_.kinds[0].run(context, route)))
            return broker

        yield start
        stopping.set()
        await asyncio.gather(*tasks)


def emptied(sql):
    return eventually(lambda: sql.value("select count(*) from gateway_outbox") == 0)


async def test_rows_go_once_and_in_order_and_a_late_commit_is_not_missed(relay, sql, rabbit, database_url):
    sql.script(table.ddl("gateway_outbox"))
    late = await asyncpg.connect(database_url)
    await late.execute("begin; insert into gateway_outbox (body) values ('0')")
    sql(SERIES, table.BATCH_ROWS + 100)
    # With such a poll, only NOTIFY can bring the late row.
    await relay(poll="1h")
    await relay(poll="1h")
    await emptied(sql)

    await late.execute("commit")
    await late.close()

    await emptied(sql)
    assert [message.json for message in rabbit.drain(QUEUE)] == [*range(1, table.BATCH_ROWS + 101), 0]


async def test_a_batch_is_bounded_in_bytes(sql):
    sql.script(table.ddl("gateway_outbox", binary=True))
    sql("insert into gateway_outbox (body) select repeat('x', 3000000)::bytea from generate_series(1, 5)")

    assert len(sql(table.select_unsent("gateway_outbox", True), [])) == 2


async def test_rows_outlast_a_missing_table_a_lost_broker_and_a_deleted_queue(
    relay, sql, rabbit, proxy, amqp_url
):
    link = proxy(amqp_url)
    broker = await relay(link.url, poll="50ms")
    await eventually(lambda: "gateway outbox ddl" in sources.problems.get("orders", ""))
    link.refuse()
    await eventually(lambda: broker.problem)
    rabbit.delete(QUEUE)
    # No trigger, as good as no LISTEN; and the application's own choice of type.
    sql.script(
        table.ddl("gateway_outbox")
        .split("-- Wakes")[0]
        .replace("body text", "body jsonb")
        .replace("(body)", "(body::text)")
    )
    sql("""insert into gateway_outbox (body) values ('{"total": 12345678901234567.89}')""")
    [row] = sql("select message_id from gateway_outbox")

    link.heal()

    await emptied(sql)
    [message] = rabbit.drain(QUEUE)
    assert (message.body, message.properties.message_id) == (
        b'{"total": 12345678901234567.89}',
        row["message_id"],
    )
    await eventually(lambda: not sources.problems)


async def test_a_full_queue_keeps_the_rows_in_the_table(relay, sql, rabbit):
    rabbit.declare(QUEUE, {"x-max-length": 3, "x-overflow": "reject-publish"}, type="classic")
    sql.script(table.ddl("gateway_outbox"))
    sql(SERIES, 5)
    await relay()
    await eventually(lambda: sources.problems)
    assert sql.value("select count(*) from gateway_outbox") == 2

    taken = rabbit.drain(QUEUE)

    await emptied(sql)
    assert [message.json for message in taken + rabbit.drain(QUEUE)] == [1, 2, 3, 4, 5]


def test_from_the_application_to_the_target(project, rabbit, sql, own_application):
    source = {"outbox": {"url": own_application.url, "table": "Shop.Events"}}
    project.settings({"namespace": "shop"})
    project.route("orders", {"from": source, "to": {"amqp": {"exchange": "events"}}})
    rabbit.bind(rabbit.declare("out"), rabbit.exchange("events"))
    own_application.script("create schema shop;" + project.cli("outbox", "ddl").stdout)
    gateway = project.run()
    assert rabbit.exists("shop.orders.in")

    own_application.script("""
        insert into shop.events (body, message_id, routing_key, headers, correlation_id) values
        ('{"n": 1}', 'long-key', repeat('k', 256), '{"tenant": "b"}', null),
        ('{"n": 2}', repeat('i', 256), '', null, null),
        ('{"n": 3}', 'list', '', '[1]', null),
        ('{"n": 4}', 'frame', '', jsonb_build_object('big', repeat('h', 200000)), null),
        (repeat(' ', 17000000), 'huge', '', null, null),
        ('{"n": "č"}', 'good', 'order.created', '{"tenant": "a", "try": 2}', 'c1')
    """)

    [good] = rabbit.drain("out", 1)
    assert (good.json, good.routing_key) == ({"n": "č"}, "order.created")
    assert good.headers.items() >= {"tenant": "a", "try": 2}.items()
    assert (good.properties.message_id, good.properties.correlation_id) == ("good", "c1")
    parked = wait_until(lambda: len(found := project.json("parked", "list")) == 5 and found)
    codes = {each["code"]: each["id"] for each in parked}
    huge = codes.pop("refused")
    assert sql.value("select length(body) from shop.parked where id = $1", huge) == 17_000_000
    assert len(project.cli("parked", "show", huge, "--raw").stdout) == 17_000_000
    assert set(codes) == {"outbox_routing_key", "outbox_message_id", "outbox_headers", "headers_too_large"}
    wait_until(lambda: own_application("select from shop.events") == [])

    project.cli(
        "replay", codes["outbox_routing_key"], codes["outbox_message_id"], codes["outbox_headers"], "--yes"
    )

    replayed = {message.json["n"]: message.headers for message in rabbit.drain("out", 3)}
    assert (replayed[1]["x-outbox-routing_key"], replayed[1]["tenant"]) == ("k" * 256, "b")
    assert json.loads(replayed[3]["x-outbox-headers"]) == [1]
    assert gateway.stop() == 0


def test_a_row_that_is_published_twice_acts_once(project, sql, target):
    sql.script(table.ddl("gateway_outbox"))
    project.route(
        "orders", {"from": {"outbox": {}}, "to": {"http": {"url": target.url, "idempotent": False}}}
    )
    # The first delete fails, as if the worker had died after the confirm.
    sql.script("""
        create sequence deletes;
        create function fail_once() returns trigger language plpgsql as
            $$ begin if nextval('deletes') = 1 then raise 'not now'; end if; return old; end $$;
        create trigger fail_once before delete on gateway_outbox for each row execute function fail_once()
    """)
    gateway = project.run()
    sql(SERIES, 20)
    wait_until(lambda: sql("select from gateway_outbox") == [])

    def outcomes(result):
        return gateway.metric(f"gateway_{result}_total")

    wait_until(lambda: (outcomes("delivered"), outcomes("duplicates")) == (20, 20))
    assert sorted(call.json for call in target.calls) == list(range(1, 21))


@pytest.fixture
def own_application(sql, database_url):
    name = database_url.rpartition("/")[2] + "_app"
    sql.script(f"create database {name}")
    yield type(sql)(database_url + "_app")
    sql.script(f"drop database {name} with (force)")

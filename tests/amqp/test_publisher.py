"""Each publish gets its own verdict, and each ack its own effect."""

import asyncio

import pytest

from gateway.amqp import Broker
from gateway.amqp.connection import parse_hosts
from gateway.model.properties import write_properties
from gateway.util.errors import InvalidInput
from tests.support import eventually

SAME_ID = write_properties({"message_id": "constant"})


@pytest.fixture
async def broker(amqp_url):
    async with Broker(amqp_url, "gateway") as connected:
        yield connected


async def codes(publishing):
    return [failure and failure.code for failure in await asyncio.gather(*publishing)]


async def test_a_return_is_charged_to_its_own_message_although_ids_are_alike(broker, rabbit):
    rabbit.bind(rabbit.declare("out"), rabbit.exchange("shop"), "bound")
    keys = ["unbound" if n % 7 == 3 else "bound" for n in range(500)]
    publisher = broker.publisher("orders")
    verdicts = await codes([publisher.publish("shop", key, SAME_ID, b"same") for key in keys])
    assert verdicts == ["unroutable" if key == "unbound" else None for key in keys]
    assert rabbit.depth("out") == keys.count("bound")


async def test_a_publish_that_closes_the_channel_is_the_only_one_charged(broker, rabbit):
    rabbit.declare("out")
    publisher = broker.publisher("orders")
    good = ("", "out", SAME_ID, b"good")
    messages = [
        *[good] * 20,
        ("missing", "out", SAME_ID, b"lost"),
        *[good] * 20,
        ("", "out", SAME_ID, b"x" * (17 * 2**20)),
        ("", "out", write_properties({}, {"big": "x" * 140_000}), b""),
        ("", "k" * 300, SAME_ID, b""),
        *[good] * 20,
    ]
    verdicts = await codes([publisher.publish(*message) for message in messages])
    assert [code for code in verdicts if code] == [
        "no_exchange",
        "refused",
        "headers_too_large",
        "name_too_long",
    ]
    assert rabbit.depth("out") == 60


async def test_an_exchange_deleted_in_mid_flow_costs_its_neighbours_nothing(broker, rabbit):
    rabbit.bind(rabbit.declare("out"), rabbit.exchange("shop"))
    publisher = broker.publisher("orders")
    assert await codes([publisher.publish(to, "out", SAME_ID, b"first") for to in ("shop", "")]) == [
        None,
        None,
    ]
    rabbit.channel.exchange_delete("shop")
    verdicts = await codes([publisher.publish(to, "out", SAME_ID, b"next") for to in ("", "shop", "", "")])
    assert verdicts == [None, "no_exchange", None, None]


async def test_a_full_queue_is_unavailable(broker, rabbit):
    rabbit.declare("out", {"x-max-length": 1, "x-overflow": "reject-publish"}, type="classic")
    publisher = broker.publisher("orders")
    assert await publisher.publish("", "out", SAME_ID, b"1") is None
    assert (await publisher.publish("", "out", SAME_ID, b"2")).category == "unavailable"


async def test_one_unsettled_message_neither_stalls_the_window_nor_is_acknowledged(broker, rabbit):
    rabbit.publish_many(rabbit.declare("in"), [str(n) for n in range(200)])
    seen = []

    def receive(delivery):
        seen.append(delivery.body)
        if delivery.body != b"3":
            delivery.channel.ack(delivery)

    channel = await broker.consumer_channel("in", receive)
    await channel.consume(5)
    await eventually(lambda: len(seen) == 200)
    await channel.close()
    assert [message.body for message in rabbit.drain("in", 1)] == [b"3"]


async def test_changing_the_window_under_load_redelivers_nothing(broker, rabbit):
    rabbit.publish_many(rabbit.declare("in"), [str(n) for n in range(4000)])
    seen = []

    def receive(delivery):
        seen.append((int(delivery.body), delivery.redelivered))
        delivery.channel.ack(delivery)

    channel = await broker.consumer_channel("in", receive)
    for window in (8, 50, 0, 20, 100, 3, 200):
        await channel.consume(window, quiet=1)
    await eventually(lambda: len(seen) == 4000)
    assert seen == [(n, False) for n in range(4000)]


@pytest.mark.parametrize(
    "text", ["amqp://u:p@a:1,b:2/v?heartbeat=9", "amqp://u:p@a:1/v?heartbeat=9, amqp://u:p@b:2/v?heartbeat=9"]
)
def test_a_cluster_is_written_either_way(text):
    assert list(map(str, parse_hosts(text))) == [
        f"amqp://u:p@{host}/v?heartbeat=9" for host in ("a:1", "b:2")
    ]


@pytest.mark.parametrize(
    "text", ["rabbit", "http://u:s3cret@a", "amqp://u:s3cret/x@a", "amqp://u:s3cret@a:port"]
)
def test_a_wrong_url_is_named_without_its_password(text):
    with pytest.raises(InvalidInput, match="GATEWAY_AMQP_URL") as raised:
        parse_hosts(text)
    assert "s3cret" not in str(raised.value)

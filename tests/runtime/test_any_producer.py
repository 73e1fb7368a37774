"""Whatever a producer puts in a message, it is retried, parked, replayed and forwarded as it came."""

import asyncio
import struct

from yarl import URL

from gateway.amqp import Broker
from gateway.model.envelope import Envelope, pack
from gateway.model.properties import read_headers, read_properties, write_properties
from tests.support import Reply, wait_until

ODD_HEADERS = {
    "double": 1700000000.123,
    "k" * 200: 1,
    "binary": "\udcff\udcfe",
    "\udcffkey": "v",
    "nul": "a\0b",
}


def publish_raw(url, exchange, key, raw_properties, body):
    async def publish():
        async with Broker(url, "producer") as broker:
            assert await broker.publisher("").publish(exchange, key, raw_properties, body) is None

    asyncio.run(publish())


def take_raw(url, queue):
    async def take():
        async with Broker(url, "consumer") as broker:
            channel = await broker.consumer_channel(queue)
            if delivery := await channel.fetch():
                channel.ack(delivery)
            await channel.close()
            return delivery

    return wait_until(lambda: asyncio.run(take()))


def test_properties_that_break_the_decoder_survive_parking_and_replay(project, rabbit, amqp_url, parked):
    source = {"queue": "orders", "bind": [{"exchange": "shop", "keys": ["#"]}]}
    project.route("orders", {"from": source, "to": {"amqp": {"queue": "out"}}, "expires_after": "36500d"})
    project.run()
    properties = {"message_id": "m\0", "correlation_id": "\udcff", "timestamp": 1_700_000_000 * 10**9}
    raw = write_properties(properties, ODD_HEADERS)
    assert struct.pack(">d", 1700000000.123) in raw
    publish_raw(amqp_url, "shop", "caf\udce9", raw, b'{"note": "\\u0000"}')

    wait_until(parked)
    [row] = project.json("parked", "list")
    assert (row["category"], row["code"]) == ("configuration", "unroutable")
    assert project.json("parked", "show", row["id"])["body"].keys() == {"note"}
    rabbit.declare("out")
    project.cli("replay", row["id"])
    forwarded = take_raw(amqp_url, "out")
    assert read_headers(forwarded.raw_properties).items() >= ODD_HEADERS.items()
    assert read_properties(forwarded.raw_properties).items() >= properties.items()
    assert forwarded.body == b'{"note": "\\u0000"}'


def test_a_retry_ignores_the_producers_properties_and_reaches_only_its_route(
    project, rabbit, target, amqp_url, parked
):
    def calls(route):
        return [call for call in target.calls if call.path.startswith(f"/{route}/")]

    target.answer(
        lambda call: 503 if call.path.startswith("/failing") and len(calls("failing")) <= 2 else 200
    )
    for name in ("failing", "fine"):
        project.route(
            name,
            {
                "from": {"queue": name, "bind": [{"exchange": "shop", "keys": ["order.*"]}]},
                "to": {"http": {"url": f"{target.url}/{name}/{{{{ routing_key }}}}", "idempotent": True}},
                "retry": {"initial_delay": "1500ms"},
            },
        )
    rabbit.declare("spy")
    rabbit.bind("spy", rabbit.exchange("shop"), "spy")
    project.run()
    properties = {"user_id": URL(amqp_url).user, "expiration": "1000"}
    rabbit.publish("order.created", {"n": 1}, exchange="shop", headers={"CC": ["spy"]}, **properties)
    rabbit.publish("order.created", {"n": 2}, exchange="shop", headers={"big": "x" * 130_900})

    wait_until(lambda: len(calls("failing")) == 4)
    first, again = (call for call in calls("failing") if call.json["n"] == 1)
    assert again.time - first.time >= 1.5
    assert {call.path for call in target.calls} == {"/failing/order.created", "/fine/order.created"}
    assert len(calls("fine")) == 2
    assert rabbit.depth("spy") <= 1
    assert parked() == []


def test_an_amqp_target_drops_only_what_would_misroute(project, rabbit, amqp_url):
    rabbit.declare("out")
    rabbit.declare("spy")
    project.route("orders", {"to": {"amqp": {"queue": "out"}}})
    project.run()
    headers = {"CC": ["spy"], "x-death": [{"queue": "out", "reason": "expired"}], "tenant": "cz"}
    rabbit.publish(
        "orders", b"{ }", headers=headers, user_id=URL(amqp_url).user, delivery_mode=1, type="order"
    )
    [message] = rabbit.drain("out", 1)
    assert (message.body, message.headers.get("tenant"), message.properties.type) == (b"{ }", "cz", "order")
    assert not {"CC", "x-death"} & message.headers.keys()
    assert (message.properties.user_id, message.properties.delivery_mode) == (None, 2)
    assert rabbit.depth("spy") == 1


def test_bad_bodies_are_parked_whole_and_identical_messages_stay_apart(
    project, rabbit, target, to_target, parked
):
    project.settings({"limits": {"max_body": "1KiB", "max_depth": 5}})
    project.route("orders", {"to": to_target()})
    rabbit.declare("orders")
    bodies = {
        "empty": b"",
        "deep": b"[" * 6 + b"]" * 6,
        "large": b'"' + b"x" * 2000 + b'"',
        "binary": b"\0\xff",
    }
    for name, body in bodies.items():
        rabbit.publish("orders", body, message_id=name)
    rabbit.publish_many("orders", [b"nonsense"] * 300, message_id="same")
    rabbit.publish("orders", {"n": 1})
    project.run()

    target.wait_for(1)
    wait_until(lambda: parked() == sorted([*bodies, *["same"] * 300]))
    for name, body in bodies.items():
        [row] = project.json("parked", "list", "--message-id", name)
        assert row["category"] == "malformed"
        assert project.cli("parked", "show", row["id"], "--raw", text=False).stdout == body


def test_what_the_broker_dead_letters_is_parked_and_cannot_forge_an_envelope(
    project, rabbit, to_target, parked
):
    project.route("orders", {"to": to_target()})
    project.run()
    project.cli("pause", "orders")
    forged = pack(Envelope("payments", 0.0, b"{}", message_id="forged"))
    rabbit.publish("orders", forged, message_id="late", expiration="1")
    rabbit.publish("gateway.parking", b"GWE9 from a later version", message_id="future")
    rabbit.publish("gateway.orders.retry", b"not an envelope", message_id="bare")
    wait_until(lambda: parked() == ["future", "late"])
    project.cli("resume", "orders")
    wait_until(lambda: parked() == ["bare", "future", "late"])
    rows = {row["message_id"]: (row["route"], row["category"]) for row in project.json("parked", "list")}
    assert rows == {
        "late": ("orders", "expired"),
        "future": ("unknown", "malformed"),
        "bare": ("orders", "malformed"),
    }


def test_existing_queues_are_used_as_they_are_and_hazards_are_named(project, rabbit, target, to_target):
    rabbit.declare("objednávky", {"x-max-priority": 5, "x-message-ttl": 60_000}, type="classic")
    rabbit.declare("plain")
    project.route("classic", {"from": {"queue": "objednávky"}, "to": to_target()})
    project.route("plain", {"to": to_target()})
    project.route("ours", {"to": to_target()})
    gateway = project.run()
    project.write("order.json", {"n": 1})
    sent = project.cli("send", "classic", "order.json").stdout.strip()
    assert target.wait_for(1)[0].json == {"n": 1}
    assert len(sent) == 36
    warnings = {
        event["route"]: event["problem"] for event in gateway.events if "could drop" in event["event"]
    }
    assert "x-message-ttl" in warnings.pop("classic")
    if not rabbit.api("GET", "overview")["rabbitmq_version"].startswith("3."):  # which has no default limit
        assert "20 deliveries" in warnings.pop("plain")
    assert warnings == {}


def test_nothing_is_changed_or_left_to_expire_on_the_way_through_retry_and_replay(
    project, rabbit, target, to_target, parked
):
    source = {"queue": "orders", "bind": [{"exchange": "shop", "keys": ["#"]}]}
    steps = [{"transform": {"key": "{{ routing_key }}", "n": "{{ body.n }}"}}]
    retry = {"max_attempts": 2, "initial_delay": "50ms"}
    project.route("orders", {"from": source, "steps": steps, "to": to_target(), "retry": retry})
    target.answer(503, Reply(503, b"a\0b" + b"x" * 200_000), 200)
    project.run()
    numbers = b"[18446744073709551616,12345678901234567.89]"
    rabbit.publish("order.created", b'{"n":%s}' % numbers, exchange="shop")

    wait_until(parked)
    [row] = project.json("parked", "list")
    assert row["last_response"]["body"].startswith("a\\x00b")
    assert numbers.decode() in "".join(project.cli("parked", "show", row["id"], "--json").stdout.split())
    project.cli("replay", row["id"])
    assert [call.body for call in target.calls] == [b'{"key":"order.created","n":%s}' % numbers] * 3
    assert len({call.headers["Idempotency-Key"] for call in target.calls}) == 1

    queues = rabbit.api("GET", "queues/{vhost}")
    assert any(".delay." in queue["name"] for queue in queues)
    assert not any("x-expires" in queue["arguments"] for queue in queues)
    assert all(queue["arguments"]["x-delivery-limit"] > 1000 for queue in queues)

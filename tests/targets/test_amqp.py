"""The `amqp` target, `for_each` and `reply`, against a real broker."""

import asyncio
import gzip
import zlib

import pytest

from gateway.amqp import Broker
from gateway.config import ProjectInvalid
from gateway.model.envelope import pack, unpack
from gateway.model.properties import read_headers
from tests.support import Reply


def http(target, **keys):
    return {"http": {"url": target.url, "idempotent": False, **keys}}


async def test_a_message_is_forwarded_as_it_came(route, rabbit, broker):
    rabbit.declare("out")
    rabbit.declare("copy")
    orders = route({"amqp": {"queue": "out"}}, broker.publisher)
    headers = {"at": 1700000000.123, "k" * 200: b"\xff", "CC": ["copy"], "x-death": [{"queue": "out"}]}
    assert (
        await orders.verdict(b'{"n":  1.10}', headers, user_id="other", priority=3, type="t") == "delivered"
    )
    anonymous = orders.message(message_id=None)
    assert await orders.verdict(anonymous) == "delivered"

    channel = await broker.consumer_channel("out")
    first = await channel.fetch()
    channel.ack(first)
    kept = read_headers(first.raw_properties)
    assert (first.body, kept["at"], kept["k" * 200]) == (b'{"n":  1.10}', 1700000000.123, b"\xff")
    assert not {"CC", "x-death"} & kept.keys()
    assert rabbit.drain("out", 1)[0].properties.message_id == anonymous.message_id
    assert rabbit.depth("copy") == 0


async def test_celerys_compression_header_goes_only_with_the_bytes_that_it_describes(route, rabbit, broker):
    rabbit.declare("out")
    packed, headers = zlib.compress(b"[1]"), {"compression": "application/x-gzip"}
    for steps in ([], [{"transform": "{{ body }}"}]):
        await route({"amqp": {"queue": "out"}}, broker.publisher, steps=steps).send(packed, headers)
    sent = [(each.body, "compression" in (each.properties.headers or {})) for each in rabbit.drain("out", 2)]
    assert sent == [(packed, True), (b"[1]", False)]


async def test_steps_and_keys_shape_what_is_published(route, rabbit, broker, offline_project):
    rabbit.exchange("billing")
    rabbit.declare("out")
    rabbit.bind("out", "billing", "order.cz")
    offline_project.write(
        "stamps.py",
        "def stamp(message):\n    message.headers['by'] = 'hook'\n    del message.headers['old']\n",
    )
    amqp = {
        "exchange": "billing",
        "routing_key": "order.{{ body.land }}",
        "headers": {"n": "{{ body.n }}", "session": None},
        "properties": {"priority": "{{ body.n }}", "type": "invoice"},
    }
    steps = [{"transform": {"land": "{{ body.c }}", "n": "{{ body.n }}"}}, {"python": "stamps:stamp"}]
    orders = route({"amqp": amqp}, broker.publisher, steps=steps)

    def send(body):
        headers = {"old": 1, "session": "s", "kept": True}
        return orders.verdict(gzip.compress(body), headers, content_encoding="gzip", content_type="text/json")

    assert await send(b'{"c": "cz", "n": 4}') == "delivered"
    (got,) = rabbit.drain("out", 1)
    assert (got.json, got.properties.content_type) == ({"land": "cz", "n": 4}, "application/json")
    assert (got.properties.content_encoding, got.properties.priority, got.properties.type) == (
        None,
        4,
        "invoice",
    )
    assert {name: got.headers.get(name) for name in ("by", "n", "kept", "old", "session")} == {
        "by": "hook", "n": 4, "kept": True, "old": None, "session": None
    }  # fmt: skip

    assert (await send(b'{"c": "de", "n": 4}')).startswith("configuration")
    assert await send(b'{"c": "%s", "n": 4}' % (b"x" * 300)) == "transform routing_key"
    assert await send(b'{"c": "cz", "n": 300}') == "transform property"


async def test_an_unroutable_publish_fails_alone_among_those_with_its_id(route, rabbit, broker):
    rabbit.declare("out")
    orders = route({"amqp": {"queue": "{{ body.to }}"}}, broker.publisher)
    outcomes = await asyncio.gather(*(orders.send({"to": to}) for to in ("out", "nowhere", "out")))
    assert [outcome.failure and outcome.failure.category for outcome in outcomes] == [
        None,
        "configuration",
        None,
    ]
    assert await orders.verdict({"to": "gateway.orders.retry"}) == "transform routing_key"


async def test_a_broker_that_is_away_costs_the_message_nothing(route, amqp_url):
    outcome = await route({"amqp": {"queue": "out"}}, Broker(amqp_url, "gateway").publisher).send()
    assert (outcome.result, outcome.delay, outcome.failure) == ("held", 1.0, None)


async def test_for_each_publishes_each_item_once_under_its_own_id(route, rabbit, broker):
    rabbit.declare("a")
    amqp = {"queue": "{{ item.to }}", "headers": {"order": "{{ parent.id }}"}}
    orders = route({"for_each": "body.lines", "amqp": amqp}, broker.publisher)
    lines = [{"to": "b" if number == 40 else "a", "n": number} for number in range(100)]
    message = orders.message({"id": 7, "lines": lines})
    assert (await orders.send(message)).failure.category == "configuration"

    rabbit.declare("b")
    assert await orders.verdict(unpack(pack(message))) == "delivered"
    got = rabbit.drain("a", 99)
    assert [each.properties.message_id for each in got] == [f"m1:{n}" for n in range(100) if n != 40]
    assert (got[1].json, got[1].headers["order"]) == (lines[1], 7)
    assert [each.json for each in rabbit.drain("b", 1)] == [lines[40]]

    assert await orders.verdict({"lines": []}) == "filtered"
    assert await orders.verdict({"lines": "abc"}) == "transform not_a_list"
    assert await orders.verdict({"lines": [0] * 10_001}) == "transform too_many_parts"
    assert await orders.verdict({"id": 1, "lines": [{"to": "a"}, {}]}) == "transform missing"
    assert rabbit.depth("a") == 0


async def test_for_each_calls_in_order_and_verify_settles_the_part_in_doubt(route, target):
    orders = route({"for_each": "body", **http(target, verify={"url": target.url + "/{{ item }}"})})
    message = orders.message([10, 11, 12])
    target.answer(200, Reply(503, headers={"Retry-After": "1"}), Reply(drop=True), 200)
    assert await orders.verdict(message) == "unavailable 503"
    assert await orders.verdict(message) == "unknown_outcome disconnected"
    assert await orders.verdict(message) == "delivered"

    assert [call.body or call.path for call in target.calls] == [b"10", b"11", b"11", "/11", b"12"]
    keys = [call.headers["Idempotency-Key"] for call in target.calls if call.body]
    assert keys[1] == keys[2] and len(set(keys)) == 3


async def test_a_lookup_that_cannot_tell_the_parts_apart_is_refused(route, target):
    with pytest.raises(ProjectInvalid, match="about one item"):
        route({"for_each": "body.lines", **http(target, verify={"url": target.url + "/{{ parent.id }}"})})


async def test_a_failed_reply_repeats_no_call(route, target, rabbit, broker):
    target.answer(Reply(201, {"receipt": 1}))
    orders = route({**http(target), "reply": {"amqp": {"queue": "receipts"}}}, broker.publisher)
    message = orders.message(correlation_id="c1")
    assert (await orders.send(message)).failure.category == "configuration"

    rabbit.declare("receipts")
    message = unpack(pack(message))
    assert await orders.requests(message) == []
    assert await orders.verdict(message) == "delivered"
    (got,) = rabbit.drain("receipts", 1)
    assert (got.json, got.properties.correlation_id, len(target.calls)) == ({"receipt": 1}, "c1", 1)
    assert (got.properties.content_type, got.properties.delivery_mode) == ("application/json", 2)

    target.answer(Reply(200, {"receipt": 2}, cut=True), 422)
    assert [await orders.verdict(), await orders.verdict()] == ["unknown_outcome cut_short", "rejected 422"]
    assert rabbit.depth("receipts") == 0


async def test_a_reply_goes_to_the_sender(route, rabbit, broker, sql, database_url):
    rabbit.declare("mine")
    sql.script("create table t (id int, day date default '2025-02-01')")
    statement = "insert into t (id) values (:id) returning *"
    write = {"url": database_url, "sql": statement, "params": {"id": "{{ body.id }}"}, "idempotent": False}
    orders = route({"postgres": write, "reply": {"reply_to": True}}, broker.publisher)

    assert await orders.verdict(reply_to="mine") == "delivered"
    (got,) = rabbit.drain("mine", 1)
    assert got.json == {"count": 1, "rows": [{"id": 1, "day": "2025-02-01"}]}
    assert got.properties.correlation_id == "m1"
    assert await orders.verdict() == "delivered"
    assert (await orders.verdict(reply_to="gone")).startswith("rejected")
    assert await orders.verdict(reply_to="gateway.parking") == "transform routing_key"
    assert sql.value("select count(*) from t") == 3


async def test_a_python_target(route, rabbit, broker, offline_project):
    rabbit.declare("out")
    offline_project.write(
        "sink.py",
        """
        from gateway import PermanentError, TransientError

        def deliver(message):
            if message.body.get("raise"):
                kind = {"later": TransientError, "never": PermanentError}[message.body["raise"]]
                raise kind("no", code=message.body.get("code"))
            return {"key": message["idempotency_key"]}
        """,
    )

    def python(idempotent):
        to = {
            "python": {"call": "sink:deliver", "idempotent": idempotent},
            "reply": {"amqp": {"queue": "out"}},
        }
        return route(to, broker.publisher)

    safe, unsafe = python(True), python(False)
    assert await safe.verdict() == "delivered"
    assert len(rabbit.drain("out", 1)[0].json["key"]) == 32
    assert await safe.verdict({"raise": "later"}) == "server_error TransientError"
    assert await unsafe.verdict({"raise": "later"}) == "unknown_outcome TransientError"
    assert await unsafe.verdict({"raise": "later", "code": "unavailable"}) == "unavailable unavailable"
    assert await unsafe.verdict({"raise": "never"}) == "rejected PermanentError"
    assert await safe.verdict({"raise": "typo"}) == "internal KeyError"


async def test_items_have_their_given_name_and_one_format(route, broker, rabbit):
    rabbit.declare("out")
    amqp = {"exchange": "", "routing_key": "out", "headers": {"sku": "{{ sku }}"}}
    orders = route({"for_each": "body.skus", "as": "sku", "amqp": amqp}, broker.publisher)
    assert await orders.verdict({"skus": ["a", 7]}) == "delivered"
    assert [(each.json, each.headers["sku"]) for each in rabbit.drain("out", 2)] == [("a", "a"), (7, 7)]

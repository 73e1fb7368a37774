"""`reply` together with `dedupe`, `verify` and `for_each`: a failed publish repeats no call."""

import asyncio

import pytest

from gateway.model.envelope import pack, unpack
from gateway.model.progress import items_done
from gateway.store import Database, migrate
from tests.support import Reply, engine

BUSY = Reply(503, headers={"Retry-After": "1"})
DEDUPE = {"dedupe": {"key": "body.id"}}


@pytest.fixture
async def replying(route, broker, target, database_url):
    """Gives a route that answers into `receipts`, and a function for one try under the repeat rules."""
    database = Database(database_url, "gateway")
    await migrate(database)
    store = engine.Store(database)

    def build(http=None, branch=None, **keys):
        call = {"url": target.url, "idempotent": False, **(http or {})}
        to = {"http": call, "reply": {"amqp": {"queue": "receipts"}}, **(branch or {})}
        orders = route(to, broker.publisher, **keys)
        records = store.records(orders.pipeline)

        async def attempt(envelope, **about):
            """The verdict, and the envelope as it comes back from a queue."""
            outcome = await engine.attempt(orders.pipeline, envelope, records, **about)
            while outcome.delay:
                await asyncio.sleep(outcome.delay)
                envelope = unpack(pack(envelope))
                outcome = await engine.attempt(orders.pipeline, envelope, records, **about)
            return outcome.failure.category if outcome.failure else outcome.result, unpack(pack(envelope))

        return orders, attempt

    yield build
    await store.close()


def receipts(rabbit, count):
    got = {each.properties.message_id: each.json for each in rabbit.drain("receipts", count)}
    assert rabbit.depth("receipts") == 0
    return got


async def test_a_copy_is_a_duplicate_while_the_reply_is_owed(replying, target, rabbit):
    target.answer(Reply(201, {"receipt": 1}))
    orders, attempt = replying(**DEDUPE)
    verdict, owed = await attempt(orders.message())
    assert verdict == "configuration"

    rabbit.declare("receipts")
    assert (await attempt(orders.message()))[0] == "duplicate"
    assert (await attempt(owed))[0] == "delivered"
    assert (receipts(rabbit, 1), len(target.calls)) == ({"m1:reply": {"receipt": 1}}, 1)


@pytest.mark.parametrize("keys", [{}, DEDUPE])
async def test_the_lookups_answer_is_the_reply_to_a_call_in_doubt(replying, target, rabbit, keys):
    target.answer(Reply(drop=True), Reply(200, {"found": 1}))
    orders, attempt = replying({"verify": {"url": target.url + "/1", "after": "10ms"}}, **keys)
    verdict, owed = await attempt(orders.message())
    assert verdict == "configuration"

    rabbit.declare("receipts")
    assert (await attempt(owed))[0] == "delivered"
    assert receipts(rabbit, 1) == {"m1:reply": {"found": 1}}
    assert [call.method for call in target.calls] == ["POST", "GET"]


@pytest.mark.parametrize("overtaken", [None, "in part", "wholly"])
async def test_each_item_is_called_once_and_gets_its_own_reply(replying, target, rabbit, overtaken):
    busy = ["c"] if overtaken == "in part" else []
    target.answer(lambda call: busy.clear() or BUSY if call.json in busy else Reply(200, {"for": call.json}))
    orders, attempt = replying(branch={"for_each": "body.lines"}, **DEDUPE)
    order = {"id": 1, "lines": ["a", "b", "c"]}
    _, owed = await attempt(orders.message(order))
    verdict, owed = await attempt(owed)
    assert (verdict, items_done(owed.calls)) == ("configuration", [0])
    assert [request.preview()["body"] for request in await orders.requests(owed)] == ['"b"', '"c"']

    rabbit.declare("receipts")
    if overtaken:
        verdict, _ = await attempt(orders.message(order))
        assert verdict == ("delivered" if overtaken == "wholly" else "unavailable")
    assert (await attempt(owed))[0] == ("duplicate" if overtaken == "wholly" else "delivered")
    assert "".join(call.json for call in target.calls) == ("abcc" if overtaken == "in part" else "abc")
    # The copy publishes the reply that is owed too: it cannot know whether the first envelope survives.
    assert receipts(rabbit, 3 + bool(overtaken)) == {
        f"m1:{n}:reply": {"for": line} for n, line in enumerate("abc")
    }


@pytest.mark.parametrize("branch", [{}, {"for_each": "body.lines"}])
@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_reply_that_was_lost_with_its_worker_is_not_passed_over(
    replying, target, rabbit, branch, idempotent
):
    target.answer(Reply(201, {"receipt": 1}))
    orders, attempt = replying({"idempotent": idempotent}, branch, **DEDUPE)
    order = {"id": 1, "lines": ["a"]}
    assert (await attempt(orders.message(order)))[0] == "configuration"  # and that envelope is never stored

    rabbit.declare("receipts")
    assert (await attempt(engine.redelivered(orders.message(order))))[0] == "delivered"
    assert list(receipts(rabbit, 1).values()) == [{"receipt": 1}]
    assert ((await attempt(engine.redelivered(orders.message(order))))[0], len(target.calls)) == (
        "duplicate",
        1,
    )


@pytest.mark.parametrize("lines", [["a"], ["a", "b"]])
async def test_a_lost_reply_outlives_a_copy_and_a_wait_for_the_key(replying, target, rabbit, sql, lines):
    target.answer(lambda call: Reply(200, {"for": call.json}))
    orders, attempt = replying(branch={"for_each": "body.lines"}, **DEDUPE)
    order = {"id": 1, "lines": lines}
    assert (await attempt(orders.message(order)))[0] == "configuration"  # and that envelope is never stored

    rabbit.declare("receipts")
    if len(lines) == 1:
        again = engine.redelivered(orders.message(order))
        sql("update gateway.dedupe_claims set token = 7, until = now() + interval '0.5 s'")
    else:
        again = orders.message(order)
    assert (await attempt(again))[0] == "delivered"
    assert list(receipts(rabbit, len(lines)).values()) == [{"for": line} for line in lines]


async def test_a_reply_that_a_first_release_worker_lost_is_still_owed_at_a_replay(
    replying, target, rabbit, sql
):
    target.answer(Reply(201, {"receipt": 1}), 422, Reply(201, {"receipt": 1}))
    orders, attempt = replying({"idempotent": True}, **DEDUPE)
    assert (await attempt(orders.message()))[0] == "configuration"  # and that envelope is never stored
    sql("delete from gateway.call_log")
    rabbit.declare("receipts")

    verdict, parked = await attempt(engine.redelivered(orders.message()))
    assert verdict == "rejected"
    assert (await attempt(parked, replay=True))[0] == "delivered"
    assert receipts(rabbit, 1) == {"m1:reply": {"receipt": 1}}


async def test_a_message_does_not_expire_once_all_its_items_are_called(replying, target, rabbit):
    orders, attempt = replying(branch={"for_each": "body.lines"}, expires_after="1h", **DEDUPE)
    _, owed = await attempt(orders.message({"id": 1, "lines": ["a"]}))

    rabbit.declare("receipts")
    assert ((await attempt(owed, now=owed.expires_at + 1))[0], len(target.calls)) == ("delivered", 1)

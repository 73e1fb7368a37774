import asyncio
import gzip
import json
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gateway.engine.records.keys import body_digest
from gateway.store import claim_rows as claims
from tests.support import Reply, eventually
from tests.support.engine import redelivered

BUSY = Reply(503, headers={"Retry-After": "1"})
AGE = "update gateway.dedupe_claims set until = now() - interval '1 minute'"


def route(target, idempotent=True, **branch):
    return {
        "dedupe": {"key": "body.id"},
        "to": {"http": {"url": target.url, "idempotent": idempotent}, **branch},
    }


async def test_copies_that_reach_several_workers_together_make_one_call(worker, target):
    workers = [worker(route(target)), worker(), worker()]

    async def until_settled(each, body):
        while (result := await each.ends(body)) == "held":
            await asyncio.sleep(0.05)
        return result

    # In opposite orders, which would deadlock groups that were not sorted.
    tries = [
        until_settled(each, {"id": 39 - n if i % 2 else n})
        for i, each in enumerate(workers)
        for n in range(40)
    ]

    assert Counter(await asyncio.gather(*tries)) == {"delivered": 40, "duplicate": 80}
    assert sorted(call.json["id"] for call in target.calls) == list(range(40))


async def test_another_body_is_a_conflict_but_another_spelling_is_not(worker, target):
    gateway = worker(route(target))
    assert await gateway.ends('{"id": 1, "total": 10.50, "to": "é"}') == "delivered"

    assert await gateway.ends('\ufeff{"to":"\\u00e9",\r\n "total":10.5,"id":1}') == "duplicate"
    packed = gzip.compress('{"id": 1, "total": 10.50, "to": "é"}'.encode())
    assert await gateway.ends(gateway.message(packed, {"content_encoding": "gzip"})) == "duplicate"
    assert await gateway.ends('{"id": 1, "total": 10.500000000000000001, "to": "é"}') == "conflict"
    assert await gateway.ends(gateway.message({"id": 1}, id="a" * 32), replay=True) == "conflict"
    assert len(target.calls) == 1


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(values, values)
def test_a_digest_tells_values_apart_and_not_their_spelling(one, other):
    def digest(value, **style):
        return body_digest(json.dumps(value, **style).encode(), True)

    assert digest(one) == digest(one, indent=2, sort_keys=True, ensure_ascii=False)
    assert (digest(one) == digest(other)) == (
        json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    )


async def test_a_failed_message_leaves_its_key_free(worker, target):
    gateway, other = worker(route(target, False)), worker()
    target.answer(BUSY, 422, 200)

    assert await gateway.ends({"id": 1, "vat": "?"}) == "unavailable"
    assert await other.ends({"id": 1, "vat": "?"}) == "rejected"
    assert await gateway.ends({"id": 1, "vat": "CZ"}) == "delivered"
    assert (
        await gateway.ends(gateway.message({"id": 1, "vat": "CZ"}, id="a" * 32), replay=True) == "duplicate"
    )


async def test_a_copy_waits_for_a_call_in_flight_whose_lease_is_renewed(worker, target, sql):
    gateway, other = worker(route(target)), worker()
    target.answer(Reply(hang=True))
    first = asyncio.create_task(gateway.ends({"id": 1}))
    await eventually(lambda: target.calls)
    until = sql.value("select until from gateway.dedupe_claims")
    await eventually(lambda: sql.value("select until from gateway.dedupe_claims") > until)

    copy = await other({"id": 1})
    target.release()

    assert (copy.result, copy.delay > 0, await first, len(target.calls)) == ("held", True, "delivered", 1)


async def test_a_claim_knows_more_than_a_redelivery_does(worker, target):
    gateway = worker(route(target, False))

    assert await gateway.ends(redelivered(gateway.message({"id": 1}))) == "delivered"
    assert await gateway.ends(redelivered(gateway.message({"id": 1}))) == "duplicate"


async def test_a_key_made_of_a_generated_id_knows_nothing_after_a_crash(worker, target):
    gateway = worker({**route(target, False), "dedupe": {"key": "ids.message"}})

    assert await gateway.ends(redelivered(gateway.message({}))) == "unknown_outcome"
    assert target.calls == []


async def test_a_key_in_doubt_stops_copies_until_an_operator_replays_it(worker, target):
    gateway = worker(route(target, False))
    target.answer(500, 200)
    doubtful = gateway.message({"id": 1})
    doubtful.failure = (await gateway(doubtful)).failure

    assert await gateway.ends({"id": 1}) == "unknown_outcome"
    # Parked for another reason, so its operator knows nothing of the doubt.
    assert await gateway.ends(gateway.message({"id": 1}, id="b" * 32), replay=True) == "unknown_outcome"
    assert len(target.calls) == 1

    doubtful = gateway.through_a_queue(doubtful)
    assert await gateway.ends(doubtful, replay=True) == "delivered"
    assert await gateway.ends({"id": 1}) == "duplicate"


async def test_a_dead_workers_claim_is_taken_over_if_a_repeat_is_safe(worker, target, sql):
    gateway = worker(route(target))
    await gateway({"id": 1})
    await gateway.recorded()
    sql("update gateway.dedupe_claims set token = 7")
    assert await gateway.ends({"id": 1}) == "held"

    sql(AGE)

    assert await worker(route(target, False)).ends({"id": 1}) == "unknown_outcome"
    assert await gateway.ends({"id": 1}) == "delivered"


async def test_past_the_window_a_key_is_new_unless_its_message_was_redelivered(worker, target, sql):
    gateway = worker(route(target, False))
    for key in (1, 2):
        await gateway({"id": key})
    await gateway.recorded()
    sql(AGE)

    assert await gateway.ends({"id": 1, "other": "body"}) == "delivered"
    assert await gateway.ends({"id": 1, "other": "body"}) == "duplicate"
    assert await gateway.ends(redelivered(gateway.message({"id": 2}))) == "unknown_outcome"


async def test_a_copy_sends_only_the_items_that_are_left(worker, target):
    gateway = worker(route(target, False, for_each="body.lines"))
    target.answer(lambda call: BUSY if call.json == {"n": 1} else 200)
    order = {"id": 1, "lines": [{"n": 0}, {"n": 1}, {"n": 2}]}
    assert await gateway.ends(order) == "unavailable"
    target.answer(200)

    assert await gateway.ends({**order, "other": "body"}) == "conflict"
    assert await gateway.ends(order) == "delivered"

    assert sorted(call.json["n"] for call in target.calls if call.reply.status == 200) == [0, 1, 2]


async def test_each_try_at_a_long_list_logs_only_what_is_new(worker, target, sql):
    gateway = worker(route(target, for_each="body.lines"))
    envelope, sizes = gateway.message({"id": 1, "lines": list(range(200))}), []
    for _ in range(10):
        assert await gateway.ends(envelope, time_slice=0) == "held"
        sizes.append(sql.value("select sum(length(calls)) from gateway.call_log"))
    assert sizes[-1] < 1.2 * sizes[0]


async def test_without_the_store_nothing_is_sent_and_nothing_is_forgotten(
    worker, target, proxy, database_url, sql
):
    store = proxy(database_url)
    gateway = worker(route(target, False), store.url)
    target.answer(lambda call: store.refuse())

    assert await gateway.ends({"id": 1}) == "delivered"
    assert await gateway.ends({"id": 2}) == "held"
    assert len(target.calls) == 1

    store.heal()
    await eventually(lambda: sql.value("select token from gateway.dedupe_claims") == -1)
    assert await worker().ends({"id": 1}) == "duplicate"


async def test_old_keys_are_purged_in_bounded_batches(worker, target, sql):
    gateway = worker(route(target))
    await gateway({"id": 1})
    old = "select gen_random_uuid(), 0, -1, now(), now() from generate_series(1, $1)"
    sql(f"insert into gateway.dedupe_claims {old}", claims.PURGE_BATCH + 5)

    assert [await claims.purge(gateway.database) for _ in range(3)] == [claims.PURGE_BATCH, 5, 0]
    assert await gateway.ends({"id": 1}) == "duplicate"

import asyncio

import pytest

from gateway.model.retry import charge
from gateway.queues.once import made_no_call
from tests.support import Reply, eventually

ID = "a" * 32


def route(target, lookup=None, **more):
    verify = {"verify": {"url": lookup.url + "/{{ body.id }}", "after": "100ms"}} if lookup else {}
    return {"to": {"http": {"url": target.url, "idempotent": False, **verify}}, **more}


async def to_the_end(gateway, envelope):
    while (outcome := await gateway(envelope)).result == "held":
        await asyncio.sleep(outcome.delay)
        envelope = gateway.through_a_queue(envelope)
    return outcome, envelope


async def test_a_new_message_needs_no_store_and_a_retry_waits_for_it(worker, target, proxy, database_url):
    store = proxy(database_url)
    store.refuse()
    gateway = worker(route(target), store.url)

    assert await gateway.ends({}) == "delivered"
    assert await gateway.ends(gateway.message({}, id=ID)) == "held"
    assert len(target.calls) == 1


async def test_a_redelivered_message_is_not_sent(worker, target):
    gateway = worker(route(target))

    for id in ("", ID):
        failure = (await gateway(gateway.message({}, maybe_sent=True, id=id))).failure
        assert (failure.category, made_no_call(failure)) == ("unknown_outcome", True)
    assert target.calls == []


async def test_a_retry_that_comes_twice_acts_once(worker, target):
    gateway, other = worker(route(target)), worker()
    target.answer(503, 200)

    ends = [await each.ends(each.message({}, id=ID)) for each in (gateway, other, gateway)]

    assert (ends, len(target.calls)) == (["unavailable", "delivered", "duplicate"], 2)


async def test_a_call_that_is_cut_off_leaves_a_doubt(worker, target):
    gateway = worker(route(target))
    target.answer(Reply(hang=True))
    trying = asyncio.create_task(gateway(gateway.message({}, id=ID)))
    await eventually(lambda: target.calls)
    trying.cancel()
    await asyncio.wait([trying])

    assert await gateway.ends(gateway.message({}, id=ID)) == "unknown_outcome"


@pytest.mark.parametrize("dedupe", [{}, {"dedupe": {"key": "body.id"}}])
async def test_verify_settles_an_unknown_outcome(worker, target, make_target, dedupe):
    lookup = make_target()
    deployed = route(target, lookup, retry={"max_attempts": 3}, **dedupe)
    gateway = worker(deployed)

    async def case(key, answers, found, **fields):
        target.calls.clear()
        lookup.calls.clear()
        target.answer(*answers)
        lookup.answer(found)
        outcome, envelope = await to_the_end(gateway, gateway.message({"id": key}, **fields))
        if outcome.failure is None:
            return outcome.result, len(target.calls)
        charge(gateway.route.retry, envelope, outcome.failure, 0, 0)
        assert envelope.attempts == len(target.calls)
        return outcome.failure.category, envelope.reason, len(target.calls)

    assert await case(1, [Reply(drop=True)], 200) == ("delivered", 1)
    assert lookup.calls[0].path == "/1"
    assert lookup.calls[0].time - target.calls[0].time >= 0.1
    assert await case(2, [500, 200], 404) == ("delivered", 2)
    assert await case(3, [500], 503) == ("unknown_outcome", "permanent", 1)
    assert await case(4, [500], 404) == ("timeout", "exhausted", 3)
    assert await case(5, [200], 200, maybe_sent=True) == ("delivered", 1 if dedupe else 0)


async def test_after_a_crash_verify_waits_too(worker, target, make_target):
    lookup = make_target()
    gateway = worker(route(target, lookup))

    outcome = await gateway(gateway.message({"id": 1}, maybe_sent=True))

    assert (outcome.result, outcome.delay, lookup.calls) == ("held", pytest.approx(0.1, abs=0.001), [])

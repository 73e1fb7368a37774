import asyncio

from msgspec.structs import replace

from gateway.operations import closing, parked
from gateway.store import ParkingWriter
from gateway.store.causes import cause_of, fold_counts
from gateway.store.watch import read_parked
from tests.support.parking import failed, failure


def copy(deliveries=0):
    headers = {"x-delivery-count": deliveries} if deliveries else {}
    return failed({"n": 1}, message_id="m", deliveries=deliveries, headers=headers)


async def test_copies_of_one_envelope_are_one_row_even_once_it_is_closed(park, listed, ctx, choose):
    envelope = failed({"n": 1}, id="a" * 32)
    await park(envelope, replace(envelope))
    await closing.discard(ctx, await choose())
    await park(replace(envelope))
    assert await listed("state", state="all") == ["discarded"]


async def test_identical_messages_stay_apart_and_each_absorbs_its_own_redelivery(park, listed, ctx):
    ids = await park(copy(), copy())
    redelivered = [copy(1), copy(1)]
    await park(*redelivered)
    await park(*redelivered)
    await park(copy(2))
    assert await listed() == ids
    assert "merged" in [entry["action"] for entry in (await parked.show(ctx, ids[0]))["history"]]

    third = await park(copy(1))
    assert await listed() == ids + third


async def test_nothing_merges_without_an_id_or_into_a_closed_row(park, listed, ctx, choose):
    await park(*(failed({"n": 2}, id_generated=True, deliveries=n // 5) for n in range(10)))
    assert len(await listed()) == 10
    await closing.discard(ctx, await choose(ids=await park(copy(1))))
    await park(copy())
    assert len(await listed()) == 11


async def test_a_redelivery_merges_in_any_order_but_only_for_a_day(park, listed, database):
    await asyncio.gather(park(copy(1)), park(copy()), park(copy(2), copy(3)))
    assert len(await listed()) == 1
    await database.execute("UPDATE {schema}.parked SET seq = seq - {schema}.time_seq(90000)")
    await park(copy(4))
    assert len(await listed()) == 2


async def test_a_bad_row_fails_alone(database, listed):
    writer = ParkingWriter(database, {})
    envelopes = [failed({"n": 1}), failed({"n": 2}, deliveries=2**40), failed({"n": 3}, route="gone")]
    results = await asyncio.gather(*map(writer.park, envelopes), return_exceptions=True)
    assert [result is None for result in results] == [True, False, True]
    assert await listed("route") == ["orders", "gone"]


async def test_counts_follow_every_change(park, ctx, database, choose):
    errors = [failure(error=f"item {n} of order {n * 977} took 1.{n}s") for n in range(6)]
    ids = await park(*(failed({"n": n}, why) for n, why in enumerate(errors)), failed({}, route="other"))
    await parked.show(ctx, ids[0])
    await closing.discard(ctx, await choose(ids=ids[1:3]))
    for _ in range(2):
        counts = {
            r: (sum(p.by_category.values()), p.unseen) for r, p in (await read_parked(database)).items()
        }
        assert counts == {"orders": (4, 3), "other": (1, 1)}
        await fold_counts(database)
    largest, _ = await parked.groups(ctx, await choose())
    assert (largest["count"], largest["error"]) == (4, "item # of order # took #s")
    assert largest["sample"]["id"] == ids[5]
    assert "replay" in largest["action"]


def test_one_fault_in_any_number_of_items_is_one_cause():
    def cause(*paths):
        error = "the body breaks order.json: " + "; ".join(f"{path}: type" for path in paths)
        return cause_of("r", failure("validation", "type", error, fields=[(path, "type") for path in paths]))

    assert cause("body.items.0.qty") == cause("body.items.3.qty", "body.items.12.qty")
    assert cause("body.items.0.qty") != cause("body.items.0.sku")

"""Each call under the route's rules, where features meet: through `gateway run`."""

import json
import random
import signal
import threading
import time
from collections import Counter

import pytest

from gateway.components.sources.outbox import table
from tests.support import Reply, wait_until

FAST = {"retry": {"initial_delay": "20ms", "multiplier": 1}}


def items(target):
    return [call.json for call in target.calls if call.method == "POST"]


def wait_for_coverage(sql):
    """From then on, a redelivery with no receipt is known never to have been sent."""
    covered = "SELECT count(*) FROM gateway.record_coverage WHERE since < now() - interval '0.3 seconds'"
    wait_until(lambda: sql.value(covered))


def test_a_call_that_never_returns_fails_livez(project, rabbit):
    hook = """
        import asyncio
        from gateway.engine.middleware import guards

        guards._GRACE = 0

        async def send(message):
            while True:
                try:
                    await asyncio.sleep(3600)
                except asyncio.CancelledError:
                    pass
    """
    project.write("hooks.py", hook)
    project.route(
        "orders", {"to": {"python": {"call": "hooks:send", "idempotent": True, "timeout": "100ms"}}}
    )
    gateway = project.run()
    assert gateway.get("/livez").status == 200
    rabbit.publish("orders", {})
    wait_until(lambda: gateway.get("/livez").status == 503)
    gateway.wait_for_log("outlived its deadline")


def test_each_row_that_an_edit_leaves_is_written_once(project, rabbit, sql, database_url):
    sql("create table lines (n int check (n <> 1))")
    write = {"url": database_url, "sql": "insert into lines values (:n)", "params": {"n": "{{ item }}"}}
    project.route("orders", {"to": {"for_each": "body", "postgres": {**write, "idempotent": False}}})
    project.run()
    rabbit.publish("orders", list(range(40)), message_id="m1")
    [row] = wait_until(lambda: project.json("parked", "list"))

    patch = project.write("patch.json", [{"op": "remove", "path": "/1"}])
    project.cli("parked", "edit", row["id"], "--patch", patch)
    project.cli("replay", row["id"])

    assert [each["n"] for each in sql("select n from lines order by n")] == [0, *range(2, 40)]


def test_the_rate_limit_and_a_pause_apply_to_each_item(project, rabbit, target, to_target):
    project.route("orders", {"to": {"for_each": "body", **to_target()}, "rate_limit": "20/s"})
    project.run()
    rabbit.publish("orders", list(range(100)))
    calls = target.wait_for(11)
    assert calls[10].time - calls[0].time >= 0.4

    project.cli("pause", "orders")
    assert (len(target.calls) < 100, rabbit.depth("gateway.orders.retry")) == (True, 1)
    project.cli("resume", "orders")
    target.wait_for(100)
    assert items(target) == list(range(100))


def test_a_long_list_with_a_few_failures_is_delivered(project, rabbit, target, to_target, parked):
    chance = random.Random(1)
    target.answer(lambda call: 503 if chance.random() < 0.01 else 200)
    project.route("orders", {"to": {"for_each": "body", **to_target()}, **FAST})
    project.run()
    rabbit.publish("orders", list(range(1000)))
    wait_until(lambda: parked() or items(target)[-1:] == [999])
    assert (len(target.calls) > 1004, parked()) == (True, [])


def test_a_long_list_goes_on_after_a_reload_a_stop_and_a_lost_connection(
    project, rabbit, sql, target, make_target, to_target, proxy, amqp_url, parked
):
    broker, lookup = proxy(amqp_url), make_target()
    project.env["GATEWAY_AMQP_URL"] = broker.url
    target.answer(Reply(delay=0.03))
    lookup.answer(lambda call: 200 if int(call.path[1:]) in items(target) else 404)
    verify = {"url": lookup.url + "/{{ item }}", "after": "200ms"}
    project.route("orders", {"to": {"for_each": "body", **to_target(False, verify=verify)}})
    gateway = project.run()
    wait_for_coverage(sql)
    rabbit.publish("orders", list(range(150)))

    target.wait_for(10)
    broker.reset()
    target.wait_for(len(target.calls) + 20)
    gateway.signal(signal.SIGHUP)
    gateway.wait_for_log("reloaded")
    target.wait_for(len(target.calls) + 10)
    assert (gateway.stop(), len(target.calls) < 150) == (0, True)
    project.run()

    target.wait_for(150)
    assert (items(target), parked()) == (list(range(150)), [])


@pytest.mark.parametrize("own_ids", [True, False])
def test_a_kill_under_a_rate_limit_leaves_in_doubt_only_what_may_have_left(
    project, rabbit, sql, target, to_target, own_ids
):
    project.route("orders", {"to": to_target(False), "rate_limit": "10/s"})
    gateway = project.run()
    wait_for_coverage(sql)
    rabbit.publish_many("orders", list(range(40)), **({"message_id": str} if own_ids else {}))
    target.wait_for(5)
    gateway.kill()
    before = items(target)
    project.route("orders", {"to": to_target(False)})
    project.run()

    def in_doubt():
        return [json.loads(row["body"]) for row in sql("SELECT body FROM gateway.parked")]

    wait_until(lambda: {*items(target), *in_doubt()} == set(range(40)))
    assert max(Counter(items(target)).values()) == 1
    assert len(set(in_doubt()) - set(before)) <= 1


def test_what_was_sent_while_the_store_was_away_is_in_doubt_after_a_kill(
    project, rabbit, sql, target, to_target, numbered, proxy, database_url, parked
):
    store = proxy(database_url)
    project.route("orders", {"to": to_target(False, timeout="1m"), "concurrency": 2})
    gateway = project.run(env={"GATEWAY_DATABASE_URL": store.url})
    wait_for_coverage(sql)
    target.answer(Reply(hang=True))
    store.refuse()
    numbered("orders", range(4))
    target.wait_for(2)
    gateway.kill()

    target.answer(200)
    project.run()
    wait_until(lambda: parked() == ["m0", "m1"])
    assert sorted(call.json["n"] for call in target.wait_for(4)) == [0, 1, 2, 3]
    wait_for_coverage(sql)


def test_replays_and_live_messages_share_the_concurrency(project, target, to_target, numbered, parked):
    one_call, overlaps = threading.Lock(), []

    def slowly(call):
        if one_call.acquire(blocking=False):
            time.sleep(0.03)
            one_call.release()
        else:
            overlaps.append(call)
        return 200

    target.answer(422)
    project.route("orders", {"to": to_target(), "concurrency": 1})
    project.run()
    numbered("orders", range(20))
    wait_until(lambda: len(parked()) == 20)
    ids = [row["id"] for row in project.json("parked", "list")]
    target.answer(slowly)
    numbered("orders", range(20, 150))
    for half in (ids[:10], ids[10:]):
        project.cli("replay", *half, "--no-wait", "--yes")
    target.wait_for(170)
    assert overlaps == []


def test_a_worker_that_has_lost_its_key_makes_no_call(
    project, rabbit, target, make_target, to_target, proxy, database_url
):
    store, lookup = proxy(database_url), make_target()
    lookup.answer(Reply(200, {}, hang=True), Reply(200, {}))
    steps = [{"enrich": {"into": "x", "http": {"url": lookup.url, "timeout": "1m"}}}]
    project.route("orders", {"ordering": {"key": "'k'"}, "steps": steps, "to": to_target(timeout="1s")})
    first = project.run(env={"GATEWAY_DATABASE_URL": store.url})
    rabbit.publish_many("orders", list(range(4)), message_id=str)
    lookup.wait_for(1)
    store.stall()
    project.run(ready=False)
    target.wait_for(4)

    lookup.release()
    store.heal()
    assert (first.stop(), items(target)) == (0, [0, 1, 2, 3])


def test_an_outbox_batch_that_is_published_again_overtakes_nothing(project, sql, target, to_target):
    sql.script(table.ddl("gateway_outbox"))
    sql.script("""
        CREATE SEQUENCE deletes;
        CREATE FUNCTION drop_link() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('deletes') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
            RETURN OLD;
        END $$;
        CREATE TRIGGER drop_link BEFORE DELETE ON gateway_outbox FOR EACH ROW EXECUTE FUNCTION drop_link()
    """)
    # With one id for all, and identical rows among them: none of those is a copy.
    sql("INSERT INTO gateway_outbox (message_id, body) SELECT 'm', n % 7 FROM generate_series(0, 49) n")
    project.route("orders", {"from": {"outbox": {}}, "ordering": {"key": "'k'"}, "to": to_target()})
    project.run()
    wait_until(lambda: not sql.value("SELECT count(*) FROM gateway_outbox"))
    sql("INSERT INTO gateway_outbox (body) VALUES ('-1')")
    wait_until(lambda: items(target)[-1:] == [-1])
    assert (items(target), sql.value("SELECT last_value FROM deletes")) == (
        [*(n % 7 for n in range(50)), -1],
        52,
    )


def test_a_malformed_body_holds_the_key_in_its_header(project, rabbit, target, to_target, parked):
    project.route(
        "orders", {"ordering": {"key": "headers.key"}, "ids": {"business": "body.id"}, "to": to_target()}
    )
    project.run()
    for key, body in (("a", b"{"), ("a", 1), ("b", 2)):
        rabbit.publish("orders", body, headers={"key": key}, message_id=f"{key}{body}")
    wait_until(lambda: parked() and target.calls)
    [status] = project.json("status")
    assert ([(held["key"], held["waiting"]) for held in status["held"]], items(target)) == ([("a", 1)], [2])


def test_a_wall_clock_that_steps_back_stops_no_rate_limit_retry_or_probe(
    project, target, to_target, numbered
):
    hook = """
        import time

        real, steps = time.time, []
        time.time = lambda: real() - 600 * len(steps)

        def step_back(message):
            steps.append(1)
    """
    project.write("hooks.py", hook)
    target.answer(*[503] * 4, 200)
    keys = {"rate_limit": "50/s", "concurrency": 1, "breaker": {"failures": 2, "cooldown": "200ms"}}
    retry = {"retry": {"initial_delay": "300ms"}}
    project.route("orders", {"steps": [{"python": "hooks:step_back"}], "to": to_target(), **keys, **retry})
    project.run()
    numbered("orders", range(10))
    calls = target.wait_for(14)
    assert sorted(call.json["n"] for call in calls[4:]) == list(range(10))


def test_a_reload_while_the_store_is_away_leaves_no_gap_for_good(
    project, rabbit, sql, target, to_target, proxy, database_url
):
    def noted():
        return any("unrecorded" in each["name"] for each in rabbit.api("GET", "exchanges/{vhost}"))

    store = proxy(database_url)
    project.route("orders", {"to": to_target(False)})
    gateway = project.run(env={"GATEWAY_DATABASE_URL": store.url})
    store.refuse()
    rabbit.publish("orders", {})
    target.wait_for(1)
    assert noted()
    gateway.signal(signal.SIGHUP)
    gateway.wait_for_log("reloaded")
    store.heal()
    wait_until(lambda: not noted())
    wait_for_coverage(sql)


def test_the_store_keeps_a_response_only_while_its_reply_is_owed(
    project, rabbit, sql, target, to_target, parked
):
    def responses():
        assert not sql.value("SELECT count(*) FROM gateway.call_log WHERE calls LIKE $1", b"%c2VjcmV0%")
        return sql.value("SELECT count(response) FROM gateway.dedupe_claims")

    target.answer(Reply(200, b"..secret"))  # behind the line break before it, base64 spells it as above
    project.route(
        "orders", {"to": {"for_each": "body", **to_target(False), "reply": {"amqp": {"queue": "out"}}}}
    )
    project.run()
    rabbit.publish_many("orders", [[1, 2], [3, 4]], message_id=str)
    wait_until(lambda: len(parked()) == 2)
    assert responses() == 2

    rabbit.declare("out")
    project.cli("parked", "erase", "--message-id", "0", "--reason", "asked for", "--yes")
    project.cli("replay", "--message-id", "1")
    assert [reply.body for reply in rabbit.drain("out", 2)] == [b"..secret"] * 2
    wait_until(lambda: responses() == 0)

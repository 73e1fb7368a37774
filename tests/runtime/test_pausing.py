"""Stopping a route on purpose: by an operator, by the clock, by a mass failure, and for good."""

import signal
from datetime import UTC, datetime, timedelta

from tests.support import wait_until


def test_a_pause_outlives_a_restart_and_a_batch_lets_exactly_so_many_through(
    project, rabbit, target, to_target, numbered, state, proxy, database_url
):
    project.route("orders", {"to": to_target(idempotent=False)})
    gateway = project.run()
    assert "did you mean `orders`" in project.cli("pause", "order", check=2).stderr
    assert "not paused" in project.cli("resume", "orders", "--batch", 1, check=2).stderr
    assert project.json("pause", "orders", "--reason", "ERP upgrade")["settled"]
    assert rabbit.consumers("orders") == 0
    numbered("orders", range(40))
    assert gateway.stop() == 0

    # Even while the store, which holds the pause, is down.
    store = proxy(database_url)
    project.env["GATEWAY_DATABASE_URL"] = store.url
    project.run().stop()
    store.refuse()
    gateway = project.run("--workers", 2)
    assert state(gateway, "orders") == "paused"
    store.heal()

    for batch, left in ((1, 39), (7, 32)):
        project.cli("resume", "orders", "--batch", batch)
        target.wait_for(40 - left)
        assert project.json("pause", "orders")["settled"]
        assert (rabbit.depth("orders"), len(target.calls)) == (left, 40 - left)
    project.cli("resume", "orders")
    assert sorted(call.json["n"] for call in target.wait_for(40)) == list(range(40))


def test_one_reason_ending_does_not_lift_another(project, rabbit, target, to_target, numbered, state):
    now = datetime.now(UTC)
    window = f"{now - timedelta(hours=1):%H:%M}-{now + timedelta(hours=1):%H:%M}"
    project.route("orders", {"to": to_target(), "maintenance": {"daily": window}})
    gateway = project.run()
    numbered("orders", range(3))
    project.cli("pause", "orders")
    wait_until(lambda: state(gateway, "orders") == "paused")
    project.cli("resume", "orders")
    wait_until(lambda: state(gateway, "orders") == "maintenance")
    assert (rabbit.depth("orders"), target.calls) == (3, [])

    project.route("orders", {"to": to_target()})
    gateway.signal(signal.SIGHUP)
    target.wait_for(3)


def test_a_mass_failure_pauses_the_route(project, rabbit, target, to_target, numbered, state, parked, sql):
    target.answer(422)
    project.route(
        "orders", {"to": to_target(), "concurrency": 2, "pause_when": {"parked_ratio": 0.5, "min": 10}}
    )
    gateway = project.run()
    numbered("orders", range(100))
    assert wait_until(lambda: sql("SELECT automatic FROM gateway.pauses")) == [{"automatic": True}]
    assert state(gateway, "orders") == "paused"
    wait_until(lambda: len(parked()) + rabbit.depth("orders") + rabbit.depth("gateway.orders.retry") == 100)
    assert 10 <= len(parked()) <= 12

    target.answer(200)
    project.cli("resume", "orders")
    target.wait_for(100)


def test_a_removed_route_strands_nothing_and_jams_no_other(
    project, rabbit, target, to_target, numbered, parked
):
    target.answer(lambda call: 503 if call.path == "/old" or len(calls("/kept")) == 1 else 200)

    def calls(path):
        return [call for call in target.calls if call.path == path]

    common = {"retry": {"initial_delay": "2s", "max_attempts": 100, "multiplier": 1}, "breaker": False}
    source = {"queue": "old", "bind": [{"exchange": "shop", "keys": ["old"]}]}
    old = project.route("old", {**common, "from": source, "to": to_target(path="/old")})
    project.route("kept", {**common, "to": to_target(path="/kept")})
    gateway = project.run()
    numbered("old", range(40))
    target.wait_for(40)
    assert "still running" in project.cli("retire", "old", "--yes", check=2).stderr

    old.unlink()
    gateway.signal(signal.SIGHUP)
    wait_until(lambda: rabbit.consumers("old") == rabbit.consumers("gateway.old.retry") == 0)
    numbered("old", range(40, 45))
    rabbit.publish("kept", {"n": -1})
    wait_until(lambda: project.cli("retire", "old", "--yes", check=False).returncode == 0)

    wait_until(lambda: parked() == sorted(f"m{n}" for n in range(45)))
    wait_until(lambda: len(calls("/kept")) == 2)
    assert not rabbit.exists("gateway.old.retry")
    assert rabbit.api("GET", "exchanges/{vhost}/shop/bindings/source") == []


def test_retries_of_a_route_whose_file_is_gone_are_parked(project, target, to_target, numbered, parked):
    target.answer(503)
    old = project.route("old", {"to": to_target(), "retry": {"initial_delay": "3s"}})
    project.route("kept", {"to": to_target()})
    gateway = project.run()
    numbered("old", range(3))
    target.wait_for(3)
    old.unlink()
    gateway.signal(signal.SIGHUP)
    wait_until(lambda: parked() == ["m0", "m1", "m2"])
    assert {row["code"] for row in project.json("parked", "list")} == {"route_gone"}

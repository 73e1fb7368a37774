"""Stopping, reloading and killing the gateway."""

import os
import signal
import threading
from collections import Counter

import psutil

from tests.support import Reply, wait_until


def test_a_rolling_restart_repeats_and_parks_nothing(project, rabbit, target, to_target, parked):
    target.answer(Reply(delay=0.05))
    project.route(
        "orders", {"to": to_target(idempotent=False), "concurrency": 8, "retry": {"max_attempts": 1}}
    )
    old = project.run()
    enough = threading.Event()
    sent = []

    def produce():
        while not enough.wait(0.005):
            rabbit.publish("orders", {"n": len(sent)})
            sent.append(True)

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        for _ in range(2):
            new = project.run()
            assert old.stop() == 0
            old = new
        old.signal(signal.SIGHUP)
        old.wait_for_log("reloaded")
        target.wait_for(len(target.calls) + 30)
    finally:
        enough.set()
        producer.join()
    wait_until(lambda: len(target.calls) + len(parked()) >= len(sent))
    assert old.stop() == 0
    assert parked() == []
    assert Counter(call.json["n"] for call in target.calls) == Counter(range(len(sent)))


def test_a_call_that_outlasts_the_drain_timeout_is_not_lost(project, rabbit, target, to_target):
    target.answer(Reply(hang=True))
    project.route("orders", {"to": to_target(timeout="5m")})
    gateway = project.run("--drain-timeout", "1s")
    rabbit.publish("orders", {"n": 1})
    target.wait_for(1)
    assert gateway.stop() == 0
    wait_until(lambda: rabbit.depth("orders") == 1)


def test_a_crash_parks_only_the_calls_that_may_have_been_sent(
    project, rabbit, target, to_target, numbered, parked
):
    target.answer(Reply(hang=True))
    project.route("orders", {"to": to_target(idempotent=False, timeout="5m"), "concurrency": 4})
    gateway = project.run()
    numbered("orders", range(20))
    in_flight = sorted(f"m{call.json['n']}" for call in target.wait_for(4))
    gateway.kill()
    target.answer(200)
    project.run()
    assert sorted(call.json["n"] for call in target.wait_for(20)) == list(range(20))
    assert wait_until(lambda: len(parked()) == 4 and parked()) == in_flight
    assert {row["category"] for row in project.json("parked", "list")} == {"unknown_outcome"}


def test_a_bad_reload_keeps_the_old_project_and_a_good_one_takes_effect(project, rabbit, target, to_target):
    project.route("orders", {"to": to_target(path="/old")})
    gateway = project.run("--workers", 1)
    project.route("orders", {"to": to_target(path="/new"), "retyr": {}})
    gateway.signal(signal.SIGHUP)
    gateway.wait_for_log("did you mean `retry`")
    rabbit.publish("orders", {"n": 1})
    assert target.wait_for(1)[0].path == "/old"

    target.answer(503, 200)
    project.route("orders", {"to": to_target(path="/new"), "retry": {"initial_delay": "300ms"}})
    project.route("added", {"to": to_target(path="/added")})
    gateway.signal(signal.SIGHUP)
    wait_until(lambda: gateway.get("/readyz").json["routes"] == {"orders": "consuming", "added": "consuming"})
    rabbit.publish("orders", {"n": 2})
    _, first, second = target.wait_for(3)
    assert (first.path, second.path) == ("/new", "/new")
    assert 0.3 <= second.time - first.time < 10


def test_the_supervisor_replaces_a_worker_and_its_workers_end_with_it(project, target, to_target, numbered):
    def delivered():
        return gateway.metric("gateway_delivered_total", route="orders")

    project.route("orders", {"to": to_target()})
    gateway = project.run("--workers", 2)
    numbered("orders", range(30))
    wait_until(lambda: delivered() == 30)

    victim, survivor = gateway.children
    os.kill(victim.pid, signal.SIGKILL)
    wait_until(lambda: len(set(gateway.children) - {victim}) == 2 and gateway.ready)
    assert survivor.is_running()
    numbered("orders", range(30, 60))
    wait_until(lambda: delivered() == 60)

    workers = gateway.children
    gateway.signal(signal.SIGKILL)
    wait_until(lambda: not any(it.is_running() and it.status() != psutil.STATUS_ZOMBIE for it in workers))


def test_wrong_arguments_and_a_bad_project_exit_2_before_anything_is_consumed(project, rabbit, to_target):
    project.route("orders", {"to": to_target(), "steps": [{"validate": "schemas/none.json"}]})
    for arguments, named in (
        (("--listen", "nowhere"), "--listen"),
        (("--drain-timeout", "soon"), "--drain-timeout"),
        (("--listen", "127.0.0.1:0"), "none.json"),
    ):
        assert named in project.cli("run", *arguments, check=2).stderr
    assert rabbit.queues() == {}


def test_a_worker_that_can_no_longer_reconnect_ends_rather_than_idles(project):
    project.write(
        "hooks.py",
        """
        from gateway.amqp.connection import Connection

        Connection.connect = None

        def deliver(message): ...
        """,
    )
    project.route("orders", {"to": {"python": {"call": "hooks:deliver", "idempotent": True}}})
    assert project.run(ready=False).wait() == 4

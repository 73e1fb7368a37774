"""Incidents from end to end: real workers, broker, store, targets and channels."""

import json

from tests.support import wait_until

QUICK = {"group_wait": "1s", "unavailable_for": "3s", "resolve_after": "2s"}


def http(target, **more):
    return {"to": {"http": {"url": target.url, "idempotent": True}}, **more}


def events(channel):
    return [call.json["event"] for call in channel.calls]


def status_of(project, route):
    return project.json("status", route)[0]


def test_an_outage_on_two_routes_and_workers_is_one_alert_across_a_restart(
    project, rabbit, sql, target, make_target
):
    channel = make_target()
    channels = [{"name": "team", "webhook": channel.url}]
    project.settings({"alerts": {**QUICK, "oldest_age": "8s", "channels": channels}})
    erp = {
        "source": "Shop",
        "destination": "ERP",
        "owner": "integration",
        "ids": {"business": "body.n"},
        "breaker": {"cooldown": "1s"},
        "retry": {"initial_delay": "1s", "max_attempts": 20, "multiplier": 1},
    }
    for name in ("orders", "invoices"):
        project.route(name, http(target, operation=f"create-{name}", **erp))
        rabbit.declare(name)
        rabbit.publish_many(name, [{"n": n} for n in range(1500)])
    target.answer(503)
    first = project.run("--workers", 2)

    opened = channel.wait_for(1)[0].json
    assert (opened["event"], opened["level"], opened["kind"]) == ("opened", "error", "unavailable")
    assert (opened["source"], opened["destination"], opened["owner"]) == ("Shop", "ERP", "integration")
    assert (opened["category"], opened["code"], opened["stage"]) == ("unavailable", "503", "deliver")
    assert sorted(opened["routes"]) == ["invoices", "orders"]
    assert 2900 <= opened["counts"]["affected"] <= 3010  # a few are always between two queues
    assert opened["business_id"].isdigit() and opened["next_attempt_at"]
    assert opened["link"] == f"{first.url}/incidents/{opened['incident']}"
    status = status_of(project, "orders")
    assert (status["state"], status["workers"], status["incidents"]) == (
        "breaker_open",
        2,
        [opened["incident"]],
    )
    assert "503" in status["reason"] and status["oldest_age"] >= 2

    assert first.stop() == 0
    second = project.run()
    wait_until(lambda: second.metric("gateway_breaker_open", route="orders"))
    wait_until(lambda: (second.metric("gateway_oldest_age_seconds", route="orders") or 0) > 10)
    target.answer(200)

    resolved = channel.wait_for(2, timeout=120)[1].json
    assert (resolved["event"], resolved["incident"]) == ("resolved", opened["incident"])
    counts = resolved["counts"]
    assert (counts["affected"], counts["worked_off"], counts["still_parked"]) == (3000, 3000, 0)
    assert resolved["duration"] > 8
    assert second.metric("gateway_unavailable_seconds_total", route="orders") > 3
    assert second.metric("gateway_recovery_seconds", route="orders") > 8
    assert second.stop() == 0
    assert events(channel) == ["opened", "resolved"]
    assert sql("SELECT state FROM gateway.incidents") == [{"state": "resolved"}]
    assert status_of(project, "orders")["totals"]["delivered"] == 1500


def test_cured_errors_call_nobody_while_old_messages_and_a_parked_payment_do(
    project, rabbit, target, make_target
):
    team, everything, pager = make_target(), make_target(), make_target()
    team.answer(503, 200)  # a channel that is down is tried again
    channels = [
        {"name": "team", "webhook": team.url},
        {"name": "all", "webhook": everything.url, "min_level": "info"},
        {"name": "pager", "apprise": pager.url.replace("http://", "json://"), "min_level": "critical"},
    ]
    project.settings({"alerts": {"group_wait": "1s", "resolve_after": "1s", "channels": channels}})
    failed_once = set()

    def answer(call):
        if call.json == "refuse":
            return 422
        return 200 if call.json in failed_once else failed_once.add(call.json) or 503

    target.answer(answer)
    project.route("cured", http(target, destination="A", breaker=False, retry={"initial_delay": "200ms"}))
    project.route("old", http(target, destination="B", alerts={"oldest_age": "2s", "escalate_after": "2s"}))
    project.route("pay", http(target, destination="C", criticality="critical"))
    gateway = project.run()
    project.cli("pause", "old")
    wait_until(lambda: gateway.metric("gateway_route_state", route="old", state="paused"))
    failed_once.update(range(1000, 1010))
    rabbit.publish_many("old", [str(n) for n in range(1000, 1010)])
    rabbit.publish_many("cured", [str(n) for n in range(500)])
    rabbit.publish("pay", '"refuse"', message_id="<!channel> @here", priority=4)

    def heard(channel, route):
        return [call.json for call in channel.calls if call.json["routes"] == [route]]

    wait_until(lambda: [alert["event"] for alert in heard(team, "old")][-1:] == ["escalated"])
    old = heard(everything, "old")[0]
    assert (old["kind"], old["level"], old["counts"]["affected"]) == ("oldest_age", "error", 10)
    payment = wait_until(lambda: heard(everything, "pay"))[0]
    assert (payment["level"], payment["priority"], payment["counts"]["parked"]) == ("critical", 4, 1)
    assert payment["command"] == "gateway parked groups --route pay"
    assert "<!" not in json.dumps(payment) and "@here" not in json.dumps(payment)
    assert sorted(call.json["title"].partition(":")[0] for call in pager.wait_for(2)) == [
        "CRITICAL",
        "CRITICAL, escalated",
    ]

    # Quiet has not resolved the payment; a person's word does.
    assert [alert["event"] for alert in heard(everything, "pay")] == ["opened"]
    assert project.json("incidents", "ack", payment["incident"][:8])["acknowledged_by"]
    project.cli("resume", "old")
    for route in ("pay", "old"):
        wait_until(lambda route=route: heard(team, route)[-1]["event"] == "resolved")
    assert heard(team, "pay")[-1]["counts"]["still_parked"] == 1
    assert heard(team, "old")[-1]["counts"]["worked_off"] == 10

    assert gateway.metric("gateway_delivered_total", route="cured") == 500
    assert gateway.metric("gateway_errors_total", route="cured", category="unavailable") == 500
    assert heard(team, "cured") == []
    assert {alert["level"] for alert in heard(everything, "cured")} <= {"warning"}
    assert team.calls[0].body in [call.body for call in team.calls[1:]]


def test_the_store_and_the_broker_going_away_make_one_alert_each(
    project, sql, target, make_target, proxy, database_url, amqp_url
):
    channel, store, broker = make_target(), proxy(database_url), proxy(amqp_url)
    project.env |= {"GATEWAY_DATABASE_URL": store.url, "GATEWAY_AMQP_URL": broker.url}
    project.settings({"alerts": {**QUICK, "channels": [{"name": "team", "webhook": channel.url}]}})
    project.route("orders", http(target))
    first = project.run("--workers", 2)

    store.refuse()
    store.reset()
    assert "PostgreSQL at" in channel.wait_for(1)[0].json["description"]
    # The recovery notice outlives the worker that alerted.
    assert first.stop() == 0
    store.heal()
    gateway = project.run("--workers", 2)
    opened, resolved = channel.wait_for(2)
    assert opened.json["incident"] == resolved.json["incident"]

    broker.refuse()
    broker.reset()
    channel.wait_for(3)
    assert json.loads(project.cli("status", "--json", check=3).stdout)[0]["state"] == "disconnected"
    broker.heal()
    channel.wait_for(4)

    assert gateway.stop() == 0
    assert [(call.json["kind"], call.json["event"]) for call in channel.calls] == [
        ("store_unreachable", "opened"),
        ("store_unreachable", "resolved"),
        ("broker_unreachable", "opened"),
        ("broker_unreachable", "resolved"),
    ]
    assert sorted(
        row["key"] for row in sql("SELECT key FROM gateway.incidents WHERE state = 'resolved'")
    ) == [
        "broker_unreachable",
        "store_unreachable",
    ]


def test_the_recovery_notice_outlives_a_worker_killed_with_store_and_broker_away(
    project, target, make_target, proxy, database_url, amqp_url, tmp_path
):
    channel, store, broker = make_target(), proxy(database_url), proxy(amqp_url)
    project.env |= {"GATEWAY_DATABASE_URL": store.url, "GATEWAY_AMQP_URL": broker.url}
    project.env["XDG_STATE_HOME"] = str(state := tmp_path / "state")
    project.settings({"alerts": {**QUICK, "channels": [{"name": "team", "webhook": channel.url}]}})
    project.route("orders", http(target))
    first = project.run()

    for service in (store, broker):
        service.refuse()
        service.reset()
    first.wait_for_log("alert sent")
    first.kill()
    for service in (store, broker):
        service.heal()
    second = project.run()

    wait_until(lambda: "resolved" in events(channel))
    wait_until(lambda: not list(state.glob("*/*")))
    assert second.stop() == 0
    # The kill may come before the send is recorded.
    assert events(channel) in (["opened", "resolved"], ["opened", "opened", "resolved"])
    assert len({call.json["incident"] for call in channel.calls}) == 1

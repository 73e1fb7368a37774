"""The recovery as an operator does it: real commands, and a real worker."""

import json
import sys

from tests.support import Reply, free_port, wait_until
from tests.support.parking import failed

FIELDS = {
    *("id", "state", "route", "message_id", "business_id", "correlation_id", "trace_id", "source"),
    *(
        "destination",
        "operation",
        "priority",
        "criticality",
        "first_seen_at",
        "last_attempt_at",
        "expires_at",
    ),
    *("attempts", "stage", "category", "reason", "code", "error", "last_response", "exchange", "routing_key"),
}


def orders(target, **more):
    to = {"http": {"url": target.url, "idempotent": True}}
    return {"ids": {"business": "body.no"}, "sensitive": ["body.email"], "to": to, **more}


def test_see_the_causes_fix_them_and_replay(project, rabbit, target, tmp_path):
    project.schema("order.json", {"properties": {"qty": {"type": "integer"}}})
    project.route("orders", orders(target, steps=[{"validate": "schemas/order.json"}], journal="1h"))
    target.answer(Reply(422, {"error": "no customer ann@example.com"}))
    gateway = project.run()
    for no, qty in enumerate([1, 2, 3, "four"]):
        rabbit.publish(
            "orders", {"no": f"o{no}", "qty": qty, "email": "ann@example.com"}, message_id=f"m{no}"
        )
    wait_until(lambda: len(project.json("parked", "list")) == 4)

    rejected, invalid = project.json("parked", "groups")
    assert (rejected["count"], invalid["category"]) == (3, "validation")
    assert set(rejected["sample"]) >= FIELDS
    id = invalid["sample"]["id"]
    for command in (["list"], ["groups"], ["show", rejected["sample"]["id"]], ["export", "--csv"]):
        output = project.cli("parked", *command).stdout
        assert "rejected" in output
        assert "ann@" not in output

    editor = tmp_path / "editor.py"
    editor.write_text(
        "import pathlib, sys; p = pathlib.Path(sys.argv[1])\n"
        "p.write_text(p.read_text().replace('\"four\"', '4'))"
    )
    project.env["VISUAL"] = f"{sys.executable} {editor}"
    assert "revision 1" in project.cli("parked", "edit", id).stdout
    assert "4 would be sent" in project.cli("replay", "--dry-run").stdout
    assert "--yes" in project.cli("replay", check=2).stderr
    assert "canary failed" in project.cli("replay", "--canary", "1", "--yes", check=1).stdout
    assert len(target.calls) == 4

    target.answer(200)
    assert project.json("replay", "--rate", "50/s", "--yes")["resolved"] == 4
    assert {"no": "o3", "qty": 4, "email": "ann@example.com"} in [call.json for call in target.calls]
    assert len({call.headers["Idempotency-Key"] for call in target.calls}) == 4
    assert [job["state"] for job in project.json("jobs")] == ["done", "stopped"]
    assert "read_raw" not in (trail := project.cli("audit").stdout)
    assert all(action in trail for action in ("edit", "replay", "export"))

    rabbit.publish("orders", {"no": "o9"})
    assert wait_until(lambda: project.json("find", "o9"))[0]["state"] == "delivered"
    assert "resolved" in project.cli("find", "o3").stdout
    assert gateway.stop() == 0


def test_move_in_from_a_dead_letter_queue(project, rabbit, target, tmp_path):
    project.route("orders", orders(target, expires_after="1h"))
    rabbit.declare("dead")
    rabbit.declare("orders", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    for no in range(2):
        rabbit.publish("orders", {"no": f"o{no}", "email": "ann@example.com"}, timestamp=1_000_000_000)
        method = wait_until(lambda: rabbit.channel.basic_get("orders")[0])
        rabbit.channel.basic_reject(method.delivery_tag, requeue=False)
    wait_until(lambda: rabbit.depth("dead") == 2)

    assert project.json("parked", "import", "--queue", "dead", "--yes")["imported"] == 2
    first, second = project.json("parked", "list")
    assert (first["business_id"], first["routing_key"], first["code"]) == ("o0", "orders", "rejected")
    assert rabbit.get("dead") is None
    assert "no worker" in project.cli("replay", first["id"], check=3).stderr

    file = tmp_path / "all.jsonl"
    project.cli("parked", "export", "-o", str(file))
    assert file.stat().st_mode & 0o077 == 0
    file.write_text(file.read_text() + "{oops\n")
    assert "line 3" in project.cli("parked", "import", str(file), check=2).stderr
    project.cli("parked", "discard", second["id"], "--reason", "a test order")

    project.run()
    assert "--ignore-expiry" in project.cli("replay", first["id"], check=1).stderr
    assert target.calls == []
    project.cli("replay", first["id"], "--ignore-expiry")
    assert [call.json["no"] for call in target.calls] == ["o0"]
    assert (
        json.loads(project.cli("parked", "show", first["id"], "--raw").stdout)["email"] == "ann@example.com"
    )


def test_a_message_from_a_librarys_error_queue_has_its_original_key(project, rabbit, target):
    project.route("orders", orders(target))
    rabbit.declare("orders_error")
    rabbit.exchange("orders_error", "fanout")
    rabbit.bind("orders_error", "orders_error", "")
    waited = {"x-death": [{"queue": "delay", "reason": "expired", "routing-keys": ["delay"]}]}
    moved = [
        ("", "orders_error", {"x-original-exchange": "", "x-original-routingKey": "orders", **waited}),
        ("orders_error", "order.paid", {"MT-Fault-InputAddress": "rabbitmq://mq/shop/orders?bind=true"}),
        ("orders_error", "", {"MT-Reason": "fault", "MT-Fault-Timestamp": "2026-03-01T10:00:00.1234567Z"}),
        ("", "orders_error", {"NServiceBus.FailedQ": "orders"}),
    ]
    for number, (exchange, key, headers) in enumerate(moved):
        rabbit.publish(key, {"no": number}, exchange=exchange, headers=headers)
    wait_until(lambda: rabbit.depth("orders_error") == 4)
    project.cli("parked", "import", "--queue", "orders_error", "--yes")
    spring = {"x-original-exchange": "shop", "x-original-routingKey": "order.refunded"}
    rabbit.publish("error.order.refunded", {"no": 4}, exchange="orders_error", headers=spring)
    wait_until(lambda: rabbit.depth("orders_error") == 1)
    project.cli("parked", "import", "--queue", "orders_error", "--route", "orders", "--yes")

    keys = {int(each["business_id"]): each["routing_key"] for each in project.json("parked", "list")}
    assert keys == {0: "orders", 1: "order.paid", 2: "", 3: "orders", 4: "order.refunded"}


def test_find_names_what_holds_an_ordered_message(project, rabbit, target):
    ids = {"business": "body.no", "correlation": "body.email"}
    project.route("orders", orders(target, ordering={"key": "body.customer"}, ids=ids))
    target.answer(422, 200)
    project.run()
    for no in ("o1", "o2"):
        rabbit.publish("orders", {"no": no, "customer": 7, "email": "ann@example.com"})
    [held] = wait_until(lambda: [item for item in project.json("find", "o2") if item["state"] == "held"])
    assert (held["business_id"], held["correlation_id"]) == ("o2", "***")
    project.cli("replay", held["held_by"])
    assert [call.json["no"] for call in target.wait_for(3)] == ["o1", "o1", "o2"]


async def test_a_script_gets_every_row(project, park, sql, tmp_path):
    first, *_ = await park(*(failed({"n": n}, correlation_id="batch") for n in range(1001)))
    assert len(project.json("parked", "list")) == len(project.json("find", "batch")) == 1001
    assert project.json("parked", "export", "-o", tmp_path / "all.jsonl")["exported"] == 1001

    sql.script(
        "insert into gateway.audit (actor, action, subject, detail) "
        "select 'ann', 'pause', 'orders', '{}' from generate_series(1, 200)"
    )
    assert len(project.json("audit", "--action", "pause")) == 200
    assert "Only the first 50" in project.cli("audit").stderr
    assert [entry["action"] for entry in project.json("audit", first[:12])] == ["export"]


def test_a_command_before_the_first_run_makes_the_tables_only_in_a_project(project, tmp_path):
    assert "--project" in project.cli("parked", "list", "--project", tmp_path, check=2).stderr
    done = project.cli("jobs", "--json", "list")
    assert json.loads(done.stdout) == []
    assert "made the tables" in done.stderr


def test_a_new_database_takes_a_namespace_over(project, target, sql):
    project.route("orders", orders(target))
    assert project.json("migrate", "--take-over")["applied"]
    sql.script("update gateway.identity set id = gen_random_uuid()")
    assert "--take-over" in project.cli("run", "--listen", f"127.0.0.1:{free_port()}", check=2).stderr
    assert project.json("migrate", "--take-over") == {"applied": []}
    project.run()

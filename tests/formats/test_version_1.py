"""What version 1 stored must open, whole, in every later release. Never change these tests or samples."""

import json
from pathlib import Path

from gateway.model.envelope import unpack
from gateway.model.properties import read_headers, read_properties
from tests.support import wait_until

SAMPLES = Path(__file__).with_name("version_1")
BODY = b'{"order_id": "%s", "key": "k", "total": 12345678901234567.89, "card": "4111"}'


def write_route(project, target, **more):
    project.settings({"retention": {"discarded": "36500d"}})
    to = {"http": {"url": target.url, "idempotent": True}}
    project.route("orders", {"ids": {"business": "body.order_id"}, "to": to, **more})


def check_parked(project):
    rows = {row["business_id"]: row for row in project.json("parked", "list", "--state", "all")}
    assert {name: row["state"] for name, row in rows.items()} == {"edited": "parked", "given-up": "discarded"}
    shown = project.json("parked", "show", rows["edited"]["id"])
    assert (shown["category"], shown["code"], shown["attempts"]) == ("rejected", "422", 1)
    assert (shown["body"]["card"], shown["body"]["note"], shown["headers"]) == (
        "***",
        "mended",
        {"tenant": "cz"},
    )
    assert shown["last_response"]["status"] == 422
    assert [entry["action"] for entry in shown["history"][:2]] == ["attempt", "edit"]
    assert project.cli("parked", "show", shown["id"], "--raw", text=False).stdout == BODY % b"edited"
    return shown["id"]


def test_the_envelope_opens():
    envelope = unpack((SAMPLES / "envelope.bin").read_bytes())
    assert (envelope.route, envelope.message_id, envelope.attempts) == ("orders", "m-retrying", 1)
    assert envelope.body == BODY % b"retrying"
    assert read_properties(envelope.raw_properties)["priority"] == 3
    assert read_headers(envelope.raw_properties) == {"tenant": "cz"}
    assert [attempt.category for attempt in envelope.history] == ["unavailable"]


def test_the_queues_are_taken_as_they_are_and_a_waiting_retry_is_delivered(project, rabbit, target):
    rabbit.api("POST", "definitions/{vhost}", json.loads((SAMPLES / "queues.json").read_text()))
    rabbit.publish("orders", (SAMPLES / "envelope.bin").read_bytes(), exchange="gateway.delay.125ms")
    write_route(project, target)
    project.run()
    [call] = target.wait_for(1)
    assert call.body == BODY % b"retrying"
    assert call.headers["Idempotency-Key"] == (SAMPLES / "idempotency-key.txt").read_text().strip()


def test_the_export_imports(project, target):
    write_route(project, target)
    project.cli("migrate")
    project.cli("parked", "import", SAMPLES / "export.jsonl")
    check_parked(project)


def test_the_database_opens_with_its_pause_keys_and_order(project, rabbit, sql, target):
    sql.script((SAMPLES / "store.sql").read_text())
    write_route(
        project, target, dedupe={"key": "body.order_id", "window": "36500d"}, ordering={"key": "body.key"}
    )
    project.run()
    held = check_parked(project)
    assert project.json("status")[0]["state"] == "paused"

    project.cli("resume", "orders")
    rabbit.publish("orders", BODY % b"delivered")
    rabbit.publish("orders", BODY % b"new")
    project.cli("replay", held)
    wait_until(lambda: len(target.calls) == 3)
    assert [call.json["order_id"] for call in target.calls] == ["edited", "behind", "new"]

"""Counts and logs of one process, and their way through the store."""

import json
import logging
import time
from types import SimpleNamespace

import pytest
import structlog

from gateway.alerting.heartbeat import beat
from gateway.alerting.measure import Depths, measure
from gateway.clients.tracecontext import add_trace_headers
from gateway.config import load_project
from gateway.model.condition import RouteCondition, State, WorkerCondition
from gateway.model.counts import RouteCounts, WorkerReport, add
from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failure, Stage
from gateway.model.outcome import DELIVERED, failed
from gateway.model.properties import write_properties
from gateway.model.readings import Memory, Parked
from gateway.store import Database, migrate, workers
from gateway.telemetry import Telemetry, logs
from gateway.telemetry.metrics import Metrics
from gateway.util.errors import InvalidInput
from tests.support.simulated_fleet import World

CONDITION = WorkerCondition({"orders": RouteCondition(State.CONSUMING)})
DOWN = Failure(Category.UNAVAILABLE, Stage.DELIVER, "503", "it answered 503")
PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def route(offline_project):
    offline_project.route("orders", {"to": {"amqp": {"queue": "out"}}})
    return load_project(offline_project.path).routes["orders"]


@pytest.fixture
def log_lines(capsys, monkeypatch):
    """Configures logging for one test, and gives a function that reads what was written."""
    before = structlog.get_config()
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    logs.configure_logging()
    yield lambda: [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    structlog.configure(**before)


def attempt(observer, envelope, outcome):
    observer.end(observer.begin(envelope), envelope, outcome)


@pytest.mark.parametrize(
    ("name", "value", "valid"),
    [
        ("traceparent", PARENT, True),
        ("TraceParent", PARENT.encode(), True),
        ("traceparent", f"01{PARENT[2:]}-later", True),
        ("traceparent", f"{PARENT}-later", False),
        ("traceparent", f"01{PARENT[2:]}0", False),
        ("traceparent", f"ff{PARENT[2:]}", False),
        ("traceparent", "00-" + "0" * 32 + PARENT[35:], False),
        ("traceparent", PARENT.upper(), False),
        ("traceparent", 7, False),
    ],
)
def test_a_failed_message_has_a_trace_id_and_it_is_the_producers_if_that_is_valid(route, name, value, valid):
    raw = write_properties(headers={name: value, "tracestate": "a=1", "baggage": "user=7"})
    envelope, passed_on = Envelope("orders", 1.0, raw_properties=raw), {}
    attempt(Telemetry("w").observer(route), envelope, failed(DOWN))
    add_trace_headers(passed_on, envelope)
    assert len(envelope.traceparent) == 55 and int(envelope.traceparent[3:35], 16)
    assert (envelope.traceparent == PARENT) is valid
    assert passed_on == {"traceparent": envelope.traceparent, **({"tracestate": "a=1"} if valid else {})}


def test_a_defect_inside_a_task_group_is_logged_by_its_cause(log_lines):
    structlog.get_logger().error("internal defect", exc_info=ExceptionGroup("", [KeyError()]))
    assert log_lines()[0]["exception"] == "KeyError"


def test_only_failures_are_logged_and_no_id_or_library_breaks_a_line(route, log_lines):
    observer = Telemetry("w").observer(route)
    attempt(observer, Envelope("orders", 1.0), DELIVERED)
    attempt(observer, Envelope("orders", 1.0, message_id="a\n\udcff" + "x" * 9000), failed(DOWN))
    logging.getLogger("aiormq.connection").error("frame %r", "SECRET")
    logging.getLogger("asyncio").error("Exception in callback f('SECRET')", exc_info=ValueError("SECRET"))
    structlog.get_logger().warning("away", error="no amqp://user:SECRET@host/?password=SECRET")
    logging.getLogger("opentelemetry.exporter.otlp").error("code: %s, reason: %s", 401, "/SECRET")

    failure, library, ours, exporter = log_lines()
    assert exporter["event"] == "code: 401, reason: _"
    assert failure["message_id"].startswith("a\n\\xffxx") and len(failure["message_id"]) < 300
    assert (library["event"], library["exception"]) == ("Exception in callback f", "ValueError")
    assert "SECRET" not in json.dumps([library, ours])


def test_a_log_level_that_does_not_exist_is_named(monkeypatch):
    monkeypatch.setenv("GATEWAY_LOG_LEVEL", "loud")
    with pytest.raises(InvalidInput, match="GATEWAY_LOG_LEVEL"):
        logs.configure_logging()


def test_a_retry_counts_until_any_worker_has_it_back_or_its_time_is_long_past(route):
    one, other = Telemetry("one"), Telemetry("other")
    now = time.time()
    envelopes = [Envelope("orders", now - 50, id="e", last_attempt_at=now, due_at=now + 90) for _ in range(3)]
    for envelope in envelopes:
        one.observer(route).retrying(envelope)

    def seen(at, in_retry_queue=0):
        everyone = [worker.observer(route).snapshot(now) for worker in (one, other)]
        profile = World().watch.profiles["orders"]
        view = measure(profile, Memory(), [], everyone, [], Depths(0, in_retry_queue), Parked(), at)
        return view.retrying, view.oldest_at

    assert seen(now + 1) == seen(now + 95) == seen(now + 95, in_retry_queue=2) == (3, now - 50)
    attempt(other.observer(route), envelopes[0], DELIVERED)
    assert seen(now + 95) == (2, now - 50)
    assert seen(now + 200) == (0, None)


def test_counters_do_not_fall_when_a_worker_is_replaced():
    def report(worker, delivered):
        return WorkerReport(worker, 0, CONDITION, {"orders": RouteCounts({"delivered": delivered})})

    reports = []
    metrics = Metrics(lambda: reports)
    for now, total in [
        ({"a": 5, "b": 7}, 12),
        ({"b": 8}, 13),
        ({"b": 8, "c": 2}, 15),
        ({}, 15),
        ({"b": 9}, 16),
    ]:
        reports[:] = [report(*pair) for pair in now.items()]
        assert f'gateway_delivered_total{{route="orders"}} {total}.0' in metrics.render().decode()
    metrics.close()


async def test_totals_outlive_workers_and_one_taken_for_gone_is_not_counted_twice(route, database_url):
    database = Database(database_url, "gateway")
    await migrate(database)
    context = SimpleNamespace(database=database, condition=lambda: CONDITION)
    one, other = Telemetry("one"), Telemetry("other")

    async def deliver(worker, count, **options):
        for _ in range(count):
            attempt(worker.observer(route), Envelope("orders", 1.0), DELIVERED)
        await beat(context, worker, **options)
        beats = await workers.heartbeats(database)
        return add(beat.report.routes["orders"].counts for beat in beats)["delivered"]

    assert (await deliver(one, 3), await deliver(other, 4)) == (3, 7)
    assert other.sharing == await workers.live_workers(database) == {"orders": 2}
    assert await deliver(other, 1, stopped=True) == 8
    assert await workers.live_workers(database) == {"orders": 1}
    await workers.retire_workers(database, time.time(), after=0)
    assert len(await workers.heartbeats(database)) == 1
    assert (await deliver(one, 2), await deliver(one, 1)) == (10, 11)
    await database.close()
